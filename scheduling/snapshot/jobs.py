"""Converts job rows to the engine's jobs.

A cluster's jobs are cached in two steps. The first holds what is read from each row, until the row is written. The
second applies the `_Conditions` in the cluster, which can change without any write to a job.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import NamedTuple

from django.db.models import F, QuerySet, Sum
from django.utils import timezone

from scheduling.engine import types
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Attempt, FailedSave, Job
from scheduling.pods.job_fields import ENGINE, LARGE, list_fields
from scheduling.snapshot.cache import CachedRows, find_changed_keys
from scheduling.snapshot.flavor_pools import split_flavor
from scheduling.snapshot.flavors import choose_flavors
from scheduling.snapshot.image_backoff import find_backed_off_jobs
from scheduling.snapshot.locality import get_locality_traits
from scheduling.snapshot.preflight import PASSED, PreflightResult, PreflightResults, load_preflight_results
from scheduling.snapshot.roles import RolePlanner, WorkerDemand, get_demand, get_role_planner
from scheduling.snapshot.rows import get_tenants
from scheduling.snapshot.shares import TeamSizing
from tenants.models import Cluster, Tenant, Tier

COLUMNS = (*list_fields(ENGINE), "image")  # a failed save is on record by image
LARGE_COLUMNS = list_fields(ENGINE | LARGE)
ROWS_IN_MEMORY = 25  # each can be megabytes
BLOCKED_FOR_S = 600  # the engine is told that a job which has not passed its preflight waits at least this long

Roles = Mapping[str, tuple[types.Role, ...]]


class _StoredJob(NamedTuple):
    """What is cached of a job's row, which itself takes too much memory."""

    job: types.Job  # with the roles that it had when it was read, which mostly stay right
    tenant_id: int
    image: str
    demand: WorkerDemand
    pools: tuple[str, ...]
    preflight: str | None
    slice_request: Job | None  # its row without the large columns, if it asks for slices


@dataclass(frozen=True)
class _Conditions:
    """All that a cluster's engine jobs depend on, other than their rows."""

    planner: RolePlanner
    sizings: Mapping[int, TeamSizing]  # by team
    flavors: Mapping[int, tuple[str, ...]]  # by job, of those that ask for slices
    preflights: PreflightResults
    blocked_until: float
    failed_saves: frozenset[tuple[int, str]]  # teams and images
    backoffs: Mapping[int, datetime]  # by job, until when its image is not pulled again

    def get_inputs(self, stored: _StoredJob) -> object:
        """Returns the part of the conditions that `apply` reads for this job."""
        pk, result = stored.job.id, self.preflights[stored.preflight]
        sizing, has_failed = self.sizings.get(stored.tenant_id), (stored.tenant_id, stored.image) in self.failed_saves
        blocked = None if result is PASSED else (result, self.blocked_until)
        return self.planner, sizing, self.flavors.get(pk), blocked, has_failed, self.backoffs.get(pk)

    def apply(self, stored: _StoredJob) -> types.Job:
        job, result = stored.job, self.preflights[stored.preflight]
        flavors, sizing = self.flavors.get(job.id, stored.pools), self.sizings[stored.tenant_id]
        job = _apply_preflight(job, self.planner, stored.demand, flavors, sizing, result, self.blocked_until)
        if job.saves_on_notice and (stored.tenant_id, stored.image) in self.failed_saves:
            job = replace(job, saves_on_notice=False)
        return _not_before(job, until.timestamp()) if (until := self.backoffs.get(job.id)) else job


class _Converted(NamedTuple):
    """A cluster's engine jobs, with what they were made from."""

    jobs: dict[int, types.Job]
    stored: Mapping[int, _StoredJob]
    conditions: _Conditions


_shared_tier = lru_cache(types.Tier)
_converted: dict[int, _Converted] = {}  # by cluster


def load_jobs(
    cluster: Cluster, teams: Mapping[int, Tenant], snapshot: Snapshot, planner: RolePlanner, now: datetime
) -> Mapping[int, types.Job]:
    """Returns these teams' jobs that the engine is shown, by id. One that has not changed is the same object as before.

    It opens in the snapshot each flavor that one of them waits in.
    """
    sizings = {pk: planner.team_sizing(team, snapshot) for pk, team in teams.items()}
    cached = _get_job_cache(cluster.pk, tuple(cluster.levels))
    stored = cached.read(lambda rows: _load_rows(rows, cluster, planner, sizings))
    backed_off = cluster.jobs.active().filter(image__in=cluster.image_backoffs.values("image"))
    conditions = _Conditions(
        planner,
        sizings,
        {pk: choose_flavors(each.slice_request, snapshot) for pk, each in stored.items() if each.slice_request},
        load_preflight_results(cluster),
        _blocked_until(now),
        frozenset(FailedSave.objects.values_list("tenant_id", "image")),
        find_backed_off_jobs(cluster, backed_off, now),
    )
    last = _converted.get(cluster.pk) or _Converted({}, {}, conditions)
    stale = find_changed_keys(last.stored, stored)
    if (earlier := last.conditions) != conditions:
        stale.update(pk for pk, each in stored.items() if earlier.get_inputs(each) != conditions.get_inputs(each))
    jobs = last.jobs.copy() if stale else last.jobs
    for pk in stale:
        if pk in stored and stored[pk].tenant_id in teams:
            jobs[pk] = conditions.apply(stored[pk])
        else:
            jobs.pop(pk, None)
    _converted[cluster.pk] = _Converted(jobs, stored, conditions)
    return jobs


@cache
def _get_job_cache(cluster_id: int, levels: tuple[str, ...]) -> CachedRows[Job, _StoredJob]:
    """Returns the cache of a cluster's jobs. An engine job has its topology level as an index into these `levels`."""
    return CachedRows(Job.objects.active().filter(cluster=cluster_id), {Tenant: "tenant", Tier: "tier"})


def _load_rows(
    rows: QuerySet[Job], cluster: Cluster, planner: RolePlanner, sizings: Mapping[int, TeamSizing]
) -> Iterator[tuple[int, _StoredJob]]:
    # Not the caller's teams, which were read before the change log was.
    tiers, teams, run_times = Tier.objects.in_bulk(), get_tenants(), cache(partial(_load_run_times, rows))
    for row in rows.only(*COLUMNS).iterator(ROWS_IN_MEMORY):
        row.tier, row.tenant = tiers.get(row.tier_id) or row.tier, teams.get(row.tenant_id) or row.tenant
        row.cluster, demand, pools = cluster, get_demand(row), tuple(row.pools)
        roles = planner.roles(demand, pools, sizings.get(row.tenant_id) or planner.team_sizing(row.tenant))
        job = _build_job(row, roles, run_time=run_times().get(row.pk, 0) if row.requeued_at else 0)
        slice_request = row if row.wants_slices else None
        for name in LARGE_COLUMNS:
            delattr(row, name)
        yield row.pk, _StoredJob(job, row.tenant_id, row.image, demand, pools, row.preflight, slice_request)


def _load_run_times(rows: QuerySet[Job]) -> dict[int, float]:
    """Returns the seconds that each job's ended attempts took. Ending an attempt writes its job's row too."""
    ended = Attempt.objects.filter(job__in=rows.exclude(requeued_at=None), ended_at__isnull=False)
    totals = ended.order_by().values_list("job").annotate(total=Sum(F("ended_at") - F("started_at")))
    return {pk: total.total_seconds() for pk, total in totals}


def _apply_preflight(
    job: types.Job,
    planner: RolePlanner,
    demand: WorkerDemand,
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
    """Returns until when a blocked job is held. It changes seldom, so the job stays the same from cycle to cycle."""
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
    """Converts one row, without the cache. An unsaved job, as in a dry run, has the id 0.

    A job for slices needs the snapshot `within`. A caller that converts many jobs passes their cluster's `planner`.
    """
    planner, demand = planner or get_role_planner(job.cluster), get_demand(job)
    flavors = choose_flavors(job, within) if within else tuple(job.pools)
    sizing = planner.team_sizing(job.tenant, within)
    planned = _build_job(job, planner.roles(demand, flavors, sizing), failed_to_save)
    return _apply_preflight(planned, planner, demand, flavors, sizing, findings, _blocked_until(timezone.now()))


def _build_job(job: Job, roles: Roles, failed_to_save: bool = False, run_time: float = 0) -> types.Job:
    levels = job.cluster.levels if job.topology else ()
    level = levels.index(job.topology["level"]) if job.topology and job.topology["level"] in levels else None
    return types.Job(
        id=job.pk or 0,
        tenant=job.tenant.name,
        tier=to_engine_tier(job.tier),
        roles=roles,
        min_workers=job.min_workers,
        owner=job.submitted_by if job.owner_id else None,
        level=level,
        required=bool(level is not None and job.topology and job.topology["required"]),
        exclusive=job.exclusive,
        time_limit=job.time_limit_s and job.time_limit_s + job.tier.grace_s,
        checkpoint_every=job.checkpoint["every_s"] if job.checkpoint else None,
        saves_on_notice=job.saves_on_notice and not failed_to_save,
        movable=job.movable and not job.is_bare_pod,  # which a move or a pause would end for good
        save_time=job.save_s,
        restore_time=job.restore_s,
        interruptions=job.interruptions,
        run_time=run_time,
        submitted_at=job.eligible_at.timestamp(),
        queued_at=(job.requeued_at or job.eligible_at).timestamp(),
        not_before=job.not_before.timestamp() if job.not_before else None,
        has_queue_timeout=bool(job.queue_timeout_s),
        accepts_spread=job.allow_spread,
        has_pods=job.waits_as_pods,
        needs=get_locality_traits(job, required=True),
        prefers=get_locality_traits(job, required=False),
        precedence=job.precedence,
        any_pool=job.any_pool,
        promoted=job.submitted_priority is not None and job.tier.priority > job.submitted_priority,
    )


def to_engine_tier(tier: Tier) -> types.Tier:
    return _shared_tier(tier.name, tier.priority, tier.preemptible, tier.can_borrow, tier.grace_s, tier.min_run_s)
