"""Warns a job that its time limit is near, and extends the limit."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import build_event, lock_job, record_event
from scheduling.actions.jobs.cancel import require_owner_or_lead
from scheduling.engine.queue.admission import Admission
from scheduling.models import Attempt, Hold, Job
from scheduling.snapshot.load import load_snapshot
from scheduling.specs.job_changes import ExtensionSpec
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.errors import Conflict, Invalid
from tenants.formats.units import format_duration, rough_duration
from tenants.specs.base import validated


def warn_of_time_limit(changes: Changes, job: Job, attempt: Attempt, now: datetime) -> None:
    """Tells a locked job's owner, on its timeline, how long the attempt has left."""
    left_s = ((attempt.time_limit_at or now) - now).total_seconds()
    changes.update(attempt, warned_at=now)
    changes.insert(build_event(job, "time_warning", f"It reaches its time limit in {rough_duration(left_s)}.", now))


def explain_no_extension(job: Job) -> str:
    """Returns why the job's time limit cannot be extended, or "" if it can."""
    if job.is_finished or job.state == Job.State.STOPPING:
        return "It is over." if job.is_finished else "It is already stopping."
    if job.origin != Job.Origin.PORTAL:
        return "It was made with kubectl, so its time limit is the cluster's."
    if job.time_limit_s is None:
        return "It has no time limit."
    if job.tier.max_run_s and job.time_limit_s >= job.tier.max_run_s:
        return f"It has the most that tier {job.tier} allows, {format_duration(job.tier.max_run_s)}."
    return ""


@transaction.atomic
def extend_job(job: Job, values: Any, *, actor: Actor) -> Job:
    """Raises a job's time limit. Asking for the limit that it already has changes nothing."""
    require_owner_or_lead(job, actor, "give this job more time")
    limit_s = validated(ExtensionSpec(data=values))["time_limit"]
    job, now = lock_job(job.pk), timezone.now()
    actor.require_tier(job.tier)
    if limit_s == job.time_limit_s:
        return job
    if cause := explain_no_extension(job):
        raise Conflict("cannot_extend", cause)
    old, new = format_duration(job.time_limit_s or 0), format_duration(limit_s)
    if limit_s < (job.time_limit_s or 0):
        raise Invalid({"time_limit": f"Give the new limit as a whole: it is {old} now."})
    if job.tier.max_run_s and limit_s > job.tier.max_run_s:
        raise Invalid({"time_limit": f"Tier {job.tier} allows {format_duration(job.tier.max_run_s)} at most."})
    is_placed = job.state != Job.State.WAITING or Hold.objects.filter(job=job).exists()
    if is_placed and not actor.is_admin and _would_delay_reservation(job, limit_s, now):
        text = "Its nodes are reserved for a waiting gang, which more time would delay. Only an admin can allow that."
        raise Conflict("nodes_reserved", text)
    job.time_limit_s = limit_s
    job.save(update_fields=["time_limit_s"])
    job.attempts.live().update(warned_at=None)
    record("job.extend", job, actor=actor, tenant=job.tenant, old={"time_limit": old}, new={"time_limit": new})
    record_event(job, "extend", f"{actor.name} raised its time limit from {old} to {new}.", now, actor)
    return job


def _would_delay_reservation(job: Job, limit_s: int, now: datetime) -> bool:
    """Returns whether the longer limit would keep the job on nodes past their reservation for a waiting gang.

    Without this check a job could backfill onto reserved nodes with a short limit, and then stay.
    """
    snapshot, moment = load_snapshot(job.cluster, now), now.timestamp()
    run = snapshot.runs.get(job.pk)
    if (place := run or snapshot.holds.get(job.pk)) is None:
        return False
    with snapshot.trial():
        if run is None:  # without its own hold, which would hide when the gang can start
            snapshot.remove_hold(snapshot.holds[job.pk])
        reservation = Admission(snapshot, place.pool, moment).blocking_node_reservation(place.job)
    # A job that backfills the reservation is preempted when that is ready, whatever its limit.
    if reservation is None or (run and run.backfill_for == reservation.job.id):
        return False
    started_at = run.started_at if run else moment
    rest = replace(place.job, time_limit=started_at + limit_s + job.tier.grace_s - moment)
    is_there = any(host.name in place.nodes for host in reservation.hosts)
    return is_there and not reservation.can_finish_before(rest, moment, snapshot.tuning)
