"""Finds the largest size of an elastic job that fits free capacity or its team's guarantee."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

from scheduling.engine.placement.fit import place
from scheduling.engine.state.hosts import Host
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


def largest_placement(
    snapshot: Snapshot, job: Job, pool: str, now: float, fewest: int, avoid: Collection[Host]
) -> tuple[str, ...] | None:
    """Returns nodes for the most workers that quota allows, and that fit once the terminating jobs have left."""

    def nodes_for(size: Job) -> tuple[str, ...] | None:
        return None if snapshot.ledger.violation(size, pool) else place(snapshot, size, pool, now, avoid=avoid)

    return at_largest_size(job, fewest, nodes_for)
