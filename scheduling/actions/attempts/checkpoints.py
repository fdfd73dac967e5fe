"""Records the checkpoints that a running job reports, and that it has restored from one."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import build_event, lock_job, record_event, request_cycle
from scheduling.models import Attempt, Checkpoint, FailedSave, Job
from scheduling.specs.jobs import CheckpointReportSpec
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.specs.base import validated
from tenants.specs.pods import is_within

IncompleteCheckpoints = dict[tuple[int, str], Checkpoint]  # by attempt id and path


def actor_for_attempt(attempt: Attempt) -> Actor:
    """Returns the actor that stands for the running program. Only an attempt's own endpoints may act as it."""
    return Actor(f"attempt {attempt.number}", roles={attempt.tenant_id: Role.MEMBER})


@transaction.atomic
def report_checkpoint(attempt: Attempt, values: Any, *, actor: Actor) -> Checkpoint:
    """Validates and records a program's report that a checkpoint has begun or is complete."""
    actor.require(Role.MEMBER, attempt.tenant_id)
    report = validated(CheckpointReportSpec(data=values))
    job = _lock_live(attempt)
    folders = [job.checkpoint["path"]] if job.checkpoint else [volume["path"] for volume in job.volumes]
    if not any(is_within(report["path"], folder) for folder in folders):
        where = f"inside {' or '.join(folders)}" if folders else "on a volume, and this job has none"
        raise Invalid({"path": f"A checkpoint must be {where}."})
    # Backdated to when it happened, so that a checkpoint from before a notice does not count as the answer to it.
    now = timezone.now()
    at = max(now - timedelta(seconds=report["age_seconds"]), min(now, attempt.started_at))
    began_at, completed_at = (None, at) if report["complete"] else (at, None)
    request_cycle(job.cluster_id)
    with Changes() as changes:
        return record_checkpoint(
            changes, job, attempt, report["path"], report.get("step"), began_at, completed_at, actor
        )


@transaction.atomic
def report_restored(attempt: Attempt, *, actor: Actor) -> None:
    """Records that the program has loaded its checkpoint and is working again, and how long that took."""
    actor.require(Role.MEMBER, attempt.tenant_id)
    job, now = _lock_live(attempt), timezone.now()
    if attempt.resumed_from and not job.events.filter(action="restored", at__gte=attempt.started_at).exists():
        job.restore_s = (now - attempt.started_at).total_seconds()
        job.save(update_fields=["restore_s"])
        record_event(job, "restored", f"Restored from {attempt.resumed_from.path}.", now, actor)


def record_checkpoint(
    changes: Changes,
    job: Job,
    attempt: Attempt,
    path: str,
    step: int | None,
    began_at: datetime | None,
    completed_at: datetime | None,
    actor: Actor,
    incomplete: IncompleteCheckpoints | None = None,
) -> Checkpoint:
    """Records that a locked job has begun or completed a checkpoint. One that answers a notice ends the grace.

    A report continues the incomplete checkpoint of the same path, which it takes out of `incomplete`.
    """
    incomplete = load_incomplete_checkpoints([attempt.pk]) if incomplete is None else incomplete
    if not (checkpoint := incomplete.pop((attempt.pk, path), None)):
        changes.insert(checkpoint := Checkpoint(attempt=attempt, path=path))
    step = checkpoint.step if step is None else step
    changes.update(checkpoint, step=step, began_at=began_at or checkpoint.began_at, completed_at=completed_at)
    if completed_at is None:
        return checkpoint
    answers_notice = (
        attempt.notice_at is not None and attempt.signalled_at is None and completed_at >= attempt.notice_at
    )
    if since := (attempt.notice_at if answers_notice else checkpoint.began_at):
        changes.update(job, save_s=max(0, (completed_at - since).total_seconds()))
    if answers_notice:
        changes.update(attempt, signalled_at=completed_at)
        changes.delete(FailedSave, image=job.image, tenant_id=job.tenant_id)
        changes.insert(build_event(job, "checkpoint", f"Saved {path} on notice.", completed_at, actor))
    return checkpoint


def load_incomplete_checkpoints(attempt_ids: Collection[int]) -> IncompleteCheckpoints:
    """Returns the latest checkpoint of each attempt and path that has begun and is not complete."""
    # Sorted in Python: to order by id, PostgreSQL would scan all checkpoints backwards.
    found = Checkpoint.objects.filter(attempt__in=attempt_ids, completed_at=None).order_by()
    return {(each.attempt_id, each.path): each for each in sorted(found, key=lambda each: each.pk)}


def _lock_live(attempt: Attempt) -> Job:
    """Locks the attempt's job and reloads the attempt. Raises Conflict if it has ended."""
    job = lock_job(attempt.job_id)
    attempt.refresh_from_db()
    if attempt.ended_at:
        raise Conflict("attempt_over", f"Attempt {attempt.number} has ended, so its report comes too late.")
    return job
