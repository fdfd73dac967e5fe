"""Lists the jobs that have waited inside their team's guarantee for longer than a grace period."""

from dataclasses import dataclass
from datetime import UTC, datetime

from scheduling.models import ClusterStatus, Job
from tenants.actor import Actor
from tenants.models import Cluster


@dataclass(frozen=True)
class OverdueJob:
    """A job that its team's guarantee in a pool has covered since a time, and that should have started by now."""

    job: Job
    pool: str
    since: datetime


def list_overdue_jobs(actor: Actor, now: datetime) -> list[OverdueJob]:
    """Returns the overdue jobs that the actor may see, the longest waiting first."""
    recorded = ClusterStatus.objects.filter(cluster__mode=Cluster.Mode.MANAGE).values_list("guarantee_waits", flat=True)
    due = [wait for waits in recorded for wait in waits if now.timestamp() - wait["since"] > wait["grace_s"]]
    waiting = Job.objects.visible_to(actor).queued().select_related("tenant", "cluster")
    jobs, found = waiting.in_bulk([wait["job"] for wait in due]), []
    for wait in sorted(due, key=lambda wait: wait["since"]):
        job, since = jobs.get(wait["job"]), datetime.fromtimestamp(wait["since"], UTC)
        if job and (job.requeued_at or since) <= since:  # or else it has run since the record was made
            found.append(OverdueJob(job, wait["pool"], since))
    return found
