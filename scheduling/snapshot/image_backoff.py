"""Finds the waiting jobs that are held back because their image cannot be pulled."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from scheduling.models import ImageBackoff, Job
from tenants.models import Cluster

RECHECK_AFTER = timedelta(seconds=30)
LAPSES_AFTER = timedelta(minutes=10)  # past its pause; the job that was to try again may be waiting for GPUs


def find_backed_off_jobs(cluster: Cluster, unfinished: Iterable[Job], now: datetime) -> dict[int, datetime]:
    """Returns until when each such job is held. After the back-off one job of each team retries, and the rest wait."""
    backoffs = {
        (backoff.image, backoff.credentials): backoff.until
        for backoff in cluster.image_backoffs.filter(until__gt=now - LAPSES_AFTER)
    }
    held, trying = {}, set()
    for job in sorted(unfinished, key=lambda job: (job.state != Job.State.STARTING, job.pk)) if backoffs else ():
        key = ImageBackoff.key_of(job)
        if key not in backoffs or job.state not in (Job.State.STARTING, Job.State.WAITING):
            continue
        if job.state == Job.State.WAITING and (backoffs[key] > now or (key, job.tenant_id) in trying):
            held[job.pk] = backoffs[key] if backoffs[key] > now else now + RECHECK_AFTER
        trying.add((key, job.tenant_id))
    return held
