"""Moves a running gang that is spread over more topology domains than it needs into fewer."""

from collections.abc import Collection
from dataclasses import replace

from scheduling.engine.decisions import Claim, PreemptionReason, Stop
from scheduling.engine.placement.topology import spread
from scheduling.engine.preemption.candidates import CandidateFinder
from scheduling.engine.preemption.cost import is_movable, stop_cost
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.search import PreemptionSearch
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Run


def consolidate(snapshot: Snapshot, run: Run, now: float, avoid: Collection[Host]) -> Claim | None:
    """Returns a claim that moves the gang, and the jobs in its way, if its speed-up is worth the stops."""
    job, pool_state, tuning = run.job_on_restart, snapshot.pool_states[run.pool], snapshot.tuning
    age = now - run.started_at
    if not is_movable(job, pool_state.pool) or age < max(job.tier.min_run, 1):
        return None
    # Run times have a long tail: the longer a job has run, the longer it is likely to go on.
    remaining = tuning.consolidation_horizon + job.run_time + age
    if job.time_limit:
        remaining = min(remaining, job.time_limit - age)
    slowdown = pool_state.pool.slowdown(spread(pool_state, job, run.nodes))
    gain = job.total_gpus * slowdown * remaining - stop_cost(run, now, tuning)
    if gain <= 0 or not snapshot.could_restart(run):
        return None
    with snapshot.trial():
        snapshot.remove_run(run)
        snapshot.charge(job, run.pool)
        policy = PreemptionPolicy(snapshot, job, run.pool, now)
        candidates = CandidateFinder(snapshot, run.pool, now).for_a_move(job, avoid)
        found = PreemptionSearch(policy, candidates, gain, avoid, consolidating=True).cheapest()
    if found is None:
        return None
    return replace(found.claim, stops=(Stop(job.id, PreemptionReason.MOVE, found.claim.nodes), *found.claim.stops))
