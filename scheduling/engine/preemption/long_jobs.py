"""The rules under which large jobs that have run for long give way to other jobs, on borrowed GPUs.

Most jobs end within minutes, and the longer one has run, the longer it is likely to go on. So when a pool is short, the
fewest people wait if it is a few large, old jobs that do. A *long job* has at least a node's GPUs and has run for
`Tuning.long_job_after`. Outside its team's guarantee:

- It may be *paused* for another team's job that is not long, if it saves on notice and so loses no work.
- It waits behind such jobs, until it is starving.
- While new jobs arrive, it resumes only if that leaves them some *headroom*. The next would otherwise pause it again.

A long job never pauses another, so this cannot loop.
"""

from scheduling.engine.preemption.cost import is_movable, is_starving
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Job, Run


def is_long_job(job: Job, pool_state: PoolState, tuning: Tuning, running_for: float = 0) -> bool:
    """Returns whether the job is a long job, given how long its present attempt has lasted.

    A job with a queue timeout never is, since giving way could make it fail.
    """
    has_run_long = job.run_time + running_for >= tuning.long_job_after
    return has_run_long and pool_state.devices(job) >= pool_state.max_node_gpus and not job.has_queue_timeout


def can_be_paused(run: Run, preemptor: Job, pool_state: PoolState, now: float, tuning: Tuning) -> bool:
    """Returns whether the run is of a long job that would lose no work, and has not been stopped too often.

    It must also be about as small as the preemptor, since the GPUs that are left over may stand idle.
    """
    job = run.job
    left_over = pool_state.devices(job) - pool_state.devices(preemptor)
    return (
        job.saves_on_notice
        and job.interruptions < tuning.max_interruptions
        and is_movable(job, pool_state.pool)
        and is_long_job(job, pool_state, tuning, now - run.started_at)
        and left_over < _headroom(pool_state, tuning) + pool_state.max_node_gpus
    )


def would_take_headroom(job: Job, pool_state: PoolState, now: float, tuning: Tuning) -> bool:
    """Returns whether the job is a long job that is not starving, and would leave less than the headroom free."""
    return (
        is_long_job(job, pool_state, tuning)
        and 0 < _headroom(pool_state, tuning) > pool_state.free_gpus - job.total_gpus
        and not is_starving(job, pool_state, now)
    )


def has_new_jobs(snapshot: Snapshot, pool: str, now: float) -> bool:
    """Returns whether a job is running in the pool that has only just had its first start."""
    since = now - snapshot.tuning.long_job_after
    return any(run.started_at > since and run.pool == pool and not run.job.run_time for run in snapshot.runs.values())


def _headroom(pool_state: PoolState, tuning: Tuning) -> int:
    """Returns the GPUs that are kept free for new jobs. They are whole nodes, so a small pool keeps none."""
    node_gpus = pool_state.max_node_gpus  # 0 while the pool has no nodes
    return node_gpus and int(tuning.headroom * pool_state.total.gpus / node_gpus) * node_gpus
