"""Handing a released cluster back, once nothing in it is waiting for Fairway's next step."""

from datetime import datetime

from django.db.models import Q

from scheduling.actions.holds import release_place
from scheduling.actions.lifecycle import lock
from scheduling.clusters.base import Backend, Observation
from scheduling.control.lease import Lease
from scheduling.control.submissions import withdraw
from scheduling.models import AppliedQuota, Attempt, Hold, Job
from tenants.actions.audit import record
from tenants.actor import SCHEDULER
from tenants.models import Cluster


def hand_back(cluster: Cluster, backend: Backend, observation: Observation, now: datetime, lease: Lease) -> None:
    """A job that is starting needs its pods pinned, and one that is stopping needs its signal."""
    for attempt in Attempt.objects.live().filter(Q(running_at=None) | ~Q(outcome=""), pool__cluster=cluster):
        run = observation.runs.get(attempt.key)
        if attempt.outcome or not (attempt.bound_at or (run and run.occupied.issuperset(attempt.nodes))):
            return
    lease.renew()
    backend.hand_back()
    adopted = cluster.jobs.filter(origin=Job.Origin.KUBECTL, state=Job.State.WAITING)
    for job_id in adopted.values_list("pk", flat=True):
        withdraw(job_id, "The cluster was released, so the job now waits in Kueue alone.", now, lease)
    with lease.writing():
        for job_id in Hold.objects.filter(pool__cluster=cluster).values_list("job", flat=True):
            release_place(lock(job_id), now)
        AppliedQuota.objects.filter(pool__cluster=cluster).delete()
        record("cluster.hand_back", cluster, actor=SCHEDULER, note="Jobs there no longer wait for Fairway.")
        lease.renew(handed_back_at=now, tenancy_digest="")
