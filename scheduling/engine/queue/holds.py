"""Starts the jobs whose held nodes have emptied, and releases the holds that cannot be honoured or must give way."""

from collections.abc import Iterable
from math import inf

from scheduling.engine.decisions import Claim, PreemptionReason, Release, Start
from scheduling.engine.elastic.sizes import limited_to_guarantee
from scheduling.engine.preemption.oversized import is_oversized_hold
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.queue.admission import Admission
from scheduling.engine.state.hosts import AT_ONCE, PLANNED, CapacityView
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import VICTIM_WORK
from scheduling.engine.types import Hold, Job, Run


def resolve_holds(snapshot: Snapshot, now: float, made_since: float = -inf) -> list[Start | Release]:
    """Returns a `Start` or a `Release` for each hold made since that time that is ready or has become impossible.

    Holds are checked oldest first, each against the older ones only, so that a later hold never delays an earlier one.
    """
    holds = [hold for hold in snapshot.holds.values() if hold.since >= made_since]
    holds.sort(key=lambda hold: (hold.since, hold.job.id))
    to_release: list[Hold] = []
    starts: list[Start | Release] = []
    with snapshot.trial():
        for hold in holds:
            snapshot.remove_hold(hold)
        for hold in holds:
            if not _fits(snapshot, hold, now, PLANNED):
                to_release.append(hold)
                continue
            if hold.job.id not in snapshot.runs and _fits(snapshot, hold, now, AT_ONCE):
                starts.append(Start(hold.job.id, hold.pool, hold.nodes))
            snapshot.add_hold(hold)
        # Check the failed holds again, with the newer ones added. While a pool has fewer GPUs than it guarantees, a
        # newer hold can make an older one pass quota, by using GPUs that its team does not lend. If the older one were
        # released, it would be claimed again at once, in every cycle.
        while kept := next((hold for hold in to_release if _fits(snapshot, hold, now, PLANNED)), None):
            to_release.remove(kept)
            snapshot.add_hold(kept)
    return [*(Release(hold.job.id) for hold in to_release), *starts]


def take_over_holds(admission: Admission, job: Job, breadth: int) -> tuple[list[Release], Start | Claim | None]:
    """Returns the borrowers' holds to release for a guaranteed job, and the decision that then admits it.

    It would otherwise wait for their victims to leave, and then for a second grace period to reclaim from them.
    """
    snapshot, now = admission.snapshot, admission.now
    job = limited_to_guarantee(snapshot, job, admission.pool)
    with snapshot.trial():
        released = _remove_reclaimable_holds(admission, job)
        if not (released and (decision := admission.decide(job, breadth=breadth))):
            return [], None
        snapshot.apply(decision, now)
        needed = _restore_holds(snapshot, reversed(released), now)
    # The holds that stay can change what quota allows, so the job is decided again beside them.
    with snapshot.trial():
        for hold in needed:
            snapshot.remove_hold(hold)
        if len(needed) < len(released) and (beside_the_rest := admission.decide(job, breadth=breadth)):
            released, decision = needed, beside_the_rest
    return [Release(hold.job.id) for hold in released], decision


def _remove_reclaimable_holds(admission: Admission, job: Job) -> list[Hold]:
    """Removes and returns, newest first, the holds that the job could reclaim from if they had started."""
    snapshot, pool, now, removed = admission.snapshot, admission.pool, admission.now, []
    policy = PreemptionPolicy(snapshot, job, pool, now)
    as_first_victim = policy.first_victim_test()
    snapshot.work += len(snapshot.holds)
    oversized = {job_id for job_id, hold in snapshot.holds.items() if is_oversized_hold(policy, hold)}
    holds = (
        hold
        for job_id, hold in snapshot.holds.items()
        if job_id in oversized or snapshot.ledger.account(hold.job, hold.pool).borrowed
    )
    for hold in sorted(holds, key=lambda hold: (hold.since, hold.job.id), reverse=True):
        run = Run(hold.job, hold.pool, hold.nodes, started_at=-inf, saved_at=now)
        if _may_give_way(snapshot, hold, now) and (
            hold.job.id in oversized or as_first_victim(run) is policy.eviction_reason(run) is PreemptionReason.RECLAIM
        ):
            snapshot.work += VICTIM_WORK * len(hold.nodes)
            snapshot.remove_hold(hold)
            removed.append(hold)
    return removed


def _may_give_way(snapshot: Snapshot, hold: Hold, now: float) -> bool:
    """Returns whether the hold is a preemptor's or a shrinking job's. A job that was stopped to move keeps its own."""
    if run := snapshot.runs.get(hold.job.id):
        return len(hold.nodes) < len(run.nodes)
    return hold.job.queued_at <= hold.since < now


def _restore_holds(snapshot: Snapshot, holds: Iterable[Hold], now: float) -> list[Hold]:
    """Adds each of these holds that still fits, and returns the others."""
    left_out = []
    for hold in holds:
        if _fits(snapshot, hold, now, PLANNED):
            snapshot.add_hold(hold)
        else:
            left_out.append(hold)
    return left_out


def _fits(snapshot: Snapshot, hold: Hold, now: float, view: CapacityView) -> bool:
    """Returns whether the hold's nodes are still usable, have the capacity, and pass quota."""
    pool_state, job = snapshot.pool_states[hold.pool], hold.job
    # Jobs were preempted for this hold, so it is kept unless maintenance begins within the job's grace period.
    until = now + job.tier.grace + 1
    by_host = pool_state.workers_by_host(job, hold.nodes)
    if sum(map(len, by_host.values())) < len(hold.nodes):
        return False
    for host, workers in by_host.items():
        if not (all(host.is_usable(pods, now, until) for pods in workers) and host.fits(workers, view)):
            return False
    return snapshot.ledger.violation(job, hold.pool, at_once=view is AT_ONCE) is None
