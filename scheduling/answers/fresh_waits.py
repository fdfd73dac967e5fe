"""Why jobs wait, for the answer to their own submission.

A reason takes a look at the whole queue, which a burst of submissions cannot afford for each.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from django.core.cache import cache
from redis import RedisError

from scheduling.answers.queue import Wait, explain_waiting
from scheduling.models import Job

SHARE_OF_A_CORE, SAVED_UP_S = 0.02, 100  # so two seconds of work at once, after a quiet spell
PAID_AT = "fresh-waits-paid-at"

_explaining = threading.Lock()


def explain_new(jobs: Sequence[Job]) -> dict[int, Wait]:
    """As `explain_waiting`, unless that has had its share of the processor lately."""
    if not _explaining.acquire(blocking=False):
        return _unexplained(jobs)
    try:
        now = paid_at = time.time()
        with suppress(RedisError):
            paid_at = max(cache.get(PAID_AT, 0), now - SAVED_UP_S)
        if paid_at >= now:
            return _unexplained(jobs)
        began = time.thread_time()
        waits = explain_waiting(jobs)
        with suppress(RedisError):
            cache.set(PAID_AT, paid_at + (time.thread_time() - began) / SHARE_OF_A_CORE, SAVED_UP_S)
        return waits
    finally:
        _explaining.release()


def _unexplained(jobs: Sequence[Job]) -> dict[int, Wait]:
    waiting = [job for job in jobs if job.state == Job.State.WAITING]
    waits: dict[int, Wait] = {}
    for cluster_id in {job.cluster_id for job in waiting}:
        length = max(1, Job.objects.queued().filter(cluster=cluster_id).count())
        text = f"It has just joined a queue of {length:,}. Read the job again for its own place and reason."
        joined = Wait("just_queued", text, {"waiting": length}, length, None, False)
        waits |= {job.pk: joined for job in waiting if job.cluster_id == cluster_id}
    return waits
