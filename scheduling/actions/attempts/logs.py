"""Appends each reading of a worker's log to its stored tail."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from django.db import transaction

from scheduling.actions.attempts.lifecycle import lock_job_ids
from scheduling.clusters.base import WorkerLog
from scheduling.models import Attempt, Job, LogTail
from scheduling.pods.ranks import worker_names

MAX_CHARACTERS = 128_000
GAP = "[fairway: some lines may be missing here]\n"

Readings = Mapping[Attempt, Iterable[WorkerLog]]


def record_log_tails(attempt: Attempt, logs: Iterable[WorkerLog], now: datetime) -> None:
    """Stores a periodic reading of one attempt's logs."""
    record_readings({attempt: logs}, now)


def record_readings(readings: Readings, now: datetime) -> None:
    """Stores periodic readings of many attempts' logs, and their time, which decides when the next are due."""
    _append(readings, now)
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in readings]).update(logs_at=now)


def append_logs(attempt: Attempt, logs: Iterable[WorkerLog], now: datetime) -> None:
    """Stores an extra reading, made for someone who follows the log. It does not put off the next periodic one."""
    _append({attempt: logs}, now)


@transaction.atomic
def _append(readings: Readings, now: datetime) -> None:
    """Appends readings to the stored tails, under the jobs' locks. A repeated or late reading adds nothing."""
    jobs = Job.objects.filter(pk__in=[attempt.job_id for attempt in readings])
    lock_job_ids(jobs)
    ranked = jobs.exclude(origin=Job.Origin.KUBECTL).values_list("pk", "role_counts", "workers")
    names = {pk: dict(enumerate(worker_names(roles, workers))) for pk, roles, workers in ranked}
    tails = {(tail.attempt_id, tail.worker): tail for tail in LogTail.objects.filter(attempt__in=list(readings))}
    changed = {}
    for attempt, logs in readings.items():
        for log in logs:
            key = attempt.pk, log.pod if log.rank is None else names.get(attempt.job_id, {}).get(log.rank, log.pod)
            tail = tails.get(key) or LogTail(attempt=attempt, worker=key[1])
            has_grown = _append_new_lines(tail, log)
            has_failed = log.failed and not tail.failed
            if has_failed:
                tail.failed, tail.failed_at = True, log.failed_at
                tail.exit_code, tail.exit_reason = log.exit_code, log.exit_reason[:100]
            if has_grown or has_failed:
                tail.node, tail.changed_at = log.node, now
                tails[key] = changed[key] = tail
    for tail in changed.values():
        if tail.pk:
            tail.save()
    LogTail.objects.bulk_create(tail for tail in changed.values() if not tail.pk)


def _append_new_lines(tail: LogTail, log: WorkerLog) -> bool:
    """Appends the lines of a reading that the tail lacks, and returns whether there were any.

    Lines are matched by timestamp, since a program may print the same line many times. The last line may have grown.
    """
    if not log.stamps:
        return False
    if not tail.stamp:  # any stored text predates timestamps, and this reading replaces it
        tail.dropped, tail.text, fresh = tail.dropped + len(tail.text), "", log.text
    elif tail.stamp in log.stamps:
        fresh = log.text[log.stamps[tail.stamp] + tail.past_stamp :]
    else:
        start = next((offset for stamp, offset in log.stamps.items() if stamp > tail.stamp), len(log.text))
        gap = "" if start else "\n" * (not tail.text.endswith("\n")) + GAP
        fresh = gap + log.text[start:]
    if not fresh:
        return False
    text = tail.text + fresh.replace("\0", "")  # PostgreSQL stores no NUL
    tail.text, tail.dropped = text[-MAX_CHARACTERS:], tail.dropped + max(0, len(text) - MAX_CHARACTERS)
    tail.stamp = list(log.stamps)[-1]
    tail.past_stamp = len(log.text) - log.stamps[tail.stamp]
    return True
