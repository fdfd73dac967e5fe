"""Adds autoscaling to the pending reasons of jobs that wait in a pool that can grow."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache

from scheduling.engine.autoscaling.requests import (
    Backoff,
    ScaleUpRequest,
    ScaleUpResult,
    ScalingState,
    evaluate_scale_ups,
)
from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.explain.wording import Reason
from scheduling.engine.state.quota import QuotaRule
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job
from scheduling.models import ClusterStatus, ScaleUp
from scheduling.queries.fleet.gpu_use import list_idle_attempts
from scheduling.snapshot.autoscaling import list_open_requests, to_scalable_pool
from scheduling.snapshot.feasibility import load_max_snapshot
from tenants.formats.units import rough_duration
from tenants.models import Cluster, Pool

# The engine's codes for a job that the pool could not hold at its present size, even if it were empty.
TOO_SMALL = (
    "pool_too_small",
    "node_too_small",
    "domain_too_small",
    "never_lent",
    "tainted",
    "no_nodes",
    "no_matching_node",
)
NOT_ABOUT_CAPACITY = ("held", "next", "backing_off")


def load_scaling_state(cluster: Cluster, pools: Sequence[Pool], snapshot: Snapshot, now: datetime) -> ScalingState:
    """Returns the engine's view of these autoscaled pools, with their open scale-up requests and back-offs."""
    depth, planned = len(snapshot.levels), list(cluster.maintenance.unexpired(now))
    nodes = {pool: [host.node for host in snapshot.pool_states[pool.name].hosts.values()] for pool in pools}
    failed = ScaleUp.objects.filter(pool__in=pools, retry_at__gt=now).order_by("-retry_at")
    backoffs = failed.values_list("job__tenant__name", "pool__name", "nodes", "retry_at")
    return ScalingState(
        {pool.name: to_scalable_pool(pool, nodes[pool], depth, planned) for pool in pools},
        list_open_requests(pools),
        [Backoff(team, pool, count, until.timestamp()) for team, pool, count, until in backoffs if until],
        {idle.attempt.job_id for idle in list_idle_attempts(cluster, now)},
    )


def explain_with_autoscaling(
    cluster: Cluster, snapshot: Snapshot, reasons: Mapping[int, Reason], now: datetime
) -> dict[int, Reason]:
    """Returns the pending reasons that autoscaling changes, by job id.

    The engine's own reasons consider only the nodes that exist.
    """
    pools = [pool for pool in cluster.pools.exclude(max_size=None) if pool.name in snapshot.pool_states]
    autoscaled = {pool.name for pool in pools}
    waiting = [
        snapshot.waiting[pk] for pk in reasons if pk in snapshot.waiting and reasons[pk].code not in NOT_ABOUT_CAPACITY
    ]
    if not (jobs := [job for job in waiting if not autoscaled.isdisjoint(job.pools)]):
        return {}
    scaling = load_scaling_state(cluster, pools, snapshot, now)
    found = evaluate_scale_ups(snapshot, scaling, now.timestamp(), jobs)
    rows = {row.job_id: row for row in ScaleUp.objects.open().filter(pool__in=pools).select_related("pool")}
    fault = ClusterStatus.objects.filter(cluster=cluster).values_list("growth_error", flat=True).first()
    largest = cache(lambda: load_max_snapshot(cluster, now))
    replacements = {}
    for job in jobs:
        reason, verdict = reasons[job.id], found.get(job.id)
        if row := rows.get(job.id):
            replacements[job.id] = _describe_open_request(row, reason, now)
            continue
        if reason.code in tuple(QuotaRule) or (reason.code in TOO_SMALL and infeasibility_reason(largest(), job)):
            continue
        names_closed_nodes = "closed_nodes" in reason.figures
        if (
            reason.code in (*TOO_SMALL, "nodes_closed")
            and not names_closed_nodes
            and _could_use_reserved_nodes(job, scaling)
        ):
            reason = Reason("nodes_closed", "Room that it could use is kept for a job that is waiting for new nodes.")
        elif reason.code in TOO_SMALL:
            text = f"It needs {job.total_gpus} GPU{'s' * (job.total_gpus != 1)}, and {job.pools[0]} has to grow for it."
            reason = Reason("capacity", text, {"wanted": job.total_gpus})
        if isinstance(verdict, ScaleUpRequest) and fault:
            verdict = Reason("cannot_grow", f"No nodes can be requested. {fault}")
        replacements[job.id] = _append_verdict(job, reason, verdict, scaling, now.timestamp())
    return replacements


def _could_use_reserved_nodes(job: Job, scaling: ScalingState) -> bool:
    """Returns whether a pool that could hold the job has nodes reserved for a scale-up request."""
    reserving = (request.pool for request in scaling.requests if request.arrived or request.counts_on)
    return any(pool in job.pools and job.total_gpus <= scaling.pools[pool].gpus for pool in reserving)


def _append_verdict(job: Job, reason: Reason, verdict: ScaleUpResult, scaling: ScalingState, now: float) -> Reason:
    """Returns the reason, followed by when the job will request nodes or why it cannot."""
    if verdict is None:
        return reason
    if isinstance(verdict, ScaleUpRequest):
        left = job.queued_at + scaling.pools[verdict.pool].after - now
        nodes = f"{verdict.nodes} more node{'s' * (verdict.nodes != 1)}"
        when = f"Unless room comes free in {rough_duration(left)}, it asks" if left >= 1 else "It is about to ask"
        figures = {"nodes": verdict.nodes, "asks_in_seconds": max(0, round(left))}
        verdict = Reason("", f"{when} for {nodes} in {verdict.pool}.", figures)
    code = verdict.code if verdict.code in ("scaling_up", *QuotaRule) else reason.code
    return Reason(code, f"{reason.text} {verdict.text}", {**reason.figures, **verdict.figures})


def _describe_open_request(row: ScaleUp, otherwise: Reason, now: datetime) -> Reason:
    """Returns the reason of a job whose scale-up request is open. `otherwise` applies once its nodes have joined."""
    figures = {"nodes": row.nodes, "gpus": row.gpus, "arrived": len(row.arrived)}
    if row.state == ScaleUp.State.REQUESTED:
        said = f"It says: {row.message.rstrip('.')}." if row.message else "It has not answered yet."
        text = f"The autoscaler has been asked for {row.size} in {row.pool}. {said}"
    elif len(row.arrived) < row.nodes:
        text = f"The autoscaler has provisioned {row.size} in {row.pool}, and {len(row.arrived)} joined so far."
    else:
        text = f"Its new nodes have joined {row.pool} and are kept for it, but it cannot start yet. {otherwise.text}"
    left = rough_duration(max(0, (row.deadline - now).total_seconds()))
    return Reason("scaling_up", f"{text} The request is given up in {left}.", figures)
