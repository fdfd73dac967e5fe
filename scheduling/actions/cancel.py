from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts import Outcome, begin_stop
from scheduling.actions.lifecycle import State, lock, move, note, wake
from scheduling.models import Hold, Job, JobTemplate, Sweep
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden


def may_cancel(job: Job | Sweep | JobTemplate, actor: Actor) -> bool:
    """A member may cancel their own jobs and those of the team's tokens; a lead any of the team's."""
    theirs = job.owner_id in (None, actor.user_id)
    return actor.has_role(Role.MEMBER if theirs else Role.LEAD, job.tenant_id)


@transaction.atomic
def cancel_job(job: Job, *, actor: Actor, reason: str = "") -> Job:
    """Cancelling a job that is over, or already being cancelled, changes nothing."""
    actor.require(Role.MEMBER, job.tenant_id)
    if not may_cancel(job, actor):
        raise Forbidden(f"Only {job.submitted_by} or a lead can cancel this job.")
    return cancel_locked(lock(job.pk), actor, reason)


def cancel_locked(job: Job, actor: Actor, reason: str) -> Job:
    """The caller has locked the job, and has made sure of the actor's right."""
    attempt, now = job.attempts.live().first(), timezone.now()
    final = (Outcome.CANCELLED, Outcome.UNAUTHORIZED, *[Outcome.SUCCEEDED] * (job.kind != Job.Kind.SERVICE))
    if job.is_finished or (attempt and attempt.outcome in final):
        return job
    if attempt and attempt.is_launched and not job.cluster.is_managed and not job.tenant.removed_at:
        raise Conflict("cluster_not_managed", f"Fairway only observes {job.cluster}, so delete this job with kubectl.")
    old, new = {"state": job.state}, {"state": State.CANCELLED}
    record("job.cancel", job, actor=actor, tenant=job.tenant, old=old, new=new, note=reason)
    job.message = f"Cancelled by {actor.name}: {reason}" if reason else f"Cancelled by {actor.name}."
    if attempt is None:
        move(job, State.CANCELLED, now)
        note(job, "cancelled", job.message, now, actor)
    elif attempt.outcome:
        attempt.outcome, attempt.signalled_at = Outcome.CANCELLED, attempt.signalled_at or now
        attempt.save(update_fields=["outcome", "signalled_at"])
        job.save(update_fields=["message"])
        Hold.objects.filter(job=job).delete()
        note(job, "notice", job.message, now, actor)
    else:
        begin_stop(job, attempt, Outcome.CANCELLED, job.message, now, actor=actor)
    wake(job.cluster_id)
    return job
