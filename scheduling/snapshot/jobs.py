"""Job rows -> the engine's jobs. Only the rows that have changed are read again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from django.db.models import Q
from django.utils import timezone

from scheduling.engine import types
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import FailedSave, Job
from scheduling.models.job import PLANNED_LARGE_FIELDS
from scheduling.snapshot.flavor_pools import split_flavor
from scheduling.snapshot.flavors import choose_flavors
from scheduling.snapshot.image_backoff import find_backed_off_jobs
from scheduling.snapshot.locality import get_locality_traits
from scheduling.snapshot.preflight import PASSED, PreflightResult, load_preflight_results
from scheduling.snapshot.roles import Demand, RolePlanner, get_demand, get_role_planner
from scheduling.snapshot.row_cache import RowCache
from scheduling.snapshot.rows import get_tenants
from scheduling.snapshot.shares import TeamSizing
from tenants.models import Cluster, Tenant, Tier

PLACED = [state for state in Job.UNFINISHED if state != Job.State.WAITING]  # named, so that an index finds them
BLOCKED_FOR_S = 600  # the engine is told that a job which has not passed its preflight waits at least this long

Roles = Mapping[str, tuple[types.Role, ...]]


@dataclass(frozen=True, slots=True)
class JobInPlay:
    job: types.Job
    program: tuple[int, str]  # its team and image


@dataclass(slots=True)
class _StoredJob:
    """What is kept of a job's row."""

    known: JobInPlay  # with the roles that it had when it was read
    demand: Demand
    pools: tuple[str, ...]
    preflight: str | None
    row: Job | None  # only of one that is for slices, as a row takes much memory
    planned: tuple[object, JobInPlay] | None = None  # what its roles last depended on, and the result


_shared_tier = lru_cache(types.Tier)
_jobs: RowCache[Job, _StoredJob] = RowCache(Job)


def jobs_in_play(
    cluster: Cluster,
    snapshot: Snapshot,
    planner: RolePlanner,
    now: datetime,
    waiting: Collection[int] | None,
    *,
    with_placed: bool = True,
) -> dict[int, JobInPlay]:
    """Returns the jobs by id, and opens in the snapshot each flavor that one of them waits in."""
    some = None if waiting is None else Q(pk__in=waiting) | Q(state__in=PLACED if with_placed else ())
    jobs = _planned(cluster, snapshot, planner, now, some)
    any_saves = any(known.job.saves_on_notice for known in jobs.values())
    unreliable = set(FailedSave.objects.values_list("tenant_id", "image") if any_saves else ())
    for pk, known in jobs.items() if unreliable else ():
        if known.job.saves_on_notice and known.program in unreliable:
            jobs[pk] = replace(known, job=replace(known.job, saves_on_notice=False))
    pulling = cluster.jobs.in_play().filter(image__in=cluster.image_backoffs.values("image"))
    for pk, until in find_backed_off_jobs(cluster, pulling, now).items():
        if held := jobs.get(pk):
            jobs[pk] = replace(held, job=_not_before(held.job, until.timestamp()))
    return jobs


def _planned(
    cluster: Cluster, snapshot: Snapshot, planner: RolePlanner, now: datetime, some: Q | None
) -> dict[int, JobInPlay]:
    tiers, teams = Tier.objects.in_bulk(), get_tenants()
    sizings = {pk: planner.team_sizing(team, snapshot) for pk, team in teams.items()}
    preflights, blocked_until = load_preflight_results(cluster), _blocked_until(now)

    def derive(row: Job) -> _StoredJob:
        # Either may be newer than the reading above.
        row.tier, row.tenant = tiers.get(row.tier_id) or row.tier, teams.get(row.tenant_id) or row.tenant
        row.cluster, demand, pools = cluster, get_demand(row), tuple(row.pools)
        roles = planner.roles(demand, pools, sizings.get(row.tenant_id) or planner.team_sizing(row.tenant))
        known = JobInPlay(_engine_job(row, roles), (row.tenant_id, row.image))
        for name in PLANNED_LARGE_FIELDS:
            delattr(row, name)
        return _StoredJob(known, demand, pools, row.preflight, row if row.wants_slices else None)

    given: dict[object, object] = {
        "levels": tuple(cluster.levels),
        **{(Tier, pk): to_engine_tier(tier) for pk, tier in tiers.items()},
        **{(Tenant, pk): (team.name, team.mig_profiles) for pk, team in teams.items()},
    }
    rows, jobs = Job.objects.including(*PLANNED_LARGE_FIELDS).in_play().filter(cluster=cluster).defer("message"), {}
    for pk, stored in _jobs.read(cluster.pk, rows, derive, given, some).items():
        known, findings = stored.known, preflights[stored.preflight]
        flavors = choose_flavors(stored.row, snapshot) if stored.row else stored.pools
        sizing = sizings.get(known.program[0]) or planner.team_sizing(Tenant.objects.get(pk=known.program[0]))
        inputs = planner, sizing, flavors, findings, findings is PASSED or blocked_until
        if (planned := stored.planned) is None or planned[0] != inputs:
            job = _as_checked(known.job, planner, stored.demand, flavors, sizing, findings, blocked_until)
            planned = stored.planned = inputs, known if job is known.job else replace(known, job=job)
        jobs[pk] = planned[1]
    return jobs


def _as_checked(
    job: types.Job,
    planner: RolePlanner,
    demand: Demand,
    flavors: tuple[str, ...],
    sizing: TeamSizing,
    findings: PreflightResult,
    blocked_until: float,
) -> types.Job:
    """Gives the job its roles in the flavors that would take its pods, and holds it back if it could start in none."""
    accepted = tuple(flavor for flavor in flavors if split_flavor(flavor)[0] not in findings.refusals)
    roles = planner.roles(demand, accepted or flavors, sizing, findings.volume_terms)
    job = job if job.roles == roles else replace(job, roles=roles)
    if accepted and not findings.missing:
        return job
    return replace(_not_before(job, blocked_until), movable=False)  # if it runs, it could not start again


def _blocked_until(now: datetime) -> float:
    """Changes seldom, so that a blocked job stays the same from one cycle to the next."""
    return (now.timestamp() // BLOCKED_FOR_S + 2) * BLOCKED_FOR_S


def _not_before(job: types.Job, moment: float) -> types.Job:
    return replace(job, not_before=max(moment, job.not_before or 0))


def to_engine_job(
    job: Job,
    failed_to_save: bool = False,
    within: Snapshot | None = None,
    *,
    planner: RolePlanner | None = None,
    findings: PreflightResult = PASSED,
) -> types.Job:
    """Converts one row. An unsaved job, as in a dry run, has the id 0. One for slices needs the snapshot `within`.

    A caller that converts many jobs passes their cluster's `planner`.
    """
    planner, demand = planner or get_role_planner(job.cluster), get_demand(job)
    flavors, sizing = (
        choose_flavors(job, within) if within else tuple(job.pools),
        planner.team_sizing(job.tenant, within),
    )
    planned = _engine_job(job, planner.roles(demand, flavors, sizing), failed_to_save)
    return _as_checked(planned, planner, demand, flavors, sizing, findings, _blocked_until(timezone.now()))


def _engine_job(job: Job, roles: Roles, failed_to_save: bool = False) -> types.Job:
    levels = job.cluster.levels if job.topology else ()
    level = levels.index(job.topology["level"]) if job.topology and job.topology["level"] in levels else None
    return types.Job(
        id=job.pk or 0,
        tenant=job.tenant.name,
        tier=to_engine_tier(job.tier),
        roles=roles,
        owner=job.submitted_by if job.owner_id else None,
        level=level,
        required=bool(level is not None and job.topology and job.topology["required"]),
        exclusive=job.exclusive,
        time_limit=job.time_limit_s and job.time_limit_s + job.tier.grace_s,
        checkpoint_every=job.checkpoint["every_s"] if job.checkpoint else None,
        saves_on_notice=job.saves_on_notice and not failed_to_save,
        movable=job.movable,
        save_time=job.save_s,
        restore_time=job.restore_s,
        interruptions=job.interruptions,
        submitted_at=job.eligible_at.timestamp(),
        queued_at=(job.requeued_at or job.eligible_at).timestamp(),
        not_before=job.not_before.timestamp() if job.not_before else None,
        has_pods=job.waits_as_pods,
        needs=get_locality_traits(job, required=True),
        wishes=get_locality_traits(job, required=False),
        precedence=job.precedence,
        promoted=job.submitted_priority is not None and job.tier.priority > job.submitted_priority,
    )


def to_engine_tier(tier: Tier) -> types.Tier:
    return _shared_tier(tier.name, tier.priority, tier.preemptible, tier.can_borrow, tier.grace_s, tier.min_run_s)
