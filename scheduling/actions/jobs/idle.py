"""Warns and then stops a job that leaves its GPUs idle, and lets an admin exempt a job from that."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import lock_job, record_event, request_cycle
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.models import GpuUse, Job
from scheduling.specs.job_changes import ExemptionSpec
from tenants.actions.audit import record
from tenants.actor import SCHEDULER, Actor
from tenants.errors import Conflict
from tenants.formats.units import rough_duration
from tenants.specs.base import validated


@transaction.atomic
def enforce_idle_timeout(job_id: int, now: datetime) -> None:
    """Warns a job, withdraws its warning or stops it, according to its latest GPU sample."""
    job = lock_job(job_id)
    running = GpuUse.objects.select_for_update(of=["self"]).filter(attempt__ended_at=None, attempt__outcome="")
    use = running.filter(attempt__job=job).select_related("attempt").first()
    if use is None:
        return
    use.attempt.job, idle_for = job, rough_duration(use.idle_s)
    if use.warned_after_s is None and use.needs_idle_warning:
        _set_warning(use, use.idle_s)
        assert use.stop_at is not None
        left = rough_duration((use.stop_at - now).total_seconds())
        record_event(
            job, "idle", f"Its GPUs have been idle for {idle_for}. Unless it uses them, it is stopped in {left}.", now
        )
    elif use.warned_after_s is not None and (not use.idle_s or (use.is_idle and not use.needs_idle_warning)):
        _set_warning(use, None)
        cause = "Its idle timeout has changed" if use.idle_s else "It is no longer known to be idle"
        record_event(job, "active", f"{cause}, so the warning is withdrawn.", now)
    elif use.stop_at and use.stop_at <= use.sampled_at:
        message = f"Its GPUs were idle for {idle_for}."
        record("job.stop_idle", job, actor=SCHEDULER, tenant=job.tenant, note=message)
        with Changes() as changes:
            begin_stop(changes, job, use.attempt, Outcome.IDLE, message, now)
        request_cycle(job.cluster_id)


def _set_warning(use: GpuUse, after_s: float | None) -> None:
    use.warned_after_s = after_s
    use.save(update_fields=["warned_after_s"])


@transaction.atomic
def exempt_job(job: Job, values: Any, *, actor: Actor) -> Job:
    """Exempts a job, so that its idleness neither stops it nor keeps its team from borrowing."""
    actor.require_admin()
    reason, job = validated(ExemptionSpec(data=values))["reason"], lock_job(job.pk)
    if job.is_finished or job.attempts.live().filter(outcome=Outcome.IDLE).exists():
        raise Conflict("job_is_over", f"It is too late: {job.name} is {job.state}.")
    _set_exemption(job, reason, f"{actor.name} exempted it from idle timeouts: {reason}", actor)
    return job


@transaction.atomic
def end_exemption(job: Job, *, actor: Actor) -> Job:
    """Ends a job's exemption. If it is idle, it gets a new warning with the full time to react."""
    actor.require_admin()
    job = lock_job(job.pk)
    _set_exemption(job, "", f"{actor.name} ended its exemption from idle timeouts.", actor)
    return job


def _set_exemption(job: Job, reason: str, text: str, actor: Actor) -> None:
    if reason == job.idle_exemption:
        return
    old, new = {"idle_exemption": job.idle_exemption}, {"idle_exemption": reason}
    record("job.exempt" if reason else "job.end_exemption", job, actor=actor, tenant=job.tenant, old=old, new=new)
    job.idle_exemption = reason
    job.save(update_fields=["idle_exemption"])
    GpuUse.objects.filter(attempt__job=job).update(warned_after_s=None)
    record_event(job, "exemption", text, timezone.now(), actor)
