"""Turns a submitted job into a draft: an unsaved row that has its team, pools, tier and defaults."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from scheduling.actions.jobs.bursts import choose_in_burst
from scheduling.actions.jobs.cluster_choice import choose_clusters
from scheduling.actions.jobs.pool_choice import PoolFinder, assign_pools, list_team_pools
from scheduling.actions.jobs.rules import NeverFits, check_feasible
from scheduling.credentials.masking import refuse_hidden
from scheduling.models import Job
from scheduling.pods.requests import accelerators, pod_requests
from scheduling.snapshot.feasibility import get_feasibility_checker
from scheduling.snapshot.platform_cache import get_platform_cache
from scheduling.snapshot.pod_layers import worker_defaults
from scheduling.specs.elastic import clean_min_workers
from scheduling.specs.jobs import JobSpec
from scheduling.specs.layers import check_checkpoint_folder, check_layers
from scheduling.specs.manifests.reading import ManifestReader, SubmitterChoices
from tenants.actor import SCHEDULER, Actor, Role
from tenants.errors import Forbidden, Invalid, NotFound, Refusal
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.models import Pool, Tenant, Tier
from tenants.specs.base import validated_as

MAX_TEAMS_LISTED = 10  # in a refusal that asks for one


def draft_job(values: Any, *, actor: Actor) -> Job:
    """Returns the unsaved job that these values describe, with its defaults filled in."""
    return Drafter(actor).draft(values)


def draft_nested_job(values: Any, *, actor: Actor) -> Job:
    """Drafts a job that is written under `job` in a larger document, and reports its errors under that path."""
    try:
        return draft_job(values, actor=actor)
    except Invalid as invalid:
        raise invalid.nest_under("job") from None


class Drafter:
    """Drafts one actor's jobs against the teams, pools and tiers as they were when the drafter was made."""

    def __init__(self, actor: Actor) -> None:
        self.actor, self._now = actor, timezone.now()
        self._platform = get_platform_cache(self._now)
        self._own_teams = self._platform.get(_first_two_teams, actor)
        if not (actor.is_admin or self._own_teams):
            raise Forbidden("Only a member of a team can submit jobs.")

    def get_team(self, name: str | None, actor: Actor) -> Tenant:
        """Returns the named team, or the actor's only one."""
        return copy(self._platform.get(_resolve_team, name, actor, self._own_teams))

    def get_default_tier(self, team: Tenant, actor: Actor) -> Tier:
        return copy(self._platform.get(get_default_tier, team, actor))

    def draft(self, values: Any) -> Job:
        """Returns the unsaved job that these values describe, in the cluster where it would start soonest."""
        (job,) = self.choose([self.draft_in_each_cluster(values)])
        return job

    def draft_for_submission(self, values: Any) -> Job:
        """Returns what `draft` does, and more quickly in a burst of like jobs. The job must then be submitted."""
        return choose_in_burst(self.draft_in_each_cluster(values), self._now)

    def draft_in_each_cluster(self, values: Any) -> list[Job]:
        """Returns the job, given as fields or as a manifest, as each cluster that could take it would have it.

        If none could, the first cluster's refusal is raised, here or by `check`.
        """
        refuse_hidden(values)
        is_manifest = isinstance(values, Mapping) and values.get("manifest") is not None
        finder, drafts, refusals = PoolFinder(self._platform), [], []
        while finder.index < max(1, finder.clusters):
            try:
                drafts.append(self._draft_manifest(values, finder) if is_manifest else self._draft(values, finder))
            except Refusal as refusal:
                refusals.append(refusal)
            finder.index += 1
        if not drafts:
            raise refusals[0]
        return drafts if len(drafts) == 1 else list(filter(self._could_start, drafts)) or drafts[:1]

    def choose(self, options: Sequence[Sequence[Job]]) -> list[Job]:
        """Returns the one of each job's drafts that would start soonest."""
        return choose_clusters(options, self._now)

    def _draft_manifest(self, values: Mapping[str, Any], finder: PoolFinder) -> Job:
        """Reads a manifest into fields and roles, drafts those, and reports errors at their lines in the manifest."""
        reader, actor = ManifestReader(values), self.actor
        name = reader.options.get("tenant")
        if name is None and reader.namespace and len(self._own_teams) > 1:
            name = _member_teams(actor).filter(namespace=reader.namespace).values_list("name", flat=True).first()
        team = self.get_team(name, actor)
        tiers = [tier for tier in self._platform.get(_list_tiers) if actor.may_use(tier) and team.may_use(tier.name)]
        pools, declared = self._platform.get(list_team_pools, team), self._platform.get(_list_gpu_resources)
        read = reader.read(
            SubmitterChoices(team, pools, tiers, declared, lambda names, gpu: finder.find(names, team, gpu))
        )
        try:
            job = self._draft(read.values, finder, read.roles)
        except Refusal as refusal:
            raise refusal.relocate(read.places) from None
        job.places, job.notes = read.places, [note.place._asdict() | {"detail": note.detail} for note in read.notes]
        metadata = (job.manifest or {}).get("metadata", {})  # a list of Pods has none
        job.locate, job.manifest_name = read.locate, metadata.get("name") or ""
        return job

    def _draft(self, values: Any, finder: PoolFinder, templates: Sequence[dict[str, Any]] = ()) -> Job:
        """Drafts a job from its fields. `templates` are the roles that were read from a manifest, if it has one."""
        actor, fields = self.actor, dict(validated_as(JobSpec, values))
        team, names = self.get_team(fields.pop("tenant", None), actor), tuple(fields.pop("pools", ()))
        job = Job(tenant=team, **{"tier": self.get_default_tier(team, actor)} | fields)
        job.owner_id, job.token_id, job.submitted_by = actor.user_id, actor.token_id, actor.name
        if roles := list(templates) or job.roles:
            job.set_roles(roles)
        declared: Collection[str] = ()
        if job.roles or job.pod or job.resources:
            declared = self._platform.get(_list_gpu_resources)
            check_layers(job, declared)
        check_checkpoint_folder(job)
        job.min_workers = clean_min_workers(job)
        pools = finder.find(names, team, _required_gpu_resource(job, declared))
        job.any_pool = finder.clusters > 0
        actor.require_tier(job.tier)
        _fill_defaults(job)
        assign_pools(job, pools)
        return job

    def check(self, job: Job) -> None:
        """Refuses a draft that could never start."""
        check_feasible(job, self._now, checker=get_feasibility_checker(job.cluster, self._now, self._platform))

    def _could_start(self, job: Job) -> bool:
        try:
            self.check(job)
        except NeverFits:
            return False
        return True


def get_default_tier(team: Tenant, actor: Actor = SCHEDULER) -> Tier:
    """Returns the tier of a job that names none: the default tier, or else the lowest that the team may use.

    If that is above a token's highest tier, it returns the highest that both the token and the team may use.
    """
    tiers = Tier.objects.filter(name__in=[Tier.DEFAULT] if team.may_use(Tier.DEFAULT) else team.tiers)
    default = list(tiers)[-1]
    if actor.may_use(default):
        return default
    return next((tier for tier in Tier.objects.all() if actor.may_use(tier) and team.may_use(tier.name)), default)


def _fill_defaults(job: Job) -> None:
    """Gives a job of flat fields the team's default CPU and memory, where it names none and gets no share of a node.

    In any other job a template may name them, and a flat value would overrule that.
    """
    if not (job.roles or job.pod):
        defaults = worker_defaults(job.tenant, job.gpus)
        job.cpu_millis = job.cpu_millis or defaults.get("cpu")
        job.memory_bytes = job.memory_bytes or defaults.get("memory")


def _required_gpu_resource(job: Job, declared: Collection[str]) -> str:
    """Returns the name under which the job's pools must offer their GPUs, or "" if any will do."""
    specs = (entry["template"]["spec"] for entry in job.roles if "template" in entry)
    named = {name for spec in specs for name in accelerators(pod_requests(spec), declared)}
    if job.mig or job.shared:
        return GPU_RESOURCE
    if len(named) > 1:
        raise Invalid({"gpus": f"A job takes one kind of GPU, and this asks for {' and '.join(sorted(named))}."})
    return next(iter(named), "")


def _list_tiers() -> tuple[Tier, ...]:
    return tuple(Tier.objects.all())


def _list_gpu_resources() -> frozenset[str]:
    return frozenset(Pool.objects.values_list("resource", flat=True))


def _member_teams(actor: Actor) -> QuerySet[Tenant]:
    return Tenant.objects.visible_to(actor, Role.MEMBER).not_removed().teams()


def _first_two_teams(actor: Actor) -> tuple[Tenant, ...]:
    """Returns up to two of the actor's teams, which is enough to tell whether it has exactly one."""
    return tuple(_member_teams(actor).order_by()[:2])


def _resolve_team(name: str | None, actor: Actor, own_teams: Sequence[Tenant]) -> Tenant:
    """Returns the named team if the actor may submit for it, or the actor's only team if none is named."""
    if name is None:
        if len(own_teams) != 1:
            names = list(_member_teams(actor).values_list("name", flat=True)[: MAX_TEAMS_LISTED + 1])
            names[MAX_TEAMS_LISTED:] = ["…"] * (len(names) > MAX_TEAMS_LISTED)
            problem = f"Name the team to submit for: {', '.join(names)}." if names else "Create a team first."
            raise Invalid({"tenant": problem})
        return own_teams[0]
    team = Tenant.objects.visible_to(actor).not_removed().filter(name=name).first()
    if team is None:
        raise NotFound(f"You are in no team named {name!r}.", field="tenant")
    actor.require(Role.MEMBER, team.pk)
    if not team.is_team:
        raise Invalid({"tenant": f"{team} is a department; jobs belong to its teams."})
    return team
