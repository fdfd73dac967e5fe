"""Restarts an elastic job with more workers, when the work that they will do is worth the stop."""

from collections.abc import Collection
from dataclasses import replace

from scheduling.engine.decisions import Claim, PreemptionReason, Stop
from scheduling.engine.elastic.sizes import fastest_placement, is_contended, largest_in_guarantee, speed
from scheduling.engine.preemption.candidates import CandidateFinder
from scheduling.engine.preemption.cost import stop_cost, unsaved_work
from scheduling.engine.preemption.policy import PreemptionPolicy
from scheduling.engine.preemption.search import PreemptionSearch
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job, Run


def grow(admission: Admission, run: Run) -> Claim | None:
    """Returns a claim that restarts the job with more workers, if their work is worth the restart.

    It may stop other jobs to grow into its team's guarantee, at a price below its gain. It borrows only free GPUs.
    """
    snapshot, now, job = admission.snapshot, admission.now, run.job_on_restart
    if not (job.checkpoints and job.tier.preemptible) or now - run.started_at < max(job.tier.min_run, 1):
        return None
    if admission.blocking_quota_reservation(job):
        return None
    reserved = admission.blocking_node_reservation(job)
    avoid = reserved.hosts if reserved else NO_HOSTS
    with snapshot.trial():
        snapshot.remove_run(run)
        may_spread = not is_contended(snapshot, job, run.pool)
        free = fastest_placement(snapshot, job, run.pool, now, job.workers + 1, avoid, may_spread=may_spread) or ()
        covered = largest_in_guarantee(snapshot, job, run.pool, max(job.workers, len(free)) + 1)
        claim = (covered and _by_preempting(snapshot, run, covered, now, avoid)) or Claim(job.id, run.pool, free)
    if not claim.nodes or _gain(snapshot, run, job.resized(len(claim.nodes)), claim.nodes, now) <= 0:
        return None
    return replace(claim, stops=(Stop(job.id, PreemptionReason.RESIZE, claim.nodes), *claim.stops))


def _by_preempting(snapshot: Snapshot, run: Run, larger: Job, now: float, avoid: Collection[Host]) -> Claim | None:
    """Returns the cheapest claim for the larger job that is priced below its gain. The run must have been removed."""
    if (gain := _gain(snapshot, run, larger, (), now)) <= 0:
        return None
    policy = PreemptionPolicy(snapshot, larger, run.pool, now)
    candidates = CandidateFinder(snapshot, run.pool, now).find(policy, avoid)
    found = PreemptionSearch(policy, candidates, gain, avoid).cheapest(gain)
    return found.claim if found else None


def _gain(snapshot: Snapshot, run: Run, larger: Job, nodes: tuple[str, ...], now: float) -> float:
    """Returns the GPU-seconds of work that restarting as the larger job is expected to gain, net of the stop.

    It is 0 if waiting for the next checkpoint would gain more. With no `nodes`, the closest placement is assumed.
    """
    pool_state, tuning, age = snapshot.pool_states[run.pool], snapshot.tuning, now - run.started_at
    faster = speed(pool_state, larger, nodes) - speed(pool_state, run.job, run.nodes)
    unsaved = unsaved_work(run, now)
    # A checkpoint that is overdue, as it is in a job that saves every so many steps and has shrunk, may come at once.
    if run.job.total_gpus * unsaved > faster * max(0, (run.job.checkpoint_every or 0) - unsaved):
        return 0
    remaining = tuning.consolidation_horizon + run.job.run_time + age
    if run.job.time_limit:
        remaining = min(remaining, run.job.time_limit - age)
    return faster * remaining - stop_cost(run, now, tuning)
