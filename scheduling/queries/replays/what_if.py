"""Replays recent history with and without a requested grant.

That takes up to minutes, so it runs in a child process.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from scheduling.models import Job, WhatIf
from scheduling.queries.replays.trace_export import build_trace_tenants, export_trace
from scheduling.reports.archive.selection import get_retention_cutoff
from scheduling.simulator.comparison import ROUNDS, compare
from scheduling.simulator.trace import Trace, TraceTenant
from tenants.actor import SCHEDULER
from tenants.errors import Conflict
from tenants.models import Cluster, Grant, Pool, Tenant
from tenants.queries.effective_quotas import EffectiveQuota, GuaranteeSchedule

PERIOD = timedelta(days=14)
MAX_JOBS = 20_000


def simulate_grant(what_if: WhatIf, on_progress: Callable[[float], None] = lambda share: None) -> dict[str, Any]:
    """Returns how the grant would have changed each team's waits, as the value of `WhatIf.result`.

    Both replays use, throughout, the quotas of the grant's first day. This writes nothing, because a process of low
    priority must never hold a lock that a cycle needs.
    """
    request, now = what_if.request, timezone.now()
    pool, length = request.pool, _replay_length(request.pool.cluster, now)
    export = export_trace(pool.cluster, length / timedelta(days=1), actor=SCHEDULER)
    trace = _narrow_to_pool(pool.name, export.trace)
    if not any(node.gpus for node in trace.nodes if node.pool == pool.name):
        raise Conflict("no_history", f"{pool} has no whole GPUs now, and a replay leaves out slices.")
    if {tenant.name for tenant in request.tenant.subtree()}.isdisjoint(job.tenant for job in trace.jobs):
        raise Conflict(
            "no_history",
            f"{request.tenant} has run no job on whole GPUs in {pool} lately, so a replay cannot tell how it would "
            "use more.",
        )
    first_day, schedule = max(request.starts_at or now, now), GuaranteeSchedule(now)
    grant = Grant(tenant=request.tenant, pool=pool, guaranteed=what_if.guaranteed, limit=what_if.limit)
    before, after = (_tenants_with_grants(trace, schedule, first_day, added) for added in ([], [grant]))
    compared = compare(replace(trace, tenants=before), after, length.total_seconds(), on_progress)
    start = now - length
    return {
        "start": start.isoformat(),
        "end": (start + timedelta(seconds=compared.until_s)).isoformat(),
        "shortened": compared.until_s < PERIOD.total_seconds(),
        "pools": list(trace.pool_names()),
        "rounds": ROUNDS,
        "jobs": sum(team.jobs for team in compared.teams),
        "left_out": {"never_ran": export.never_ran, "sliced": export.on_slices, "unfit": compared.unfit},
        "split_cards": sum(pool.cluster.nodes.in_pool(pool).values_list("split_cards", flat=True)),
        "teams": [asdict(team) for team in compared.teams],
    }


def _replay_length(cluster: Cluster, now: datetime) -> timedelta:
    """Returns `PERIOD`, shortened if it has more than `MAX_JOBS` jobs or reaches back past what retention has kept."""
    recent = Job.objects.filter(cluster=cluster, submitted_at__gt=now - PERIOD).order_by("-submitted_at")
    oldest = recent.values_list("submitted_at", flat=True)[MAX_JOBS:].first()
    return now - max(filter(None, (now - PERIOD, oldest, get_retention_cutoff())))


def _narrow_to_pool(pool: str, trace: Trace) -> Trace:
    """Returns the trace with only this pool and those linked to it by jobs that accept several, and with no grants."""
    choices, pools = {frozenset(job.pools) for job in trace.jobs}, {pool}
    while more := {name for choice in choices if choice & pools for name in choice} - pools:
        pools |= more
    nodes = tuple(node for node in trace.nodes if node.pool in pools or not node.gpus)
    names = {node.node for node in nodes}
    return replace(
        trace,
        jobs=tuple(job for job in trace.jobs if pools.issuperset(job.pools)),
        nodes=nodes,
        maintenance=tuple(window for window in trace.maintenance if window.node in names),
        grants=(),
    )


def _tenants_with_grants(
    trace: Trace, schedule: GuaranteeSchedule, moment: datetime, added: Iterable[Grant]
) -> tuple[TraceTenant, ...]:
    pools, ids = Pool.objects.filter(name__in=trace.pool_names()), dict(Tenant.objects.values_list("name", "pk"))
    users = {job.tenant for job in trace.jobs}
    nothing = {(ids[team], pool.pk): EffectiveQuota() for team in users for pool in pools}
    return tuple(build_trace_tenants(list(pools), nothing | schedule.quotas_at(moment, added)))
