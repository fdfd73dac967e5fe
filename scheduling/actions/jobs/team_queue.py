"""What a lead does to the team's jobs: reordering those that wait, and cancelling several or all of them."""

from typing import Any

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import lock_job, lock_jobs, record_event, request_cycle
from scheduling.actions.jobs.cancel import cancel_jobs, cancel_locked, lock_and_cancel
from scheduling.actions.jobs.revisions import record_revision
from scheduling.actions.jobs.rules import apply_rules, check_feasible
from scheduling.models import Hold, Job
from scheduling.models.job import JobQuerySet
from scheduling.specs.job_changes import CancelAllSpec, CancellationSpec, ReorderSpec
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.models import Tenant
from tenants.specs.base import validated


def draft_reorder(job: Job, values: Any, *, actor: Actor) -> None:
    """Validates a change of tier or queue position, and makes it on `job` without saving.

    The job's times are never changed, so its recorded waits stay true.
    """
    actor.require(Role.LEAD, job.tenant_id)
    fields = validated(ReorderSpec(data=values))
    actor.require_tier(fields.get("tier", job.tier))
    if job.state != Job.State.WAITING:
        raise Conflict("not_waiting", f"Only a waiting job can be reordered, and this one is {job.state}.")
    if job.throttled:
        raise Conflict("not_waiting", "Its sweep's cap keeps this job out of the queue so far.")
    if Hold.objects.filter(job=job).exists():
        raise Conflict("not_waiting", "A place is already held for this job, and it is about to start.")
    if fields.get("tier", job.tier) != job.tier:
        if job.origin != Job.Origin.PORTAL:
            raise Invalid({"tier": "This job was made with kubectl, so its tier is set on its pods."})
        if job.submitted_priority is None:
            job.submitted_priority = job.tier.priority
        job.tier = fields["tier"]
        try:
            apply_rules(job)
        except Invalid as error:
            raise Invalid({"tier": error.detail}) from None
        check_feasible(job, timezone.now())
    if fields.get("front"):
        others = job.tenant.jobs.unfinished().exclude(pk=job.pk).aggregate(first=Max("precedence", default=0))
        job.precedence = max(job.precedence, others["first"] + 1)
    elif "front" in fields:
        job.precedence = 0


@transaction.atomic
def reorder_job(job: Job, values: Any, *, actor: Actor) -> Job:
    """Changes a waiting job's tier, or moves it to the front of its team's queue or back."""
    job, now = lock_job(job.pk), timezone.now()
    tier, precedence = job.tier, job.precedence
    draft_reorder(job, values, actor=actor)
    changes = []
    if job.tier != tier:
        record_revision(job, now)
        changes.append(f"from tier {tier} to {job.tier}")
    if job.precedence != precedence:
        changes.append("to the front of the team's queue" if job.precedence else "back to its own place in the queue")
    if changes:
        job.save(update_fields=["tier", "submitted_priority", "precedence", "time_limit_s"])
        old, new = (
            {"tier": tier.name, "front": bool(precedence)},
            {"tier": job.tier.name, "front": bool(job.precedence)},
        )
        record("job.reorder", job, actor=actor, tenant=job.tenant, old=old, new=new)
        record_event(job, "reorder", f"Moved by {actor.name} {' and '.join(changes)}.", now, actor)
        request_cycle(job.cluster_id)
    return job


@transaction.atomic
def cancel_team_jobs(team: Tenant, values: Any, *, actor: Actor) -> list[Job]:
    """Cancels the chosen jobs of a team, all or nothing. Returns those that had not already finished."""
    actor.require(Role.LEAD, team.pk)
    fields = validated(CancellationSpec(data=values))
    known = set(Job.objects.filter(tenant=team, pk__in=fields["jobs"]).values_list("pk", flat=True))
    if unknown := [pk for pk in fields["jobs"] if pk not in known]:
        raise Invalid({"jobs": f"{team} has no job {unknown[0]}."})
    jobs = [job for job in lock_jobs(known).values() if not job.is_finished]
    _require_note(fields["note"], {job.owner_id for job in jobs}, actor)
    lock_and_cancel([job.pk for job in jobs if job.state == Job.State.WAITING], actor, fields["note"])
    for job in jobs:
        if job.state != Job.State.WAITING:  # one by one, so that one in an observed cluster refuses the whole
            cancel_locked(job, actor, fields["note"])
    return list(lock_jobs([job.pk for job in jobs]).values())


def draft_cancel_all(team: Tenant, values: Any, *, actor: Actor) -> tuple[JobQuerySet, str]:
    """Returns the jobs that `cancel_all_team_jobs` would end and the note for their owners, or raises its refusal."""
    actor.require(Role.LEAD, team.pk)
    fields = validated(CancelAllSpec(data=values))
    jobs = Job.objects.unfinished().filter(tenant=team)
    if "submitted_by" in fields:
        jobs = jobs.filter(submitted_by=fields["submitted_by"])
    _require_note(fields["note"], set(jobs.order_by().values_list("owner", flat=True).distinct()), actor)
    return jobs, fields["note"]


def cancel_all_team_jobs(team: Tenant, values: Any, *, actor: Actor) -> dict[str, int]:
    """Cancels all the team's unfinished jobs, or one submitter's, throttled ones included.

    Returns how many were cancelled, and how many were left running in an observed cluster.
    """
    jobs, reason = draft_cancel_all(team, values, actor=actor)
    newest = jobs.aggregate(newest=Max("pk", default=0))["newest"]
    found = cancel_jobs(jobs.filter(pk__lte=newest), actor, reason)
    left = jobs.filter(pk__lte=newest, state__in=(Job.State.STARTING, Job.State.RUNNING)).count()
    return {"cancelled": found - left, "left_running": left}


def _require_note(note: str, owners: set[int | None], actor: Actor) -> None:
    """Refuses to cancel other people's jobs without a note for them."""
    if not note and owners - {None, actor.user_id}:
        raise Invalid({"note": "Say why, for the people whose jobs these are."})
