"""Why jobs wait, for the answer to their own submission.

A reason takes a look at the whole queue, which a burst of submissions cannot afford for each.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from django.core.cache import cache
from redis import RedisError

from scheduling.models import Job
from scheduling.queries.queue.reasons import Wait, explain_waiting

SHARE_OF_A_CORE, SAVED_UP_S = 0.02, 100  # so two seconds of work at once, after a quiet spell
TURN_WITHIN_S, COUNT_EVERY_S = 0.5, 1
PAID_AT = "fresh-waits-paid-at"

_explaining = threading.Lock()


def explain_new(jobs: Sequence[Job]) -> dict[int, Wait]:
    """As `explain_waiting`, unless that has had its share of the processor lately."""
    if _paid_at() is None or not _explaining.acquire(timeout=TURN_WITHIN_S):
        return _unexplained(jobs)
    try:
        if (paid_at := _paid_at()) is None:  # the one before has used up the rest
            return _unexplained(jobs)
        began = time.thread_time()
        waits = explain_waiting(jobs)
        owed_s = (time.thread_time() - began) / SHARE_OF_A_CORE
        with suppress(RedisError):
            paid_at = max(paid_at, cache.get(PAID_AT, 0)) + owed_s  # another process may have spent some meanwhile
            cache.set(PAID_AT, paid_at, SAVED_UP_S + max(0, paid_at - time.time()))
        return waits
    finally:
        _explaining.release()


def _paid_at() -> float | None:
    """When the work done so far had been earned; None if it has yet to be, or nothing can keep count."""
    now = time.time()
    try:
        paid_at = max(float(cache.get(PAID_AT, 0)), now - SAVED_UP_S)
    except RedisError:
        return None
    return paid_at if paid_at < now else None


def _queue_length(cluster_id: int) -> int:
    def count() -> int:
        return Job.objects.queued().filter(cluster=cluster_id).count()

    try:
        return cache.get_or_set(f"queue-length:{cluster_id}", count, COUNT_EVERY_S) or 0
    except RedisError:
        return count()


def _unexplained(jobs: Sequence[Job]) -> dict[int, Wait]:
    waiting = [job for job in jobs if job.state == Job.State.WAITING]
    waits: dict[int, Wait] = {}
    for cluster_id in {job.cluster_id for job in waiting}:
        length = max(1, _queue_length(cluster_id))
        text = f"It has just joined a queue of about {length:,}. Read the job again for its own place and reason."
        joined = Wait("just_queued", text, {"waiting": length}, length, None, False, estimate_is_pending=True)
        waits |= {job.pk: joined for job in waiting if job.cluster_id == cluster_id}
    return waits
