"""Renews job leases, and ends a job whose lease has expired or whose queue timeout has passed."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import DurationField, Expression, ExpressionWrapper, IntegerField, Value
from django.db.models.functions import Cast
from django.utils import timezone

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import (
    State,
    end_waiting_job,
    lock_job,
    lock_job_ids,
    record_events,
)
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.actions.jobs.cancel import require_owner_or_lead
from scheduling.models import Job
from scheduling.models.job import JobQuerySet
from tenants.actor import Actor
from tenants.errors import Conflict
from tenants.formats.units import rough_duration


@transaction.atomic
def renew_lease(job: Job, *, actor: Actor) -> Job:
    """Starts the job's lease afresh, unless the job is over or is being stopped for an expired lease.

    A renewal is a heartbeat, so it leaves no audit entry.
    """
    require_owner_or_lead(job, actor, "renew this job's lease")
    job = lock_job(job.pk)
    if job.lease_s is None:
        raise Conflict("no_lease", "This job was submitted without a lease, so it needs no renewing.")
    if not (job.is_finished or job.attempts.filter(outcome=Outcome.ABANDONED).exists()):
        job.renew_lease(timezone.now())
        job.save(update_fields=["lease_until", "lease_spared"])
    return job


def extend_leases_after_outage(jobs: JobQuerySet, now: datetime) -> None:
    """Gives these jobs' leases one more term, since their holders may have found the portal down.

    A lease gets this only once between two renewals.
    """
    job_ids = lock_job_ids(jobs.filter(lease_spared=False))
    spared = Job.objects.filter(pk__in=job_ids)
    spared.update(lease_until=Value(now) + seconds_as_duration("lease_s"), lease_spared=True)
    record_events(job_ids, "lease", "The scheduler was not running for a while, so its lease gets one more term.", now)


def seconds_as_duration(seconds_field: str) -> Expression:
    """Returns an SQL expression for a column of seconds as a duration."""
    return ExpressionWrapper(Cast(seconds_field, IntegerField()) * timedelta(seconds=1), DurationField())


def cancel_for_expired_lease(job: Job, now: datetime) -> None:
    """Cancels a locked job that is not already stopping, because its lease was not renewed."""
    message = f"Its lease of {rough_duration(job.lease_s or 0)} was not renewed."
    if attempt := job.attempts.live().first():
        with Changes() as changes:
            changes.update(job, message=message)
            begin_stop(changes, job, attempt, Outcome.ABANDONED, message, now)
    else:
        end_waiting_job(job, State.CANCELLED, message, now)


def fail_for_queue_timeout(job: Job, cause: str, now: datetime) -> None:
    """Fails a locked, waiting job that did not start in time. `cause` is its pending reason."""
    waited = rough_duration(job.queue_timeout_s or 0)
    message = f"It did not start{' again' * bool(job.requeued_at)} within its queue timeout of {waited}. {cause}"
    end_waiting_job(job, State.FAILED, message, now)
