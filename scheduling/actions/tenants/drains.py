"""Drains jobs from GPUs whose quota has been moved to another team."""

from collections.abc import Collection

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import State, lock_jobs, request_cycle
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from tenants.actions.audit import record
from tenants.actor import Actor


@transaction.atomic
def drain_jobs(job_ids: Collection[int], why: str, *, actor: Actor) -> None:
    """Gives these jobs notice. Each has its tier's grace to checkpoint, and keeps its queue position.

    A job that is waiting or already stopping is left alone.
    """
    actor.require_admin()
    for job in lock_jobs(job_ids).values():
        if job.state in (State.STARTING, State.RUNNING):
            with Changes() as changes:
                begin_stop(changes, job, job.attempts.live().get(), Outcome.DRAINED, why, timezone.now(), actor=actor)
            record("job.drain", job, actor=actor, tenant=job.tenant, note=why)
            request_cycle(job.cluster_id)
