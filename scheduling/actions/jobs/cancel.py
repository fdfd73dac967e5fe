"""Cancels one job, or any number of them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.batches import run_in_short_transactions
from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import (
    State,
    build_event,
    end_waiting_job,
    erase_secrets,
    lock_job,
    lock_job_ids,
    lock_jobs,
    record_events,
    request_cycle,
)
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.models import Hold, Job, JobTemplate, Sweep
from scheduling.models.job import JobQuerySet
from tenants.actions.audit import record, record_each
from tenants.actor import SCHEDULER, Actor, Role
from tenants.errors import Conflict, Forbidden


def may_cancel(job: Job | Sweep | JobTemplate, actor: Actor) -> bool:
    """Returns whether the actor may cancel or change this job, sweep or template.

    A member may for their own and for those of the team's tokens, and a lead for any of the team's.
    """
    is_own = job.owner_id in (None, actor.user_id)
    return actor.has_role(Role.MEMBER if is_own else Role.LEAD, job.tenant_id)


def require_owner_or_lead(job: Job | Sweep, actor: Actor, action: str) -> None:
    """Refuses an actor that may not cancel the job or sweep. `action` completes "Only NAME or a lead can"."""
    actor.require(Role.MEMBER, job.tenant_id)
    if not may_cancel(job, actor):
        raise Forbidden(f"Only {job.submitted_by} or a lead can {action}.")


@transaction.atomic
def cancel_job(job: Job, *, actor: Actor, reason: str = "") -> Job:
    """Cancels a job, and returns it. One that is over, or is already being cancelled, is left as it is."""
    require_owner_or_lead(job, actor, "cancel this job")
    return cancel_locked(lock_job(job.pk), actor, reason)


def cancel_jobs(jobs: JobQuerySet, actor: Actor, reason: str = "") -> int:
    """Cancels the unfinished ones among any number of jobs, and returns how many those were.

    The caller has checked the actor's rights, and is in no transaction, since this takes many short ones. Jobs that
    hold GPUs go last, so that none of the others starts in their place. A job that runs in an observed cluster is left
    running.
    """
    rows = list(jobs.unfinished().order_by("-pk").values_list("pk", "state", "throttled"))
    throttled = [pk for pk, _, is_throttled in rows if is_throttled]
    queued = [pk for pk, state, is_throttled in rows if state == State.WAITING and not is_throttled]
    started = [pk for pk, state, _ in rows if state != State.WAITING]
    for job_ids in (throttled, queued, started):
        run_in_short_transactions(job_ids, partial(lock_and_cancel, actor=actor, reason=reason))
    return len(rows)


def lock_and_cancel(job_ids: Sequence[int], actor: Actor, reason: str = "") -> None:
    """Locks and cancels a few jobs in the caller's transaction.

    A job that runs in an observed cluster is left running.
    """
    jobs = Job.objects.filter(pk__in=job_ids)
    lock_job_ids(jobs)
    states = dict(jobs.values_list("pk", "state"))
    _cancel_waiting([pk for pk, state in states.items() if state == State.WAITING], actor, reason)
    for job in lock_jobs([pk for pk, state in states.items() if state != State.WAITING]).values():
        with suppress(Conflict):
            cancel_locked(job, actor, reason)


def cancel_locked(job: Job, actor: Actor, reason: str) -> Job:
    """Cancels a locked job, and returns it. The caller has checked the actor's rights."""
    if job.state == State.WAITING:
        _cancel_waiting([job.pk], actor, reason)
        job.refresh_from_db(fields=["state", "finished_at", "message"])
    if job.is_finished:
        return job
    attempt, now = job.attempts.live().get(), timezone.now()
    final = (Outcome.CANCELLED, Outcome.UNAUTHORIZED, *[Outcome.SUCCEEDED] * (job.kind != Job.Kind.SERVICE))
    if attempt.outcome in final:
        return job
    if attempt.is_launched and not job.cluster.is_managed and not job.tenant.removed_at:
        raise Conflict("cluster_not_managed", f"Fairway only observes {job.cluster}, so delete this job with kubectl.")
    old, new = {"state": job.state}, {"state": State.CANCELLED}
    record("job.cancel", job, actor=actor, tenant=job.tenant, old=old, new=new, note=reason)
    with Changes() as changes:
        changes.update(job, message=_cancellation_message(actor, reason))
        if attempt.outcome:  # it is already stopping, and now will not be requeued
            changes.update(attempt, outcome=Outcome.CANCELLED, signalled_at=attempt.signalled_at or now)
            changes.delete(Hold, job_id=job.pk)
            changes.insert(build_event(job, "notice", job.message, now, actor))
        else:
            begin_stop(changes, job, attempt, Outcome.CANCELLED, job.message, now, actor=actor)
    request_cycle(job.cluster_id)
    return job


def refuse_waiting_job(job: Job, message: str, now: datetime) -> None:
    """Fails a locked job that was accepted but can no longer start, and audits that."""
    end_waiting_job(job, State.FAILED, message, now)
    record("job.refuse", job, actor=SCHEDULER, tenant=job.tenant, note=message)


def _cancel_waiting(job_ids: Sequence[int], actor: Actor, reason: str) -> None:
    """Cancels locked jobs that wait. They have no pods to stop, so a few statements serve for all of them."""
    if not job_ids:
        return
    jobs, message, now = Job.objects.filter(pk__in=job_ids), _cancellation_message(actor, reason), timezone.now()
    old, new = {"state": State.WAITING}, {"state": State.CANCELLED}
    rows = list(jobs.only("name", "tenant", "cluster").order_by("pk"))
    entries = ({"target": str(job), "tenant_id": job.tenant_id} for job in rows)
    record_each("job.cancel", entries, actor=actor, old=old, new=new, note=reason)
    jobs.update(state=State.CANCELLED, finished_at=now, message=message)
    erase_secrets(job_ids)
    Hold.objects.filter(job__in=job_ids).delete()
    record_events(job_ids, "cancelled", message, now, actor)
    for cluster_id in {job.cluster_id for job in rows}:
        request_cycle(cluster_id)


def _cancellation_message(actor: Actor, reason: str) -> str:
    return f"Cancelled by {actor.name}: {reason}" if reason else f"Cancelled by {actor.name}."
