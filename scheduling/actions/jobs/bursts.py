"""Chooses the clusters of a burst of like jobs ahead of time, as if they had been submitted together.

Loading each cluster's snapshot takes twenty times as long as the rest of a submission, and little longer for a hundred
jobs than for one. The choices are kept in the cache, so that all web processes hand them out in one order.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from django.core.cache import cache
from redis import RedisError

from scheduling.actions.jobs.cluster_choice import choose_clusters
from scheduling.models import Job
from scheduling.pods.job_fields import FIT, SHAPE, list_fields

CHOICES_MAX_AGE = timedelta(seconds=5)
BURST_OVER_AFTER_S = 15
GROWTH = 4  # each batch has this many choices for each that was used of the last
MAX_CHOICES = 128

LIKENESS_FIELDS = (*list_fields(FIT), *list_fields(SHAPE), "cluster_id", "preflight", "pull_secrets", "allow_spread")


class _Batch(NamedTuple):
    choices: list[int]  # each is an index into a job's drafts
    made_at: datetime
    counter: str  # the cache key of how many have been asked for


def choose_in_burst(drafts: Sequence[Job], now: datetime) -> Job:
    """Returns the one of a job's drafts that would start soonest. The first job of a burst is tried alone."""
    if len(drafts) == 1:
        return drafts[0]
    key, size = _burst_key(drafts), 1
    with suppress(RedisError, ValueError):  # the latter if the counter has expired
        batch: _Batch | None = cache.get(key)
        if batch:
            used = cache.incr(batch.counter) - 1
            if used < len(batch.choices) and abs(now - batch.made_at) < CHOICES_MAX_AGE:
                return drafts[batch.choices[used]]
            size = min(GROWTH * used, MAX_CHOICES)
    chosen, clusters = choose_clusters([drafts] * size, now), [draft.cluster_id for draft in drafts]
    batch = _Batch([clusters.index(job.cluster_id) for job in chosen], now, f"burst-counter:{uuid4().hex}")
    with suppress(RedisError):
        cache.set_many({batch.counter: 1, key: batch}, BURST_OVER_AFTER_S)
    return chosen[0]


def _burst_key(drafts: Sequence[Job]) -> str:
    """Returns a cache key that jobs share if they would be given the same cluster."""
    values = [[getattr(draft, name) for name in LIKENESS_FIELDS] for draft in drafts]
    return f"burst:{sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()}"
