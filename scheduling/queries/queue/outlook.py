"""Positions and estimated starts, which can take longer to work out than a page may.

While anyone is looking at a busy cluster's waiting jobs, a task keeps those of its whole queue in the cache.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.core.cache import cache
from redis import RedisError

from scheduling.engine.explain.estimates import Estimate, estimate_starts
from scheduling.engine.explain.positions import positions
from scheduling.engine.state.snapshot import Snapshot
from tenants.models import Cluster

ESTIMATE_CPU_S = 2  # a start that takes longer to find is not in sight
READER_CPU_S = 0.05  # what a page in a busy cluster spends before it leaves an estimate to the task
FEW_JOBS = 30  # among so few, a reader does all the work itself
LONG_QUEUE = 2000  # in a longer one, a reader does as little as it can
GOOD_FOR = timedelta(minutes=1)


@dataclass(frozen=True)
class Outlook:
    at: datetime
    positions: Mapping[str, Mapping[int, int]]  # by pool and job
    estimates: Mapping[int, Estimate | None]  # None: no start is in sight. A job left out has not been worked out.


def outlook_now(snapshot: Snapshot, job_ids: Collection[int], now: datetime) -> Outlook:
    """Works out every position, and the estimates of these jobs."""
    return Outlook(now, _positions(snapshot, snapshot.pool_states, now), _estimates(snapshot, job_ids, now))


def quick_outlook(cluster: Cluster, snapshot: Snapshot, homes: Mapping[int, str], now: datetime) -> Outlook:
    """For these jobs, each with the pool in which its position is wanted."""
    kept, is_long = _kept(cluster, now), len(snapshot.waiting) > LONG_QUEUE
    if is_long and all(job_id in kept.positions.get(pool, ()) for job_id, pool in homes.items()):
        return kept
    estimates = kept.estimates
    if len(homes) == 1 and not is_long and homes.keys().isdisjoint(estimates):  # a list has enough else to do
        give_up_at = time.thread_time() + READER_CPU_S
        found = _search(snapshot, homes, now, give_up_at)
        estimates = found if time.thread_time() >= give_up_at else dict.fromkeys(homes) | found
    return Outlook(now, _positions(snapshot, set(homes.values()), now), estimates)


def keep_outlook(cluster: Cluster, snapshot: Snapshot, watched: Sequence[int], now: datetime) -> Outlook:
    """Looks ahead for the whole queue at once, and then for each watched job alone, as its dry run did.

    The first can run out of steps before it comes to a job, so only the second shows that no start is in sight.
    """
    waiting, before = {*snapshot.waiting, *snapshot.holds}, _kept(cluster, now).estimates
    estimates: dict[int, Estimate | None] = {**_search(snapshot, waiting, now, time.thread_time() + ESTIMATE_CPU_S)}
    stop_at = time.thread_time() + ESTIMATE_CPU_S
    for job_id in sorted(filter(waiting.__contains__, watched), key=lambda pk: (pk in estimates, pk in before)):
        if time.thread_time() < stop_at:
            estimates[job_id] = _estimates(snapshot, {job_id}, now)[job_id] or estimates.get(job_id)
    outlook = Outlook(now, _positions(snapshot, snapshot.pool_states, now), estimates)
    cache.set(f"outlook:{cluster.uid}", outlook, GOOD_FOR.total_seconds())
    return outlook


def add_to_kept(cluster: Cluster, outlook: Outlook) -> None:
    """Keeps estimates that were worked out elsewhere, so that those jobs' pages need not wait for the task."""
    kept, is_alone = _kept(cluster, outlook.at), len(outlook.estimates) == 1
    more = {job_id: estimate for job_id, estimate in outlook.estimates.items() if estimate or is_alone}
    with suppress(RedisError):
        cache.set(
            f"outlook:{cluster.uid}", replace(kept, estimates={**kept.estimates, **more}), GOOD_FOR.total_seconds()
        )


def _kept(cluster: Cluster, now: datetime) -> Outlook:
    """Empty if there is none."""
    with suppress(RedisError):
        kept: Outlook | None = cache.get(f"outlook:{cluster.uid}")
        if kept and abs(now - kept.at) <= GOOD_FOR:
            return kept
    return Outlook(now, {}, {})


def _positions(snapshot: Snapshot, pools: Iterable[str], now: datetime) -> dict[str, dict[int, int]]:
    return {pool: positions(snapshot, pool, now.timestamp()) for pool in pools}


def _estimates(snapshot: Snapshot, job_ids: Collection[int], now: datetime) -> dict[int, Estimate | None]:
    return dict.fromkeys(job_ids) | _search(snapshot, job_ids, now, time.thread_time() + ESTIMATE_CPU_S)


def _search(snapshot: Snapshot, job_ids: Collection[int], now: datetime, give_up_at: float) -> dict[int, Estimate]:
    """Returns the starts that are found before this thread's processor time reaches `give_up_at`."""
    if not job_ids:
        return {}
    return estimate_starts(snapshot, set(job_ids), now.timestamp(), lambda: time.thread_time() < give_up_at)
