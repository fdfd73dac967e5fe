"""Ends the jobs that nobody is waiting for: those past their lease or queue timeout, and those of removed teams.

A job's lease (`Job.lease_until`) is renewed by its submitter. The `lease` argument here is the control cycle's.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from django.db.models.functions import Coalesce

from scheduling.actions.attempts.batches import BATCH_SIZE, run_in_short_transactions
from scheduling.actions.attempts.lifecycle import State, lock_jobs
from scheduling.actions.jobs.cancel import lock_and_cancel
from scheduling.actions.jobs.deadlines import (
    cancel_for_expired_lease,
    extend_leases_after_outage,
    fail_for_queue_timeout,
    seconds_as_duration,
)
from scheduling.control.lease import Lease
from scheduling.models import Attempt, Job
from scheduling.models.job import HAS_DEADLINE
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.snapshot.rows import get_tenants
from tenants.actor import SCHEDULER
from tenants.models import Cluster

MAX_PER_CYCLE = 200
OUTAGE = timedelta(minutes=1)  # with no cycle for longer, the API may have been down too
REMOVAL_TAKES = timedelta(minutes=1)  # until then, the request that removed the team is still cancelling its jobs


def enforce_deadlines(cluster: Cluster, now: datetime, lease: Lease, halted_by: str = "") -> None:
    """Ends the jobs that are past a deadline. It takes one query, unless a job is due.

    `halted_by` says why the cluster starts nothing at present, if that is so.
    """
    if lease.status.cycled_at and now - lease.status.cycled_at > OUTAGE:
        _extend_after_outage(cluster, now, lease)
    states = (State.WAITING, State.STARTING, State.RUNNING) if cluster.is_managed else (State.WAITING,)
    timeout = seconds_as_duration("queue_timeout_s")
    timed = Job.objects.filter(HAS_DEADLINE).alias(
        timeout_at=Coalesce("requeued_at", "released_at", "submitted_at") + timeout
    )
    # A job whose place is held is about to start, and others are being preempted for it.
    timed_out = Q(state=State.WAITING, queue_timeout_s__gt=0, throttled=False, hold=None, timeout_at__lte=now)
    late = timed.filter(Q(lease_until__lte=now) | timed_out, cluster=cluster, state__in=states)
    if not (due := sorted(late.order_by().values_list("pk", flat=True))[:MAX_PER_CYCLE]):
        return
    overdue = Job.objects.filter(pk__in=due).exclude(lease_until__lte=now).select_related("tenant", "cluster", "tier")
    waits = {} if halted_by else explain_waiting(list(overdue), estimate_cpu_s=0)
    with lease.writing():
        for job in lock_jobs(due).values():
            if job.state not in states:
                continue
            if _lapsed(job, now):
                cancel_for_expired_lease(job, now)
            elif _timed_out(job, now):
                fail_for_queue_timeout(job, waits[job.pk].text if job.pk in waits else halted_by, now)


def _extend_after_outage(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Extends every job's lease that ran out during an outage, or will before its submitter can renew it.

    It does all of them now, however many, since the next cycle cannot tell that there was an outage.
    """
    jobs = cluster.jobs.unfinished().filter(HAS_DEADLINE, lease_until__lte=now + OUTAGE, lease_spared=False)
    jobs = jobs.exclude(attempts__outcome=Attempt.Outcome.ABANDONED)

    def extend(job_ids: Sequence[int]) -> None:
        lease.renew()
        extend_leases_after_outage(jobs.filter(pk__in=job_ids), now)

    run_in_short_transactions(list(jobs.order_by("-pk").values_list("pk", flat=True)), extend)


def _lapsed(job: Job, now: datetime) -> bool:
    return job.lease_until is not None and job.lease_until <= now


def _timed_out(job: Job, now: datetime) -> bool:
    return job.queue_deadline is not None and job.queue_deadline <= now


def end_jobs_of_removed_teams(cluster: Cluster, now: datetime, lease: Lease) -> None:
    teams = [pk for pk, team in get_tenants().items() if team.removed_at and now - team.removed_at > REMOVAL_TAKES]
    # A stopping job is skipped, and cancelled by a later cycle if it is requeued.
    left = cluster.jobs.unfinished().exclude(state=Job.State.STOPPING).filter(tenant__in=teams).order_by()
    if job_ids := list(left.values_list("pk", flat=True)[:BATCH_SIZE]):
        with lease.writing():
            lock_and_cancel(job_ids, SCHEDULER, "its team has been removed.")
