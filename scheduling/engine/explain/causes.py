"""Sorts waiting jobs into four broad causes, cheaply enough to record them every minute for the wait reports."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from math import inf

from scheduling.engine.explain.closures import Closures
from scheduling.engine.explain.reasons import Obstacle, deferral_reason
from scheduling.engine.explain.shortage import layout_shortage, shortage_reason
from scheduling.engine.explain.wording import has_roles
from scheduling.engine.placement.fit import place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import TEAM, Budget, round_robin
from scheduling.engine.queue.ordering import head
from scheduling.engine.state.quota import QuotaRule
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.tuning import MAX_RECORDED_CAUSES
from scheduling.engine.types import Job

BY_TOPOLOGY = {"topology", "fragmented", "inside_nodes", "locality"}


class Cause(StrEnum):
    """The broad cause of a job's wait."""

    QUOTA = "quota"  # a limit, cap or budget bars it, whatever room there is
    CAPACITY = "capacity"  # too little is free and open to it
    TOPOLOGY = "topology"  # enough is free, but not close enough together
    CLOSED = "closed"  # maintenance, a cordon, a drain, a fault or the nodes' layouts keep it out


def wait_causes(snapshot: Snapshot, now: float, queued_since: float) -> Iterator[tuple[Sequence[Job], Cause]]:
    """Yields groups of jobs that wait alike, with their cause. Groups queued before `queued_since` are left out."""
    admissions = {pool: Admission(snapshot, pool, now) for pool in snapshot.pool_states}
    closures = Closures(snapshot, now)
    heads = [queue[0] if queue[0].not_before is None else head(queue, now) for queue in snapshot.queues.values()]
    due = [job for job in heads if job and job.pools and job.queued_at >= queued_since]
    budget = Budget(snapshot.tuning.search_work, len({job.tenant for job in due}))
    for job in round_robin(due, MAX_RECORDED_CAUSES, TEAM, fifo_key, fifo_key):
        # Only unequal roles can be costly to place, so the count of jobs is bound enough for the others.
        if not has_roles(job) or budget.allows(job.tenant):
            before = snapshot.work
            found = (_cause(admissions[pool], closures, job, is_full_scan=queued_since == -inf) for pool in job.pools)
            _, cause = min(found)
            budget.spend(job.tenant, snapshot.work - before if has_roles(job) else 0)
            yield snapshot.queue_of(job), cause
    for hold in snapshot.holds.values():
        if max(hold.since, hold.job.queued_at) >= queued_since:
            yield [hold.job], Cause.CAPACITY  # its GPUs are not free yet


def _cause(admission: Admission, closures: Closures, job: Job, *, is_full_scan: bool) -> tuple[Obstacle, Cause]:
    """Returns the job's obstacle in one pool, and its cause. Only a full scan pays for a plan with all nodes open."""
    snapshot, pool = admission.snapshot, admission.pool
    if layout_shortage(snapshot, admission.pool_state, job):
        return Obstacle.NO_NODES, Cause.CLOSED
    violation = snapshot.ledger.violation(job, pool)
    if violation and closures.violation(job, pool):
        return Obstacle.QUOTA, Cause.QUOTA
    if is_full_scan and closures.would_start(job, pool):
        return Obstacle.CLOSED_ROOM, Cause.CLOSED
    if closures.blocks_pool(job, pool):
        return Obstacle.CLOSED_POOL, Cause.CLOSED
    if violation and violation.rule is not QuotaRule.NOT_LENT:
        return Obstacle.CLOSED_ROOM, Cause.CLOSED
    return (Obstacle.QUOTA, Cause.QUOTA) if violation else _for_room(admission, job)


def _for_room(admission: Admission, job: Job) -> tuple[Obstacle, Cause]:
    snapshot, pool, now = admission.snapshot, admission.pool, admission.now
    if admission.pool_state.free_gpus < job.total_gpus:
        return Obstacle.ROOM if admission.pool_state.hosts else Obstacle.NO_NODES, Cause.CAPACITY
    nodes = place(snapshot, job, pool, now)
    if nodes and admission.blocking_quota_reservation(job):
        return Obstacle.QUOTA, Cause.QUOTA
    if nodes and place(snapshot, job, pool, now, at_once=True) is None:
        return Obstacle.ROOM, Cause.CAPACITY
    reason = (
        deferral_reason(admission, job, nodes) if nodes else shortage_reason(snapshot, admission.pool_state, job, now)
    )
    return (Obstacle.TURN, Cause.TOPOLOGY) if reason.code in BY_TOPOLOGY else (Obstacle.ROOM, Cause.CAPACITY)
