"""Backs off an image that nodes fail to pull, so that its other jobs wait instead of holding GPUs in turn."""

from datetime import datetime, timedelta

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.models import Attempt, ImageBackoff, Job

FIRST_BACKOFF, MAX_BACKOFF = timedelta(minutes=1), timedelta(minutes=30)


def mark_pull_failed(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> None:
    """Records when the attempt's image first failed to pull."""
    changes.update(attempt, pull_failed_at=now)


def stop_for_failed_pull(changes: Changes, job: Job, attempt: Attempt, message: str, now: datetime) -> None:
    """Stops an attempt whose image cannot be pulled, and starts or doubles the image's back-off."""
    image, credentials = ImageBackoff.key_of(job)
    changes.write()  # another job's start may have a deletion of this back-off pending
    backoff, _ = ImageBackoff.objects.get_or_create(
        cluster_id=job.cluster_id, image=image, credentials=credentials, defaults={"until": now}
    )
    if backoff.until <= now:  # jobs that fail together count once
        backoff.until = now + min(FIRST_BACKOFF * 2 ** min(backoff.failures, 10), MAX_BACKOFF)
        backoff.failures += 1
        backoff.save()
    begin_stop(changes, job, attempt, Outcome.UNPULLABLE, f"Its image could not be pulled. {message}".strip(), now)
