"""Has a worker check a draft against its cluster's API server, and fails waiting jobs that the cluster would refuse."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from uuid import uuid4

from django.core.cache import cache
from django.db.models import QuerySet
from django.dispatch import Signal
from django.utils import timezone
from redis import RedisError

from scheduling.actions.attempts.batches import BATCH_SIZE
from scheduling.actions.attempts.lifecycle import State, lock_jobs
from scheduling.actions.jobs.cancel import refuse_waiting_job
from scheduling.models import ClusterStatus, Job
from scheduling.models.job import JobQuerySet
from scheduling.pods.fields import Path
from scheduling.snapshot.preflight import PASSED, PreflightResult
from tenants.errors import Invalid, Location

ANSWER_TIMEOUT_S, POLL_EVERY_S = 3, 0.02
WORKER_SILENT_AFTER = timedelta(minutes=1)  # with no cycle for this long, no worker can be expected to answer
GENERIC_PATH_STEPS = ("spec", "template", "metadata", "pod")  # too common to tell which field an error is about
CONTAINER_NAMES = r"""containers? "[\w-]+"(, "[\w-]+")*|in the container [\w-]+"""

preflight_requested = Signal()  # sent with `ticket`, the cache key of a draft; see `answer_key`


def answer_key(ticket: str) -> str:
    """Returns the cache key under which a worker leaves its findings for this ticket.

    They are pickled, so the key must change if their class moves: during an upgrade, the worker may be an older one.
    """
    return f"{ticket}:result"


def check_in_cluster(draft: Job) -> PreflightResult:
    """Returns the cluster's findings on a draft. Raises Invalid if it would refuse the pods in every pool."""
    findings = request_preflight(draft) or PASSED  # the cycle checks every job again before it can start
    if findings.refusals.keys() >= set(draft.pools):
        refusal = findings.refusals[draft.pools[0]]
        raise Invalid.at({_locate_refusal(draft, refusal): f"The cluster refuses this: {refusal}"})
    return findings


def _locate_refusal(draft: Job, refusal: str) -> Location:
    """Returns the submitted field that the API server's message most likely refers to, with its line."""
    written = draft.manifest or {"pod": draft.pod, "roles": {role["name"]: role for role in draft.roles}}
    refusal = re.sub(CONTAINER_NAMES, "", refusal)  # a label may have the same value
    words = re.findall(r"[\w/-]+", refusal)

    def evidence(path: Path, value: object) -> int:
        return sum(step in words for step in path if step not in GENERIC_PATH_STEPS) + 2 * (f'"{value}"' in refusal)

    path, value = max(_leaves(written, ()), key=lambda leaf: evidence(*leaf), default=((), None))
    path = path if evidence(path, value) else ()
    return draft.locate(path) if draft.locate else Location(".".join(map(str, path)) or "pod")


def _leaves(value: object, path: Path) -> Iterator[tuple[Path, object]]:
    """Yields the path and value of each scalar in a document, except names."""
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, step))
    elif path[-1] != "name":  # a refusal names the container, which is not at fault
        yield path, value


def list_responsive_clusters(now: datetime) -> QuerySet[ClusterStatus, int]:
    """Returns the ids of the clusters whose last cycle succeeded, and was recent."""
    statuses = ClusterStatus.objects.filter(error="", cycled_at__gt=now - WORKER_SILENT_AFTER)
    return statuses.values_list("cluster", flat=True)


def request_preflight(draft: Job) -> PreflightResult | None:
    """Has a worker check an unsaved job, since web processes hold no cluster credentials.

    Returns None if there is no answer in ANSWER_TIMEOUT_S.
    """
    if not draft.preflight:
        return PASSED
    if not list_responsive_clusters(timezone.now()).filter(cluster=draft.cluster_id).exists():
        return None
    ticket, deadline, sample = f"preflight:{uuid4().hex}", time.monotonic() + ANSWER_TIMEOUT_S, copy(draft)
    sample.pk, sample.locate = 0, None
    with suppress(RedisError):
        cache.set(ticket, sample, ANSWER_TIMEOUT_S)
        preflight_requested.send_robust(sender=None, ticket=ticket)
        while (answer := cache.get(answer_key(ticket))) is None and time.monotonic() < deadline:
            time.sleep(POLL_EVERY_S)
        cache.delete_many([ticket, answer_key(ticket)])
        return answer or None
    return None


def fail_refused_jobs(jobs: JobQuerySet, message: str, now: datetime) -> None:
    """Fails those of these jobs that wait, because the cluster would refuse their pods in each of their pools.

    It takes one batch, to keep the transaction short. The next preflight is refused too, and takes the next batch.
    """
    waiting = jobs.filter(state=State.WAITING).order_by("pk")
    for job in lock_jobs(list(waiting.values_list("pk", flat=True)[:BATCH_SIZE])).values():
        if job.state == State.WAITING:
            refuse_waiting_job(job, message, now)
