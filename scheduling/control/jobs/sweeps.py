"""Lets the next jobs of each sweep into the queue as earlier ones end."""

from datetime import datetime

from django.db.models import Count, F, Q

from scheduling.actions.jobs.sweeps import lock_sweep, release_throttled_jobs
from scheduling.control.lease import Lease
from scheduling.models import Job
from tenants.models import Cluster


def advance_sweeps(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Queues more jobs of each sweep that is below its cap. It takes one query, unless there is such a sweep."""
    # Some of a sweep's jobs may have been transferred to other clusters.
    jobs = Job.objects.unfinished().filter(sweep__in=cluster.jobs.throttled().values("sweep"))
    sweeps = jobs.order_by("sweep_id").values("sweep", "sweep__max_running")
    counted = sweeps.annotate(behind=Count("pk", Q(throttled=True)), through=Count("pk", Q(throttled=False)))
    for row in counted.filter(behind__gt=0, through__lt=F("sweep__max_running")):
        with lease.writing():
            release_throttled_jobs(lock_sweep(row["sweep"]), now)
