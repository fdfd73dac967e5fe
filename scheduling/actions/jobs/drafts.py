"""Turns a submitted job into a draft: an unsaved row that has its team, pools, tier and defaults."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from scheduling.actions.jobs.rules import NeverFits, apply_rules, check_feasible
from scheduling.actions.jobs.slices import restrict_to_slice_pools
from scheduling.credentials.masking import refuse_hidden
from scheduling.models import Job
from scheduling.pods.requests import accelerators, pod_requests
from scheduling.snapshot.feasibility import get_feasibility_checker
from scheduling.snapshot.platform_cache import get_platform_cache
from scheduling.snapshot.pod_layers import worker_defaults
from scheduling.snapshot.preflight import preflight_key
from scheduling.snapshot.roles import fit_digest
from scheduling.specs.elastic import clean_min_workers
from scheduling.specs.jobs import JobSpec
from scheduling.specs.layers import check_checkpoint_folder, check_container_names, check_layers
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

    def get_pools(self, names: tuple[str, ...], team: Tenant, resource: str = "") -> list[Pool]:
        """Returns the named pools, or else the team's. With a `resource`, only those whose GPUs go by that name."""
        return self._platform.get(_resolve_pools, names, team, resource)

    def get_default_tier(self, team: Tenant, actor: Actor) -> Tier:
        return copy(self._platform.get(get_default_tier, team, actor))

    def draft(self, values: Any) -> Job:
        """Returns the unsaved job that these values describe, whether as fields or as a manifest."""
        refuse_hidden(values)
        if isinstance(values, Mapping) and values.get("manifest") is not None:
            return self._draft_manifest(values)
        return self._draft(values)

    def _draft_manifest(self, values: Mapping[str, Any]) -> Job:
        """Reads a manifest into fields and roles, drafts those, and reports errors at their lines in the manifest."""
        reader, actor = ManifestReader(values), self.actor
        name = reader.options.get("tenant")
        if name is None and reader.namespace and len(self._own_teams) > 1:
            name = _member_teams(actor).filter(namespace=reader.namespace).values_list("name", flat=True).first()
        team = self.get_team(name, actor)
        tiers = [tier for tier in self._platform.get(_list_tiers) if actor.may_use(tier) and team.may_use(tier.name)]
        pools, declared = self._platform.get(list_team_pools, team), self._platform.get(_list_gpu_resources)
        read = reader.read(
            SubmitterChoices(team, pools, tiers, declared, lambda names, gpu: self.get_pools(names, team, gpu))
        )
        try:
            job = self._draft(read.values, read.roles)
        except Refusal as refusal:
            raise refusal.relocate(read.places) from None
        job.places, job.notes = read.places, [note.place._asdict() | {"detail": note.detail} for note in read.notes]
        metadata = (job.manifest or {}).get("metadata", {})  # a list of Pods has none
        job.locate, job.manifest_name = read.locate, metadata.get("name") or ""
        return job

    def _draft(self, values: Any, templates: Sequence[dict[str, Any]] = ()) -> Job:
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
        pools = self.get_pools(names, team, _required_gpu_resource(job, declared))
        job.cluster, job.pools = copy(pools[0].cluster), [pool.name for pool in pools]
        check_container_names(job, pools)
        actor.require_tier(job.tier)
        _fill_defaults(job)
        apply_rules(job)
        restrict_to_slice_pools(job, pools)
        job.preflight, job.fit_digest = preflight_key(job), fit_digest(job)
        return job

    def check(self, job: Job) -> None:
        """Refuses a draft that could never start."""
        check_feasible(job, self._now, checker=get_feasibility_checker(job.cluster, self._now, self._platform))


def get_default_tier(team: Tenant, actor: Actor = SCHEDULER) -> Tier:
    """Returns the tier of a job that names none: the default tier, or else the lowest that the team may use.

    If that is above a token's highest tier, it returns the highest that both the token and the team may use.
    """
    tiers = Tier.objects.filter(name__in=[Tier.DEFAULT] if team.may_use(Tier.DEFAULT) else team.tiers)
    default = list(tiers)[-1]
    if actor.may_use(default):
        return default
    return next((tier for tier in Tier.objects.all() if actor.may_use(tier) and team.may_use(tier.name)), default)


def list_team_pools(team: Tenant) -> list[Pool]:
    """Returns the pools in which the team has a quota or a grant, the largest guarantee first."""
    quotas = team.quotas.select_related("pool__cluster").order_by()
    pools = [quota.pool for quota in sorted(quotas, key=lambda quota: (-quota.guaranteed, quota.pool.name))]
    pools += [grant.pool for grant in team.grants.unexpired(timezone.now()).only("tenant", "pool").order_by("pk")]
    return list(dict.fromkeys(pools))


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


def _resolve_pools(names: Sequence[str], team: Tenant, resource: str) -> list[Pool]:
    """Returns the pools that a job may run in, which are of one cluster and offer `resource` if that is set."""
    pools = _named_pools(names) if names else list_team_pools(team)
    if not pools:
        raise NeverFits("no_quota", f"{team} has no quota in any pool. A lead can ask for some.", field="pool")
    matching = [pool for pool in pools if resource in ("", pool.resource)]
    if not matching:
        offers = ", ".join(f"{pool} has {pool.resource}" for pool in pools)
        raise Invalid({"pool": f"The job asks for {resource}, which none of its pools has: {offers}."})
    if names:
        return matching
    # An image is built for one vendor's GPUs, and most are built for NVIDIA's.
    first = min(matching, key=lambda pool: (not pool.cluster.is_managed, pool.resource != GPU_RESOURCE))
    return [pool for pool in matching if (pool.cluster_id, pool.resource) == (first.cluster_id, first.resource)]


def _named_pools(names: Sequence[str]) -> list[Pool]:
    known = Pool.objects.select_related("cluster").in_bulk(field_name="name")
    if unknown := [name for name in names if name not in known]:
        raise Invalid({"pool": f"There is no pool named {unknown[0]!r}. The pools are: {', '.join(known) or 'none'}."})
    if len({known[name].cluster_id for name in names}) > 1:
        raise Invalid({"pool": "A job's pools must be in one cluster."})
    return [known[name] for name in names]
