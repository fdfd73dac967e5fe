"""Decides when an open scale-up request is over, and what its job is told."""

from datetime import datetime

from scheduling.clusters.capabilities import ObservedScaleUp, ScaleUpStatus
from scheduling.engine.autoscaling.requests import ScalingState, nodes_missing
from scheduling.engine.explain.reasons import quota_reason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Job, ScaleUp
from scheduling.snapshot.autoscaling import to_engine_request
from tenants.formats.units import rough_duration

State = ScaleUp.State
Outcome = tuple[State, str]

FAILURE_MESSAGES = {
    ScaleUpStatus.FAILED: "The autoscaler could not add its nodes.",
    ScaleUpStatus.EXPIRED: "The autoscaler's booking ran out before it could start.",
    ScaleUpStatus.REVOKED: "The autoscaler took its nodes back before it could start.",
}


def describe_failure(row: ScaleUp, seen: ObservedScaleUp | None) -> str:
    """Returns why the autoscaler has failed or dropped the request, or "" if it has not."""
    if seen is None or seen.progress is ScaleUpStatus.ABSENT:
        return "Its request for nodes was deleted outside the portal." if row.is_sent else ""
    return (
        f"{FAILURE_MESSAGES[seen.progress]} {_quote_autoscaler(seen.message)}".strip()
        if seen.progress in FAILURE_MESSAGES
        else ""
    )


def decide_outcome(row: ScaleUp, snapshot: Snapshot, scaling: ScalingState, now: datetime) -> Outcome | None:
    """Returns the state and message with which Fairway should end the request, or None if it stays open."""
    row.job.refresh_from_db(fields=["state"])
    if attempt := row.job.attempts.filter(started_at__gte=row.requested_at).order_by("pk").first():
        if row.state != State.PROVISIONED or attempt.pool_id != row.pool_id:
            return _withdrawn("it has started without it.")
        # The request stays until the pods that name it are running.
        is_over = attempt.running_at or attempt.outcome
        return (State.USED, f"It has taken the room that was provisioned in {row.pool}.") if is_over else None
    if row.job.is_finished:
        return _withdrawn("the job has ended.")
    if now >= row.deadline:  # left to itself, an unmet request would be tried for a week
        waited = rough_duration((row.deadline - row.requested_at).total_seconds())
        text = f"Its request for nodes was given up after {waited}, with {len(row.arrived)} of {row.nodes} joined."
        return State.FAILED, f"{text} {_quote_autoscaler(row.message)}".strip()
    return _check_still_needed(row, snapshot, scaling, now)


def _check_still_needed(row: ScaleUp, snapshot: Snapshot, scaling: ScalingState, now: datetime) -> Outcome | None:
    """Returns a withdrawal if the new nodes could no longer start the job, or None if they still could."""
    pool = row.pool.name
    if (scalable := scaling.pools.get(pool)) is None or scalable.node is None:
        return _withdrawn(f"{pool} no longer grows.")
    if (job := snapshot.waiting.get(row.job_id)) is None:
        is_held = row.job.state == Job.State.WAITING and row.state == State.REQUESTED
        return _withdrawn("a place is held for it on nodes that are there already.") if is_held else None
    if violation := snapshot.ledger.violation(job, pool):
        return _withdrawn(
            f"quota no longer allows it, so any new nodes go to other jobs. {quota_reason(violation, pool).text}"
        )
    if (
        row.counts_on
        and nodes_missing(snapshot, job, to_engine_request(row, pool), scalable.node, now.timestamp()) > row.nodes
    ):
        return _withdrawn("free room that it counted on has gone.")
    older = (request for request in scaling.requests if request.pool == pool)
    coming = 0
    for request in older:
        coming += (request.nodes - len(request.arrived)) * scalable.node.capacity.gpus
        if request.job == row.job_id:
            break
    if row.state == State.REQUESTED and len(row.arrived) < row.nodes and scalable.gpus + coming > scalable.most_gpus:
        return _withdrawn(f"it would now take {pool} past its maximum of {scalable.most_gpus} GPUs.")
    return None


def _withdrawn(because: str) -> Outcome:
    return State.WITHDRAWN, f"Its request for nodes was withdrawn: {because}"


def _quote_autoscaler(message: str) -> str:
    return f"The autoscaler said: {message.rstrip('.')}." if message else ""
