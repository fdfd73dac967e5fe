"""Exports a cluster's history as a trace, so that it can be replayed under other quotas, nodes or policies."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from scheduling.engine.resources import GIB
from scheduling.engine.stop_times import TeamStopTimes
from scheduling.engine.types import DEFAULT_TIERS
from scheduling.models import ClusterStatus, Job, Node
from scheduling.models.job import PLANNED_LARGE_FIELDS
from scheduling.reports.archive.selection import get_retention_cutoff
from scheduling.simulator.trace import (
    ONE_POOL,
    Trace,
    TraceGrant,
    TraceJob,
    TraceNode,
    TracePool,
    TraceRole,
    TraceTenant,
    TraceTier,
    TraceWindow,
)
from scheduling.snapshot.jobs import to_engine_job, to_engine_tier
from scheduling.snapshot.roles import RolePlanner, get_role_planner
from scheduling.snapshot.stop_times import load_stop_times
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.models import Cluster, Grant, Pool, Tenant, Tier
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas


@dataclass(frozen=True)
class TraceExport:
    """A trace, with the numbers of jobs that had to be left out of it."""

    trace: Trace
    never_ran: int
    on_slices: int = 0  # a trace has only whole GPUs


def export_trace(cluster: Cluster, days: float, *, actor: Actor) -> TraceExport:
    """Returns a trace of today's nodes, quotas and tiers, with the jobs, grants and maintenance of the last `days`.

    The trace begins later if retention has deleted jobs of that time, or a replay would see only the longest of them.
    """
    actor.require_admin()
    now = timezone.now()
    period = _Period(max(filter(None, (now - timedelta(days=days), get_retention_cutoff()))), now)
    # Older jobs that were still there count too, or the replay would begin on an empty cluster.
    present = Q(finished_at=None) | Q(finished_at__gt=period.start)
    rows = (
        Job.objects.including(*PLANNED_LARGE_FIELDS).visible_to(actor).filter(present, cluster=cluster).order_by("pk")
    )
    pools = list(cluster.pools.all())
    pool_of = {node: pool.name for node in cluster.nodes.all() if (pool := node.pool_among(pools))}
    pools = [pool for pool in pools if pool.name in pool_of.values()]
    without_gpus = dict.fromkeys(cluster.nodes.filter(model="", gpus=0), ONE_POOL)  # the simulator ignores their pool
    read = rows.select_related("tenant", "tier", "cluster").prefetch_related("attempts").iterator(chunk_size=200)
    on_slices = set(rows.filter(attempts__device__gt="").values_list("pk", flat=True))
    planner = get_role_planner(cluster)
    times = load_stop_times(ClusterStatus.objects.filter(cluster=cluster).first() or ClusterStatus())
    names = {pool.name for pool in pools}
    jobs = [_build_trace_job(row, names, period, planner, times) for row in read if row.pk not in on_slices]
    ran = tuple(filter(None, jobs))
    if not ran:
        where = " on whole GPUs" * bool(on_slices)
        raise Conflict("no_history", f"No job has run{where} in {cluster} in the last {round(days, 2):g} days.")
    grants = list(Grant.objects.filter(pool__in=pools).unexpired(period.start).select_related("tenant", "pool"))
    users = {(job.tenant, pool) for job in ran for pool in job.pools} | {(g.tenant.name, g.pool.name) for g in grants}
    trace = Trace(
        jobs=ran,
        tenants=tuple(build_trace_tenants(pools, get_effective_quotas(now, pools, with_grants=False), users)),
        nodes=tuple(_build_trace_nodes(pool_of | without_gpus)),
        grants=tuple(
            TraceGrant(
                grant.tenant.name,
                grant.guaranteed,
                period.offset(grant.starts_at),
                period.offset(grant.ends_at) if grant.ends_at else None,
                grant.limit,
                grant.pool.name,
            )
            for grant in grants
        ),
        maintenance=tuple(
            TraceWindow(node.name, period.offset(window.starts_at), period.offset(window.ends_at))
            for window in cluster.maintenance.unexpired(period.start)
            for node, name in pool_of.items()
            if window.covers(node, name)
        ),
        tiers=tuple(
            TraceTier(tier.name, tier.priority, tier.preemptible, tier.can_borrow, tier.grace_s, tier.min_run_s)
            for tier in Tier.objects.all()
            if to_engine_tier(tier) not in DEFAULT_TIERS
        ),
        pools=tuple(row for row in map(_build_trace_pool, pools) if row != TracePool(row.pool)),
    )
    return TraceExport(trace, len(jobs) - len(ran), len(on_slices))


@dataclass(frozen=True)
class _Period:
    start: datetime
    end: datetime

    def offset(self, moment: datetime) -> float:
        return max(0, (moment - self.start).total_seconds())


def _build_trace_job(
    row: Job, pools: set[str], period: _Period, planner: RolePlanner, times: Mapping[str, TeamStopTimes]
) -> TraceJob | None:
    """Returns the job as a row of a trace, or None if it did not run in these pools during the period.

    Its duration is the work that it did inside the period and did not lose, as time at its full size.
    If it was never stopped, it saves and restarts as its team's other jobs do.
    """
    worked = [
        (
            period.offset(attempt.notice_at or attempt.ended_at or period.end)
            - period.offset(attempt.running_at)
            - attempt.lost_s
        )
        * (attempt.workers / row.workers if row.min_workers else 1)
        for attempt in row.attempts.all()
        if attempt.running_at and (attempt.notice_at or period.end) > period.start
    ]
    job = to_engine_job(row, planner=planner)
    if not worked or pools.isdisjoint(job.pools):
        return None
    nearest = job.level == len(row.cluster.levels) - 1
    roles = tuple(
        TraceRole(
            str(row.pk),
            role.name,
            role.count,
            role.resources.gpus,
            role.resources.cpu / 1000,
            role.resources.memory / GIB,
        )
        for role in job.roles[job.pools[0]]
    )
    expected = times.get(job.tenant, TeamStopTimes()).expected(job.total_gpus)
    return TraceJob(
        job=str(row.pk),
        tenant=job.tenant,
        tier=job.tier.name,
        submit_s=round(period.offset(row.eligible_at), 3),
        duration_s=max(1, round(sum(max(0, seconds) for seconds in worked))),
        workers=job.workers,
        min_workers=job.min_workers,
        gpus_per_worker=job.worker_gpus,
        checkpoint_every_s=job.checkpoint_every or 0,
        saves_on_notice=job.saves_on_notice,
        time_limit_s=job.time_limit,
        required_level=("rack" if nearest else "block") if job.required else None,
        pools=tuple(pool for pool in job.pools if pool in pools),
        any_pool=job.any_pool,
        owner=job.owner,
        cpus_per_worker=roles[0].cpus_per_worker if len(roles) == 1 else 0,
        memory_gib_per_worker=roles[0].memory_gib_per_worker if len(roles) == 1 else 0,
        roles=roles if len(roles) > 1 else (),
        exclusive=job.exclusive,
        movable=job.movable,
        allow_spread=job.accepts_spread,
        save_s=round(job.save_time or expected.save),
        restore_s=round(job.restore_time or expected.restore),
    )


def _build_trace_pool(pool: Pool) -> TracePool:
    return TracePool(
        pool.name,
        pool.moves,
        pool.fair_share_preemption,
        pool.rack_slowdown,
        pool.starvation_threshold_s,
        pool.half_life_s,
    )


def build_trace_tenants(
    pools: Sequence[Pool], quotas: Mapping[QuotaKey, EffectiveQuota], users: Container[tuple[str, str]] = ()
) -> Iterator[TraceTenant]:
    """Yields a row for each tenant's quota in each pool.

    `users` are the (tenant, pool) pairs that need a row even if the quota has been removed, so that their jobs can be
    replayed.
    """
    for tenant in Tenant.objects.select_related("parent"):
        for pool in pools:
            quota = quotas.get((tenant.pk, pool.pk))
            row = TraceTenant(
                tenant.name,
                0,
                parent=tenant.parent.name if tenant.parent else None,
                pool=pool.name,
                person_limit_gpus=tenant.person_limit,
                cpu_limit=tenant.cpu_limit_millis and tenant.cpu_limit_millis / 1000,
                memory_limit_gib=tenant.memory_limit_bytes and tenant.memory_limit_bytes / GIB,
            )
            if quota:
                yield replace(
                    row,
                    guaranteed_gpus=quota.guaranteed,
                    limit_gpus=quota.limit,
                    weight=quota.weight,
                    lend_limit_gpus=quota.lend_limit,
                    budget_gpu_hours=quota.budget.gpu_hours(pool),
                    budget_window_s=quota.budget.window_s,
                    budget_hard=quota.budget.hard,
                )
            elif (tenant.name, pool.name) in users:
                yield row


def _build_trace_nodes(pool_of: Mapping[Node, str]) -> Iterator[TraceNode]:
    """Yields the nodes, with their two narrowest topology levels as block and rack.

    Rack names are made unique, as the format requires.
    """
    places = {node: [domain or "unknown" for domain in ("", "", *node.domains)[-2:]] for node in pool_of}
    blocks_with = Counter(rack for _, rack in {tuple(place) for place in places.values()})
    for node, (block, rack) in places.items():
        yield TraceNode(
            node.name,
            node.model or "none",
            node.gpus,
            block,
            rack if blocks_with[rack] == 1 else f"{block}/{rack}",
            pool_of[node],
            node.cpu_millis / 1000,
            node.memory_bytes / GIB,
        )
