"""Leases and queue timeouts, which end a job that nobody is waiting for any more."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts import Outcome, begin_stop
from scheduling.actions.cancel import may_cancel
from scheduling.actions.lifecycle import State, lock, move, note
from scheduling.models import Job
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden
from tenants.units import rough_duration


@transaction.atomic
def renew_lease(job: Job, *, actor: Actor) -> Job:
    """A heartbeat, so it leaves no audit entry. Once the job is over or has notice for a lapse, it changes nothing."""
    actor.require(Role.MEMBER, job.tenant_id)
    if not may_cancel(job, actor):
        raise Forbidden(f"Only {job.submitted_by} or a lead can renew this job's lease.")
    job = lock(job.pk)
    if job.lease_s is None:
        raise Conflict("no_lease", "This job was submitted without a lease, so it needs no renewing.")
    if not (job.is_finished or job.attempts.filter(outcome=Outcome.ABANDONED).exists()):
        job.renew_lease(timezone.now())
        job.save(update_fields=["lease_until", "lease_spared"])
    return job


def spare_lease(job: Job, now: datetime) -> None:
    """For a locked job whose holder may have found no portal to renew with. Only once for each renewal."""
    job.renew_lease(now)
    job.lease_spared = True
    job.save(update_fields=["lease_until", "lease_spared"])
    note(job, "lease", "Its lease ran out while the scheduler was not running, so it gets one more term.", now)


def abandon(job: Job, now: datetime) -> None:
    """For a locked job that is not stopping already."""
    job.message = f"Its lease of {rough_duration(job.lease_s or 0)} was not renewed."
    if attempt := job.attempts.live().first():
        begin_stop(job, attempt, Outcome.ABANDONED, job.message, now)
    else:
        move(job, State.CANCELLED, now)
        note(job, "cancelled", job.message, now)


def give_up_waiting(job: Job, cause: str, now: datetime) -> None:
    """For a locked job that waits."""
    waited = rough_duration(job.queue_timeout_s or 0)
    job.message = f"It did not start{' again' * bool(job.requeued_at)} within its queue timeout of {waited}. {cause}"
    move(job, State.FAILED, now)
    note(job, "failed", job.message, now)
