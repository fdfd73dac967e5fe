"""Follows a worker's log by cursor.

Web processes cannot reach the cluster. A reader registers as a follower in the cache, and the `follow_logs` task stores
the logs that have followers.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate

from django.core.cache import cache

from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, Job, LogTail
from tenants.actor import SCHEDULER, Actor
from tenants.errors import Invalid, NotFound

FOLLOWED_FOR_S = 20  # after the last poll
MAX_FOLLOWED = 16  # workers of one attempt
# The last read of an attempt's log happens within this time of its end, or not at all.
FINAL_READ_WITHIN = timedelta(seconds=15)


@dataclass(frozen=True)
class LogChunk:
    """The part of a worker's log that follows a cursor, with the cursor for the next read."""

    attempt: int | None
    worker: str
    text: str
    skipped: int  # characters before `text` that are no longer kept
    cursor: str
    finished: bool
    is_live: bool = False  # its attempt may print more
    is_absent: bool = False  # its attempt, of an elastic job, is too small to have this worker


def follow_log(
    job: Job, now: datetime, actor: Actor = SCHEDULER, *, worker: str = "", attempt: int | None = None, cursor: str = ""
) -> LogChunk:
    """Returns the stored log after the cursor. Unless `attempt` names one attempt, the cursor runs on into the next."""
    worker, rank = _resolve_worker(job, worker)
    number, offset = _parse_cursor(cursor) if cursor else (attempt, 0)
    if attempt and number != attempt:
        raise Invalid({"cursor": f"This cursor is of attempt {number}."})
    row = job.attempts.filter(number=number).first() if number else job.attempts.last()
    if row is None:
        if attempt:
            raise NotFound(f"It has no attempt {attempt}.", field="attempt")
        return LogChunk(None, worker, "", 0, f"{number or 1}.0", job.is_finished)
    if not worker:
        tails = row.log_tails.order_by("pk").values_list("worker", flat=True)
        worker, rank = _resolve_worker(job, "0" if job.origin == Job.Origin.PORTAL else tails.first() or "")
    is_complete = _is_complete(row, now)  # checked before the tail is read, or its last lines could be missed
    is_absent = bool(job.min_workers) and (rank or 0) >= row.workers
    if not (is_complete or is_absent):
        _register_follower(job, row, worker if rank is None else str(rank), now)
    dropped, stored = row.log_tails.filter(worker=worker).values_list("dropped", "text").first() or (0, "")
    start, skipped = max(0, offset - dropped), max(0, dropped - offset)
    text = mask_for(job, actor).text(stored, start) if start < len(stored) else ""
    goes_on = is_complete and not attempt and job.attempts.filter(number__gt=row.number).exists()
    cursor = f"{row.number + 1}.0" if goes_on else f"{row.number}.{dropped + len(stored)}"
    finished = is_complete and not goes_on and (bool(attempt) or job.is_finished)
    return LogChunk(row.number, worker, text, skipped, cursor, finished, not is_complete, is_absent)


def has_followers(cluster_id: int) -> bool:
    """Returns whether anyone is following a log in this cluster."""
    return bool(cache.get(f"followed-in:{cluster_id}"))


def get_followed_workers(attempts: Iterable[int], now: datetime) -> dict[int, set[str]]:
    """Returns the ranks or pod names whose logs are followed, by attempt id. An empty name means any worker."""
    keys = {f"followed:{pk}": pk for pk in attempts}
    found = {keys[key]: set(_drop_expired(followers, now)) for key, followers in cache.get_many(keys).items()}
    return {pk: workers for pk, workers in found.items() if workers}


def _resolve_worker(job: Job, worker: str) -> tuple[str, int | None]:
    """Returns the name under which a worker's log is stored, and its rank if it has one. `worker` may be either."""
    if not worker or job.origin != Job.Origin.PORTAL:
        return worker, None
    names = job.worker_names
    ranks = {key: rank for rank, name in enumerate(names) for key in (name, str(rank))}
    if worker in ranks:
        return names[ranks[worker]], ranks[worker]
    if LogTail.objects.filter(attempt__job=job, worker=worker).exists():  # an operator's pod that has no rank
        return worker, None
    ends = accumulate(role.workers for role in job.role_sizes)
    spans = [
        " to ".join(dict.fromkeys((names[end - role.workers], names[end - 1])))
        for role, end in zip(job.role_sizes, ends, strict=True)
        if role.workers
    ]
    raise Invalid({"worker": f"Its workers are {', '.join(spans)}."})


def _parse_cursor(cursor: str) -> tuple[int, int]:
    """Returns a cursor's attempt number and character offset."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,8})\.([0-9]{1,18})", cursor)):
        raise Invalid({"cursor": "This is not a cursor of a log."})
    return int(found[1]), int(found[2])


def _is_complete(attempt: Attempt, now: datetime) -> bool:
    """Returns whether the attempt has ended and no more of its log will be stored."""
    if attempt.ended_at is None:
        return False
    over_at = max(attempt.ended_at, attempt.notice_at or attempt.ended_at)
    return bool(attempt.logs_at and attempt.logs_at >= over_at) or now - over_at > FINAL_READ_WITHIN


def _register_follower(job: Job, attempt: Attempt, worker: str, now: datetime) -> None:
    """Records that this worker's log is being followed. If two readers race, the loser's next poll registers again."""
    followers = _drop_expired(cache.get(f"followed:{attempt.pk}", {}), now)
    followers.pop(worker, None)
    followers = dict([*followers.items(), (worker, now.timestamp())][-MAX_FOLLOWED:])
    cache.set_many({f"followed:{attempt.pk}": followers, f"followed-in:{job.cluster_id}": True}, FOLLOWED_FOR_S)


def _drop_expired(followers: dict[str, float], now: datetime) -> dict[str, float]:
    return {worker: at for worker, at in followers.items() if now.timestamp() - at < FOLLOWED_FOR_S}
