"""Starts the jobs whose held nodes have emptied, and releases the holds that can no longer be honoured."""

from math import inf

from scheduling.engine.decisions import Release, Start
from scheduling.engine.state.hosts import AT_ONCE, PLANNED, CapacityView
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Hold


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
