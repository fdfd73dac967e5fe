"""Ends the jobs whose leases have lapsed, or that have waited for their whole queue timeout."""

from datetime import datetime, timedelta

from django.db.models import DurationField, ExpressionWrapper, IntegerField, Q
from django.db.models.functions import Cast, Coalesce

from scheduling.actions.deadlines import abandon, give_up_waiting, spare_lease
from scheduling.actions.lifecycle import State, lock_all
from scheduling.answers.queue import explain_waiting
from scheduling.control.lease import Lease
from scheduling.models import Job
from scheduling.models.job import TIMED
from tenants.models import Cluster

MOST_A_CYCLE = 200
OUTAGE = timedelta(minutes=1)  # with no cycle for longer, the API may have been down too
SECOND = timedelta(seconds=1)
# The fields that say when a job is due. The name was released, so it stays.
TIMERS = ("state", "lease_until", "queue_timeout_s", "submitted_at", "released_at", "requeued_at", "throttled")


def enforce_deadlines(cluster: Cluster, now: datetime, lease: Lease, trouble: str = "") -> None:
    """One query, unless a job is due. `trouble` is why the cluster starts nothing at present, if that is so."""
    states = (State.WAITING, State.STARTING, State.RUNNING) if cluster.is_managed else (State.WAITING,)
    # A job whose place is held is about to start, and others are being stopped for it.
    timeout = ExpressionWrapper(Cast("queue_timeout_s", IntegerField()) * SECOND, DurationField())
    timed = Job.objects.filter(TIMED).alias(timeout_at=Coalesce("requeued_at", "released_at", "submitted_at") + timeout)
    timed_out = Q(state=State.WAITING, queue_timeout_s__gt=0, throttled=False, hold=None, timeout_at__lte=now)
    late = timed.filter(Q(lease_until__lte=now) | timed_out, cluster=cluster, state__in=states)
    if not (due := sorted(late.order_by().values_list("pk", flat=True))[:MOST_A_CYCLE]):
        return
    overdue = Job.objects.filter(pk__in=due).exclude(lease_until__lte=now).select_related("tenant", "cluster", "tier")
    waits = {} if trouble else explain_waiting(list(overdue), estimate=False)
    was_down = lease.status.cycled_at is not None and now - lease.status.cycled_at > OUTAGE
    with lease.writing():
        for job in lock_all(due).values():
            if job.state not in states:
                continue
            if _lapsed(job, now):
                (spare_lease if was_down and not job.lease_spared else abandon)(job, now)
            elif _timed_out(job, now):
                give_up_waiting(job, waits[job.pk].text if job.pk in waits else trouble, now)


def _lapsed(job: Job, now: datetime) -> bool:
    return job.lease_until is not None and job.lease_until <= now


def _timed_out(job: Job, now: datetime) -> bool:
    return job.queue_deadline is not None and job.queue_deadline <= now
