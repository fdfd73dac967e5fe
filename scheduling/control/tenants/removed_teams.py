"""Ends the jobs that a team's removal has left waiting or running, as when the portal was stopped half way."""

from datetime import datetime, timedelta

from scheduling.actions.attempts.batches import BATCH_SIZE
from scheduling.actions.jobs.cancel import lock_and_cancel
from scheduling.control.lease import Lease
from scheduling.models import Job
from scheduling.snapshot.rows import get_tenants
from tenants.actor import SCHEDULER
from tenants.models import Cluster

REMOVAL_TAKES = timedelta(minutes=1)  # until then, the request that removed the team is left to it


def end_jobs_of_removed_teams(cluster: Cluster, now: datetime, lease: Lease) -> None:
    teams = [pk for pk, team in get_tenants().items() if team.removed_at and now - team.removed_at > REMOVAL_TAKES]
    # A job that is stopping and comes back to wait is found then.
    left = cluster.jobs.unfinished().exclude(state=Job.State.STOPPING).filter(tenant__in=teams).order_by()
    if job_ids := list(left.values_list("pk", flat=True)[:BATCH_SIZE]):
        with lease.writing():
            lock_and_cancel(job_ids, SCHEDULER, "its team has been removed.")
