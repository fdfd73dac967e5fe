from collections.abc import Iterable
from datetime import datetime

from scheduling.clusters.base import WorkerLog
from scheduling.models import Attempt


def keep_log_tails(attempt: Attempt, logs: Iterable[WorkerLog], now: datetime) -> None:
    """A worker that is missing, or has nothing to show any more, keeps the lines that were read before."""
    for log in logs:
        if log.text:
            attempt.log_tails.update_or_create(
                worker=log.pod if log.rank is None or attempt.job.is_adopted else str(log.rank),
                defaults={"text": log.text.replace("\0", ""), "failed": log.failed},  # PostgreSQL stores no NUL
            )
    Attempt.objects.filter(pk=attempt.pk).update(logs_at=now)
