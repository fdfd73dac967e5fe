"""Publishes the waits of a busy cluster's jobs from one task, and reads them for pages and the API.

While anyone looks at a busy cluster's waiting jobs, `publish_waits` stores their reasons, positions and estimates in
the cache, and `get_waits` reads those. What has not been published, because the cluster is small, the job is new or no
worker is running, the reader computes with the same code and does not store.

The cache holds only built-in types, so that a process can read what another version of Fairway has written.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.core.cache import cache
from django.utils import timezone
from redis import RedisError

from scheduling.engine.explain.estimates import Estimate
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Hold, Job
from scheduling.queries.queue.reasons import (
    ESTIMATE_CPU_S,
    QueueStatus,
    explain_in_snapshot,
    explain_throttled,
    explain_waiting,
    group_queued_by_cluster,
    search_estimates,
)
from scheduling.snapshot.change_log import Cursor, read_changes
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster, Grant, PersonCap, Pool, Quota, Tenant, Tier

BUSY_CLUSTER = 30  # unfinished jobs. With no more, computing everything is about as quick as reading it.
LONG_QUEUE = 2000  # waiting jobs. In a longer queue only the watched jobs are published.
MAX_WATCHED = 200
WATCH_S = 60  # how long the task goes on after the last read
MAX_AGE_S = 60  # of a published wait, in case the worker stops
READER_CPU_S = 0.05  # what a reader spends on one job's unpublished estimate

# Explaining a submission costs one unit for each unfinished job in its cluster, and at least the minimum. Once a
# minute's budget is spent, the rest of that minute's submissions count as a burst, and are not explained.
SUBMISSION_BUDGET, MIN_SUBMISSION_COST = 3000, 50

# A published wait is dropped when one of these changes: the job has run since, been reordered, or may now spread.
QUEUE_ENTRY_FIELDS = ("requeued_at", "tier_id", "precedence", "allow_spread")
# All of them are dropped after a write to one of these, so that whoever raises a quota sees its effect at once.
POLICY_TABLES = (Cluster, Pool, Tenant, Tier, Quota, Grant, PersonCap)

PENDING = QueueStatus(
    "pending", "The queue is long, so its place and reason take a moment to work out.", {}, 0, estimate_is_pending=True
)


def get_waits(jobs: Iterable[Job], *, allow_pending: bool = False) -> dict[int, QueueStatus]:
    """Returns the status of each of these jobs that is waiting, by id, and asks the task to keep those published.

    A page passes `allow_pending`, as it refreshes itself. In a long queue it then gets `PENDING` for an unpublished
    job, which would take seconds to explain.
    """
    jobs = list(jobs)
    waits = explain_throttled(jobs)
    for queued in group_queued_by_cluster(jobs).values():
        cluster = queued[0].cluster
        is_long = _has_long_queue(cluster)
        if is_long or _is_busy(cluster):
            waits |= _get_in_busy_cluster(cluster, queued, is_long, allow_pending)
        else:
            waits |= explain_waiting(queued)
    return waits


def explain_submitted(jobs: Sequence[Job]) -> dict[int, QueueStatus]:
    """Returns the status of jobs that have just been submitted, by id. In a burst, each is only `just_queued`."""
    waits = explain_throttled(jobs)
    for queued in group_queued_by_cluster(jobs).values():
        cluster = queued[0].cluster
        if not _charge_submission(cluster):
            waits |= dict.fromkeys((job.pk for job in queued), _just_queued(cluster))
            continue
        waits |= explain_waiting(queued)
        if len(queued) == 1:  # its page or the CLI reads it next, and could not afford to estimate it again
            with suppress(RedisError):
                cache.set(f"waits:submitted:{cluster.uid}:{queued[0].pk}", _pack(queued, waits), MAX_AGE_S)
    return waits


def is_watched(cluster: Cluster) -> bool:
    """Returns whether anyone has read the waits of this busy cluster's jobs in the last `WATCH_S`."""
    return cache.has_key(f"waits:watched:{cluster.uid}")


def publish_waits(cluster: Cluster) -> None:
    """Stores the waits of the cluster's whole queue or, if that is long, of its watched jobs."""
    watched, queued = cache.get(f"waits:watched:{cluster.uid}", []), cluster.jobs.queued()
    if _has_long_queue(cluster):
        queued = queued.filter(pk__in=watched)
    # The rows are read before the snapshot, so a job that changes in between is published as already out of date.
    jobs = list(queued.only("cluster", *QUEUE_ENTRY_FIELDS))
    cursor, _ = read_changes(POLICY_TABLES, None)
    basis = {"cursor": cursor and tuple(cursor), "held": _find_held(cluster)}
    previous, now = _read_published(cluster, jobs), timezone.now()
    snapshot, job_ids = load_snapshot(cluster, now), [job.pk for job in jobs]
    estimates = _estimate_queue(snapshot, job_ids, watched, previous, now)
    waits = explain_in_snapshot(cluster, snapshot, job_ids, estimates, now)
    cache.set(f"waits:published:{cluster.uid}", _pack(jobs, waits) | basis, MAX_AGE_S)


def _estimate_queue(
    snapshot: Snapshot,
    job_ids: Sequence[int],
    watched: Sequence[int],
    previous: Mapping[int, QueueStatus],
    now: datetime,
) -> dict[int, Estimate | None]:
    """Estimates all the jobs in one search, and then each watched job alone, as its dry run did.

    The joint search can end before it reaches a job, so only a job's own search shows that no start is in sight. There
    may not be time for all of those, so the jobs whose estimates are still pending go first.
    """
    estimates = {pk: estimate for pk, estimate in search_estimates(snapshot, job_ids, now).items() if estimate}
    answered = {pk for pk, wait in previous.items() if not wait.estimate_is_pending}
    alone: dict[int, Estimate | None] = {}
    deadline = time.thread_time() + ESTIMATE_CPU_S
    for job_id in sorted(watched, key=lambda pk: (pk in estimates, pk in answered)):
        if time.thread_time() < deadline:
            alone[job_id] = search_estimates(snapshot, [job_id], now).get(job_id) or estimates.get(job_id)
    return estimates | alone


def _get_in_busy_cluster(
    cluster: Cluster, jobs: list[Job], is_long: bool, allow_pending: bool
) -> dict[int, QueueStatus]:
    """Returns the jobs' published waits if all have one, and otherwise explains the jobs with few or no estimates."""
    is_single = len(jobs) == 1
    known: dict[int, QueueStatus] = {}
    with suppress(RedisError):
        _watch(cluster, jobs if is_long or is_single else [])  # a list makes do with the joint search's estimates
        known = _read_published(cluster, jobs)
        if len(known) == len(jobs) or (is_long and allow_pending):
            return {job.pk: known.get(job.pk, PENDING) for job in jobs}
        if is_single:
            known = _unpack(cache.get(f"waits:submitted:{cluster.uid}:{jobs[0].pk}"), jobs)
    # The published jobs are explained again too, so that all the positions in one list are of the same moment.
    waits = explain_waiting(jobs, estimate_cpu_s=READER_CPU_S if is_single and not is_long and not known else 0)
    return {pk: _with_estimate_from(known.get(pk), wait) for pk, wait in waits.items()}


def _with_estimate_from(earlier: QueueStatus | None, wait: QueueStatus) -> QueueStatus:
    """Returns the wait with the estimate of an earlier one, if its own is pending."""
    if earlier is None or not wait.estimate_is_pending:
        return wait
    return replace(earlier, code=wait.code, text=wait.text, figures=wait.figures, position=wait.position)


def _is_busy(cluster: Cluster) -> bool:
    return cluster.jobs.active().order_by()[BUSY_CLUSTER:].exists()


def _has_long_queue(cluster: Cluster) -> bool:
    return cluster.jobs.queued().order_by()[LONG_QUEUE:].exists()


def _watch(cluster: Cluster, jobs: Sequence[Job]) -> None:
    """Puts the jobs first among the cluster's watched ones. If two readers race, the loser's next read adds them."""
    key = f"waits:watched:{cluster.uid}"
    job_ids = dict.fromkeys([*(job.pk for job in jobs), *cache.get(key, ())])
    cache.set(key, list(job_ids)[:MAX_WATCHED], WATCH_S)


def _pack(jobs: Iterable[Job], waits: Mapping[int, QueueStatus]) -> dict[str, Any]:
    """Returns the jobs' waits as a cache value, for `_unpack`."""
    return {"at": timezone.now(), "waits": {_queue_entry(job): vars(waits[job.pk]) for job in jobs if job.pk in waits}}


def _read_published(cluster: Cluster, jobs: Iterable[Job]) -> dict[int, QueueStatus]:
    """Returns the jobs' published waits by id, unless a policy or the job's hold has changed since."""
    stored = cache.get(f"waits:published:{cluster.uid}")
    if not (waits := _unpack(stored, jobs)):
        return {}
    _, changes = read_changes(POLICY_TABLES, stored["cursor"] and Cursor(*stored["cursor"]))
    if changes:  # if the log cannot tell, `MAX_AGE_S` is the only bound
        return {}
    outdated = stored["held"] ^ _find_held(cluster)
    return {pk: wait for pk, wait in waits.items() if pk not in outdated}


def _find_held(cluster: Cluster) -> set[int]:
    return set(Hold.objects.filter(pool__cluster=cluster).values_list("job", flat=True))


def _unpack(stored: Mapping[str, Any] | None, jobs: Iterable[Job]) -> dict[int, QueueStatus]:
    """Returns the waits in a cache value for those of the jobs that have not changed since, by id."""
    now = timezone.now()
    if stored is None or abs(now - stored["at"]).total_seconds() > MAX_AGE_S:
        return {}
    waits = {job.pk: QueueStatus(**fields) for job in jobs if (fields := stored["waits"].get(_queue_entry(job)))}
    return {
        pk: replace(wait, estimated_start=now) if wait.estimated_start and wait.estimated_start < now else wait
        for pk, wait in waits.items()
    }


def _queue_entry(job: Job) -> tuple[Any, ...]:
    return job.pk, *(getattr(job, name) for name in QUEUE_ENTRY_FIELDS)


def _charge_submission(cluster: Cluster) -> bool:
    """Charges one submission to this minute's budget, and returns whether any of the budget was left for it."""
    key = f"waits:spent:{cluster.uid}:{int(timezone.now().timestamp()) // 60}"
    try:
        if (cache.get_or_set(key, 0, 120) or 0) >= SUBMISSION_BUDGET:
            return False
        cost = max(MIN_SUBMISSION_COST, cluster.jobs.active().count())
        return cache.incr(key, cost) - cost < SUBMISSION_BUDGET
    except (RedisError, ValueError):  # ValueError: the key was evicted between the two calls
        return False


def _just_queued(cluster: Cluster) -> QueueStatus:
    """Returns the wait of a job submitted in a burst. Its position is the queue's length, counted once a second."""

    def count() -> int:
        return max(1, cluster.jobs.queued().count())

    try:
        length = cache.get_or_set(f"waits:queue-length:{cluster.uid}", count, 1) or 1
    except RedisError:
        length = count()
    text = f"It has just joined a queue of about {length:,}. Read the job again for its own place and reason."
    return QueueStatus("just_queued", text, {"waiting": length}, length, estimate_is_pending=True)
