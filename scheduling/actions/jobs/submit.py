from collections.abc import Collection, Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.actions.jobs.concurrency import cancel_replaced_jobs
from scheduling.actions.jobs.idempotency import accepted_before, fingerprint_for
from scheduling.actions.jobs.object_names import check_object_names
from scheduling.actions.jobs.preflight import check_in_cluster
from scheduling.actions.jobs.slices import restrict_to_slice_pools
from scheduling.credentials.masking import refuse_hidden
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job, JobEvent
from scheduling.pods.requests import accelerators, pod_requests
from scheduling.pods.sizing import PoolLayer, unnamed
from scheduling.snapshot.feasibility import FeasibilityChecker, explain_never_fits, get_feasibility_checker
from scheduling.snapshot.platform_cache import get_platform_cache
from scheduling.snapshot.pod_layers import container_defaults, worker_defaults
from scheduling.snapshot.preflight import has_custom_pod, preflight_key
from scheduling.snapshot.roles import fit_digest
from scheduling.specs.jobs import JobSpec
from scheduling.specs.layers import check_checkpoint_folder, check_container_names, check_layers
from scheduling.specs.manifests.reading import ManifestReader, SubmitterChoices
from tenants.actions.audit import record_each
from tenants.actor import SCHEDULER, Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid, NotFound, Refusal
from tenants.formats.units import format_bytes, format_cpu, format_duration
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.models import Pool, Tenant, Tier
from tenants.specs.base import validated_as

MOST_TEAMS_LISTED = 10  # in a refusal that asks for one


class NeverFits(Refusal):
    status = 422


def submit_job(values: Any, *, actor: Actor, idempotency_key: str = "") -> tuple[Job, bool]:
    """Returns the job, and whether it is new: a repeat under one key gets the job that the first made."""
    fingerprint = fingerprint_for(values, idempotency_key)
    try:
        return _submit_job(values, actor, idempotency_key, fingerprint)
    except Refusal:
        # The key may be that of a bulk, of which one job is no answer.
        if (first := accepted_before(Job, idempotency_key, fingerprint, actor)) and "jobs" not in values:
            return first, False
        raise


def _submit_job(values: Any, actor: Actor, idempotency_key: str, fingerprint: str) -> tuple[Job, bool]:
    drafter = Drafter(actor)
    job = drafter.draft(values)
    job.idempotency_key, job.fingerprint = idempotency_key, fingerprint
    drafter.check(job)
    if has_custom_pod(job):  # any other is checked by the control cycle alone, and so is submitted sooner
        check_in_cluster(job)
    with transaction.atomic():
        lock_team(job.tenant)
        if first := first_under_key(job):
            return first, False
        save_jobs([job], actor)
    return job, True


def lock_team(team: Tenant) -> None:
    """A team's submissions take turns, so that each sees the keys and the concurrency groups of those before it."""
    if not Tenant.objects.select_for_update(no_key=True).present().filter(pk=team.pk).exists():
        team.require_present()


def save_jobs(jobs: Sequence[Job], actor: Actor) -> None:
    """Save drafts that have been checked, under their team's lock."""
    team, now = jobs[0].tenant, timezone.now()
    check_object_names(jobs, actor)
    for job in jobs:
        job.submitted_at = now
        job.renew_lease(now)
    Job.objects.bulk_create(jobs)
    record_each(
        "job.submit", ({"target": str(job), "new": _audit_values(job)} for job in jobs), actor=actor, tenant=team
    )
    JobEvent.objects.bulk_create(map(build_submit_event, jobs))
    cancel_replaced_jobs(jobs, actor)
    check_queue_limit(team, 0)  # last, since a job that was replaced has made room
    for cluster_id in {job.cluster_id for job in jobs}:
        request_cycle(cluster_id)


def build_submit_event(job: Job) -> JobEvent:
    sender = job.submitted_by
    return JobEvent(job_id=job.pk, at=job.submitted_at, actor=sender, action="submit", text=f"Submitted by {sender}.")


def _audit_values(job: Job) -> dict[str, Any]:
    roles = {"roles": [f"{name}: {workers} x {gpus}" for name, workers, gpus in job.role_sizes]} if job.roles else {}
    return {"pools": job.pools, "tier": job.tier.name, "workers": job.workers, "gpus": job.gpus, **roles}


def check_queue_limit(team: Tenant, more: int) -> None:
    most = settings.FAIRWAY_MAX_WAITING_JOBS
    if Job.objects.filter(tenant=team, state=Job.State.WAITING).count() + more > most:
        raise Conflict("queue_full", f"{team} would pass the limit of {most:,} waiting jobs.")


def draft_nested_job(values: Any, *, actor: Actor) -> Job:
    """For a job that is written under `job` in a larger document."""
    try:
        return draft_job(values, actor=actor)
    except Invalid as invalid:
        raise invalid.under("job") from None


def draft_job(values: Any, *, actor: Actor) -> Job:
    """The unsaved job that these values describe, with its defaults filled in."""
    return Drafter(actor).draft(values)


class Drafter:
    """Drafts one actor's jobs, on the platform as it was when the drafter was made."""

    def __init__(self, actor: Actor) -> None:
        self.actor, self._now = actor, timezone.now()
        self._lookups = get_platform_cache(self._now)
        self._own_teams = self._lookups.get(_first_two_teams, actor)
        if not (actor.is_admin or self._own_teams):
            raise Forbidden("Only a member of a team can submit jobs.")

    def team(self, name: str | None, actor: Actor) -> Tenant:
        return copy(self._lookups.get(_resolve_team, name, actor, self._own_teams))

    def pools(self, names: tuple[str, ...], team: Tenant, resource: str = "") -> list[Pool]:
        """Returns the named pools, or else the team's. With a `resource`, only those whose GPUs go by that name."""
        return self._lookups.get(_resolve_pools, names, team, resource)

    def default_tier(self, team: Tenant, actor: Actor) -> Tier:
        return copy(self._lookups.get(get_default_tier, team, actor))

    def draft(self, values: Any) -> Job:
        refuse_hidden(values)
        if isinstance(values, Mapping) and values.get("manifest") is not None:
            return self._draft_manifest(values)
        return self._draft(values)

    def _draft_manifest(self, values: Mapping[str, Any]) -> Job:
        reader, actor = ManifestReader(values), self.actor
        name = reader.options.get("tenant")
        if name is None and reader.namespace and len(self._own_teams) > 1:
            name = _member_teams(actor).filter(namespace=reader.namespace).values_list("name", flat=True).first()
        team = self.team(name, actor)
        tiers = [tier for tier in self._lookups.get(_list_tiers) if actor.may_use(tier) and team.may_use(tier.name)]
        held, declared = self._lookups.get(list_team_pools, team), self._lookups.get(_list_gpu_resources)
        read = reader.read(
            SubmitterChoices(team, held, tiers, declared, lambda names, gpu: self.pools(names, team, gpu))
        )
        try:
            job = self._draft(read.values, read.roles)
        except Refusal as refusal:
            raise refusal.moved(read.places) from None
        job.places, job.notes = read.places, [note.place._asdict() | {"detail": note.detail} for note in read.notes]
        metadata = (job.manifest or {}).get("metadata", {})  # a list of Pods has none
        job.locate, job.manifest_name = read.locate, metadata.get("name") or ""
        return job

    def _draft(self, values: Any, templates: Sequence[dict[str, Any]] = ()) -> Job:
        """`templates` are the role entries that were read from a manifest."""
        actor, fields = self.actor, dict(validated_as(JobSpec, values))
        team, names = self.team(fields.pop("tenant", None), actor), tuple(fields.pop("pools", ()))
        job = Job(tenant=team, **{"tier": self.default_tier(team, actor)} | fields)
        job.owner_id, job.token_id, job.submitted_by = actor.user_id, actor.token_id, actor.name
        if roles := list(templates) or job.roles:
            job.set_roles(roles)
        declared: Collection[str] = ()
        if job.roles or job.pod or job.resources:
            declared = self._lookups.get(_list_gpu_resources)
            check_layers(job, declared)
        check_checkpoint_folder(job)
        pools = self.pools(names, team, _required_gpu_resource(job, declared))
        job.cluster, job.pools = copy(pools[0].cluster), [pool.name for pool in pools]
        check_container_names(job, pools)
        actor.require_tier(job.tier)
        _fill_defaults(job)
        apply_rules(job)
        restrict_to_slice_pools(job, pools)
        job.preflight, job.fit_digest = preflight_key(job), fit_digest(job)
        return job

    def check(self, job: Job) -> None:
        """Refuses one that could never start."""
        check_feasible(job, self._now, bounds=get_feasibility_checker(job.cluster, self._now, self._lookups))


def get_default_tier(team: Tenant, actor: Actor = SCHEDULER) -> Tier:
    """The usual one, or else the lowest that the team may use. For a token that may not go so high, its highest."""
    tiers = Tier.objects.filter(name__in=[Tier.DEFAULT] if team.may_use(Tier.DEFAULT) else team.tiers)
    usual = list(tiers)[-1]
    if actor.may_use(usual):
        return usual
    return next((tier for tier in Tier.objects.all() if actor.may_use(tier) and team.may_use(tier.name)), usual)


def apply_rules(job: Job) -> None:
    """Those of its cluster, its team and its tier, which may also give it a time limit."""
    team, tier, levels = job.tenant, job.tier, job.cluster.levels
    if job.topology and job.topology["level"] not in levels:
        raise Invalid({"topology.level": f"The levels of {job.cluster} are: {', '.join(levels) or 'none'}."})
    if not team.may_use(tier.name):
        raise Invalid({"tier": f"{team} may use only these tiers: {', '.join(team.tiers)}."})
    if team.min_cpu_millis or team.min_memory_bytes:
        _check_minimums(job)
    if tier.max_run_s:
        job.time_limit_s = job.time_limit_s or tier.max_run_s
        if job.time_limit_s > tier.max_run_s:
            raise Invalid({"time_limit": f"Tier {tier} allows {format_duration(tier.max_run_s)} at most."})


def _check_minimums(job: Job) -> None:
    """Refuses a role that names less CPU or memory than its team's pods must have."""
    team = job.tenant
    for role in job.pod_sets():
        asked, left_open = (
            pod_requests(role.template["spec"], container_defaults(team)),
            unnamed(role.template, PoolLayer()),
        )
        place = f"roles.{role.name}." if job.roles else ""
        if "cpu" not in left_open and asked["cpu"] < (least := team.min_cpu_millis or 0):
            raise Invalid({f"{place}cpu": f"A pod of {team} needs at least {format_cpu(least)} CPU."})
        if "memory" not in left_open and asked["memory"] < (least := team.min_memory_bytes or 0):
            raise Invalid({f"{place}memory": f"A pod of {team} needs at least {format_bytes(least)}."})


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


def list_team_pools(team: Tenant) -> list[Pool]:
    """Those in which it has a quota or a grant, the largest guarantee first."""
    quotas = team.quotas.select_related("pool__cluster").order_by()
    held = [quota.pool for quota in sorted(quotas, key=lambda quota: (-quota.guaranteed, quota.pool.name))]
    held += [grant.pool for grant in team.grants.unexpired(timezone.now()).only("tenant", "pool").order_by("pk")]
    return list(dict.fromkeys(held))


def check_feasible(
    job: Job, now: datetime, largest: Snapshot | None = None, *, bounds: FeasibilityChecker | None = None
) -> None:
    if not job.cluster.is_managed:
        text = f"Fairway only observes {job.cluster}, so it starts no jobs there. An admin can change that."
        raise NeverFits("cluster_not_managed", text, field="pool")
    if (
        cause := explain_never_fits(job, largest)
        if largest
        else (bounds or get_feasibility_checker(job.cluster, now)).why_never(job)
    ):
        raise NeverFits(cause.code, cause.text, field=_field_as_written(job, cause.field)).moved(job.places)


def _field_as_written(job: Job, field: str | None) -> str | None:
    """Returns the job's own field in place of `roles.NAME.FIELD`, if that role only inherits it."""
    name, _, own = (field or "").removeprefix("roles.").partition(".")
    entry = next((entry for entry in job.roles if entry["name"] == name and "template" not in entry), None)
    column = {"cpu": "cpu_millis", "memory": "memory_bytes"}.get(own, own)
    return own if entry and column not in entry and getattr(job, column, None) else field


def _member_teams(actor: Actor) -> QuerySet[Tenant]:
    return Tenant.objects.visible_to(actor, Role.MEMBER).present().teams()


def _first_two_teams(actor: Actor) -> tuple[Tenant, ...]:
    """Enough to tell whether there is just one."""
    return tuple(_member_teams(actor).order_by()[:2])


def _resolve_team(name: str | None, actor: Actor, own_teams: Sequence[Tenant]) -> Tenant:
    if name is None:
        if len(own_teams) != 1:
            names = list(_member_teams(actor).values_list("name", flat=True)[: MOST_TEAMS_LISTED + 1])
            names[MOST_TEAMS_LISTED:] = ["…"] * (len(names) > MOST_TEAMS_LISTED)
            problem = f"Name the team to submit for: {', '.join(names)}." if names else "Create a team first."
            raise Invalid({"tenant": problem})
        return own_teams[0]
    team = Tenant.objects.visible_to(actor).present().filter(name=name).first()
    if team is None:
        raise NotFound(f"You are in no team named {name!r}.", field="tenant")
    actor.require(Role.MEMBER, team.pk)
    if not team.is_team:
        raise Invalid({"tenant": f"{team} is a department; jobs belong to its teams."})
    return team


def _resolve_pools(names: Sequence[str], team: Tenant, resource: str) -> list[Pool]:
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


def first_under_key(job: Job) -> Job | None:
    found = (
        Job.objects.filter(tenant=job.tenant_id, idempotency_key=job.idempotency_key)
        .exclude(idempotency_key="")
        .order_by()
        if job.idempotency_key
        else []
    )
    first = next(iter(found), None)
    if first and first.fingerprint != job.fingerprint:
        raise Conflict("idempotency_key_reused", f"This key made {first}, from another body.", field="Idempotency-Key")
    return first
