"""Finds the largest size of an elastic job that fits free capacity or its team's guarantee."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

from scheduling.engine.placement.fit import place
from scheduling.engine.placement.topology import spread
from scheduling.engine.state.hosts import Host
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Job

Found = TypeVar("Found")


def at_largest_size(job: Job, fewest: int, attempt: Callable[[Job], Found | None]) -> Found | None:
    """Returns the result of `attempt` for the job's largest size, of at least `fewest` workers, at which it has one.

    It bisects, so where a size fails but a larger one would pass, the larger may be missed.
    """
    most, best = job.max_workers, None
    workers = most
    while fewest <= most:
        if found := attempt(job.resized(workers)):
            best, fewest = found, workers + 1
        else:
            most = workers - 1
        workers = (fewest + most + 1) // 2 if best else fewest
    return best


def largest_in_guarantee(snapshot: Snapshot, job: Job, pool: str, fewest: int) -> Job | None:
    """Returns the job at the largest size, of at least `fewest` workers, that its team's guarantee covers."""
    return at_largest_size(job, fewest, lambda size: size if snapshot.ledger.within_guarantee(size, pool) else None)


def limited_to_guarantee(snapshot: Snapshot, job: Job, pool: str) -> Job:
    """Returns a waiting job without the sizes at which it would borrow. One that would at every size is unchanged."""
    covered = largest_in_guarantee(snapshot, job, pool, job.workers) if job.missing_workers else None
    return replace(job, missing_workers=covered.workers - job.workers) if covered else job


def is_contended(snapshot: Snapshot, job: Job, pool: str) -> bool:
    """Returns whether another job waits for the pool. An elastic job then does not spread out merely to be larger."""
    heads = (head for heads in snapshot.team_heads[pool].values() for head in heads)
    return any(other.id != job.id for head in heads for other in snapshot.queue_of(head))


def speed(pool_state: PoolState, job: Job, nodes: tuple[str, ...]) -> float:
    """Returns the GPUs' worth of work that the job does on these nodes. With none, it is taken not to be spread."""
    return job.total_gpus / (1 + pool_state.pool.slowdown(spread(pool_state, job, nodes)))


def fastest_placement(
    snapshot: Snapshot, job: Job, pool: str, now: float, fewest: int, avoid: Collection[Host], *, may_spread: bool
) -> tuple[str, ...] | None:
    """Returns the nodes on which the job works fastest, within quota and once the terminating jobs have left."""
    pool_state = snapshot.pool_states[pool]

    def anywhere(size: Job) -> tuple[str, ...] | None:
        return None if snapshot.ledger.violation(size, pool) else place(snapshot, size, pool, now, avoid=avoid)

    def compact(size: Job) -> tuple[str, ...] | None:
        return nodes if (nodes := anywhere(size)) and not spread(pool_state, size, nodes) else None

    found = (at_largest_size(job, fewest, attempt) for attempt in ((compact, anywhere) if may_spread else (compact,)))
    return max(filter(None, found), key=lambda nodes: speed(pool_state, job.resized(len(nodes)), nodes), default=None)
