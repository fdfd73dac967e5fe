"""The costs of stopping a job, spreading a gang and waiting. All are in GPU-seconds, so that they can be compared."""

from scheduling.engine.state.pools import PoolState
from scheduling.engine.tuning import MAX_COUNTED_INTERRUPTIONS, MAX_STARVATION_FACTOR, STARVING_AT_ONCE, Tuning
from scheduling.engine.types import Job, Pool, Run


def unsaved_work(run: Run, now: float) -> float:
    """Returns the seconds of work that stopping now would lose."""
    return 0 if run.job.saves_on_notice else max(0, now - run.saved_at)


def stop_cost(run: Run, now: float, tuning: Tuning) -> float:
    """Returns what stopping the run now costs: unsaved work, a save and a restore, and more for each earlier stop."""
    for_earlier_stops = tuning.interruption_growth ** min(run.job.interruptions, MAX_COUNTED_INTERRUPTIONS) - 1
    seconds = unsaved_work(run, now) + run.save_time + run.restore_time + for_earlier_stops
    return (run.job.total_gpus + tuning.owner_gpus) * seconds


def locality_wait(job: Job, pool: Pool, spread: int, tuning: Tuning) -> float:
    """Returns how long a borrower waits for a closer placement before it accepts this spread."""
    return spread_cost(job, pool, spread, tuning) / (job.total_gpus + tuning.owner_gpus)


def is_movable(job: Job, pool: Pool) -> bool:
    """Returns whether the job may be checkpointed and restarted on other nodes of the pool."""
    return pool.moves and job.movable and job.tier.preemptible and job.checkpoints


def spread_cost(job: Job, pool: Pool, spread: int, tuning: Tuning) -> float:
    """Returns the work that a gang is expected to lose by starting with this spread.

    The sooner the gang could be consolidated, the less it loses.
    """
    if job.accepts_spread:
        return 0
    if not is_movable(job, pool):
        duration = tuning.spread_if_fixed
    else:
        duration = tuning.spread_if_saves if job.saves_on_notice else tuning.spread_if_periodic
        duration = min(duration + job.run_time, tuning.spread_if_fixed)
    return job.total_gpus * pool.slowdown(spread) * min(duration, job.time_limit or duration)


def allowance(job: Job, now: float, tuning: Tuning) -> float:
    """Returns the highest cost that a borrower's start may impose on others: what it has lost by waiting."""
    return (job.total_gpus + tuning.owner_gpus) * max(tuning.allowance, now - job.queued_at)


def starvation_threshold(job: Job, pool: Pool) -> float:
    """Returns the wait after which the job is starving: the pool's threshold, plus the time that the job has run.

    Room that is cleared for a job which runs for days is lost to the many that would each need it for minutes.
    """
    return min(pool.starvation_threshold + job.run_time, MAX_STARVATION_FACTOR * pool.starvation_threshold)


def is_starving(job: Job, pool_state: PoolState, now: float) -> bool:
    """Returns whether the job has waited long enough, or is large enough, to reserve nodes and preempt at a high cost.

    Other jobs may not, because in a large pool they mostly start without it.
    """
    has_waited = now - job.queued_at >= starvation_threshold(job, pool_state.pool)
    return has_waited or pool_state.devices(job) >= STARVING_AT_ONCE * pool_state.total.gpus
