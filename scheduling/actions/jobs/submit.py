"""Submits a job: drafts it, checks it, and saves it under its team's lock."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.actions.jobs.conflicts import cancel_replaced_jobs, check_object_names
from scheduling.actions.jobs.drafts import Drafter
from scheduling.actions.jobs.idempotency import IdempotencyKey
from scheduling.actions.jobs.preflight import check_in_cluster
from scheduling.models import Job, JobEvent
from scheduling.snapshot.preflight import has_custom_pod
from tenants.actions.audit import record_each
from tenants.actor import Actor
from tenants.errors import Conflict, Refusal
from tenants.models import Tenant


def submit_job(values: Any, *, actor: Actor, idempotency_key: str = "") -> tuple[Job, bool]:
    """Returns the job, and whether it is new. A repeat under one key returns the job that the first request made."""
    key = IdempotencyKey.for_request(idempotency_key, values)
    try:
        drafter = Drafter(actor)
        job = drafter.draft_for_submission(values)
        job.idempotency_key, job.fingerprint = key.value, key.fingerprint
        drafter.check(job)
        if has_custom_pod(job):  # any other job is left to the control cycle's preflight, and so is accepted sooner
            check_in_cluster(job)
        with transaction.atomic():
            lock_team(job.tenant)
            if first := key.find_first(Job, actor, job.tenant):
                return first, False
            save_jobs([job], actor)
    except Refusal:
        # The rules may have changed since the first request. If that was a bulk, one job is no answer to it.
        if (first := key.find_first(Job, actor)) and "jobs" not in values:
            return first, False
        raise
    return job, True


def lock_team(team: Tenant) -> None:
    """Locks a team, so that each of its submissions sees the keys and concurrency groups of those before it."""
    if not Tenant.objects.select_for_update(no_key=True).not_removed().filter(pk=team.pk).exists():
        team.require_not_removed()


def save_jobs(jobs: Sequence[Job], actor: Actor) -> None:
    """Saves checked drafts of one locked team, and cancels the jobs that they replace."""
    team, now = jobs[0].tenant, timezone.now()
    check_object_names(jobs, actor)
    for job in jobs:
        job.submitted_at = now
        job.renew_lease(now)
    Job.objects.bulk_create(jobs)
    JobEvent.objects.bulk_create(map(build_submit_event, jobs))
    entries = ({"target": str(job), "new": _audit_values(job)} for job in jobs)
    record_each("job.submit", entries, actor=actor, tenant=team)
    cancel_replaced_jobs(jobs, actor)
    check_queue_limit(team)  # last, since a job that was replaced has made room
    for cluster_id in {job.cluster_id for job in jobs}:
        request_cycle(cluster_id)


def check_queue_limit(team: Tenant, adding: int = 0) -> None:
    """Refuses a submission if the team's waiting jobs, with `adding` more, pass the limit."""
    most = settings.FAIRWAY_MAX_WAITING_JOBS
    if Job.objects.filter(tenant=team.pk, state=Job.State.WAITING).count() + adding > most:
        raise Conflict("queue_full", f"{team} would pass the limit of {most:,} waiting jobs.")


def build_submit_event(job: Job) -> JobEvent:
    """Returns the unsaved first entry of a new job's timeline."""
    sender = job.submitted_by
    return JobEvent(job_id=job.pk, at=job.submitted_at, actor=sender, action="submit", text=f"Submitted by {sender}.")


def _audit_values(job: Job) -> dict[str, Any]:
    roles = {"roles": [f"{name}: {workers} x {gpus}" for name, workers, gpus in job.role_sizes]} if job.roles else {}
    elastic = {"min_workers": job.min_workers} if job.min_workers else {}
    return {"pools": job.pools, "tier": job.tier.name, "workers": job.workers, "gpus": job.gpus, **elastic, **roles}
