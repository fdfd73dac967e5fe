"""Locks jobs, changes their state by the one table of legal transitions, and records their events."""

from collections.abc import Collection
from datetime import datetime

from django.db import transaction
from django.dispatch import Signal

from scheduling.actions.attempts.changes import Changes
from scheduling.credentials.companion_secrets import erased
from scheduling.models import Hold, Job, JobEvent
from scheduling.models.job import PLANNED_LARGE_FIELDS, JobQuerySet
from tenants.actor import SCHEDULER, Actor

State = Job.State
TRANSITIONS = {
    State.WAITING: {State.STARTING, State.FAILED, State.CANCELLED},
    State.STARTING: {State.RUNNING, State.STOPPING},
    State.RUNNING: {State.STOPPING},
    State.STOPPING: {State.WAITING, State.SUCCEEDED, State.FAILED, State.CANCELLED},
}

FEW_JOBS = 20  # so many rows are cheap to join, and to hold in memory with their large columns

cycle_requested = Signal()  # sent with `cluster_id`


def lock_job(job_id: int) -> Job:
    """Locks a job until the transaction ends, and returns it. A job and its attempts change only under this lock."""
    return lock_jobs([job_id])[job_id]


def lock_jobs(job_ids: Collection[int]) -> dict[int, Job]:
    """Locks these jobs, and returns them by id with their tiers and teams."""
    jobs = _for_update(Job.objects.including("companions", "volumes", *PLANNED_LARGE_FIELDS))
    # Many jobs share few tiers and teams, whose instances a join would build again for each job.
    joined = jobs.prefetch_related if len(job_ids) > FEW_JOBS else jobs.select_related
    return joined("tier", "tenant").in_bulk(sorted(job_ids))


def lock_job_ids(jobs: JobQuerySet) -> list[int]:
    """Locks these jobs without loading their rows, and returns their ids."""
    return list(_for_update(jobs).values_list("pk", flat=True))


def _for_update(jobs: JobQuerySet) -> JobQuerySet:
    """Returns the query with row locks, taken newest first.

    Whoever writes several jobs, or their attempts, first locks them all in this one order, so that no two can deadlock.
    """
    return jobs.select_for_update(of=["self"], no_key=True).order_by("-pk")


def set_state(changes: Changes, job: Job, state: State, now: datetime) -> None:
    """Moves a locked job to a state that `TRANSITIONS` allows. One that ends loses its hold and its Secrets."""
    if state not in TRANSITIONS.get(State(job.state), ()):
        raise AssertionError(f"{job} cannot go from {job.state} to {state}")
    changes.update(job, state=state)
    if job.is_finished:
        changes.update(job, finished_at=now, companions=list(map(erased, job.companions)))
        changes.delete(Hold, job_id=job.pk)


def end_waiting_job(job: Job, state: State, message: str, now: datetime) -> None:
    """Fails or cancels a locked job that waits, and records the message as its last event."""
    with Changes() as changes:
        changes.update(job, message=message)
        set_state(changes, job, state, now)
        changes.insert(build_event(job, state.value, message, now))


def erase_secrets(job_ids: Collection[int]) -> None:
    """Erases from these locked jobs' rows the values of the Secrets that came with their manifests."""
    for job in Job.objects.including("companions").filter(pk__in=job_ids).exclude(companions=[]).iterator(FEW_JOBS):
        if job.companions != (companions := list(map(erased, job.companions))):
            Job.objects.filter(pk=job.pk).update(companions=companions)


def build_event(job: Job, action: str, text: str, now: datetime, actor: Actor = SCHEDULER) -> JobEvent:
    """Returns an unsaved entry for the job's timeline."""
    return JobEvent(job_id=job.pk, at=now, actor=actor.name, action=action, text=text)


def record_event(job: Job, action: str, text: str, now: datetime, actor: Actor = SCHEDULER) -> None:
    """Adds an entry to the job's timeline."""
    build_event(job, action, text, now, actor).save()


def record_events(job_ids: Collection[int], action: str, text: str, now: datetime, actor: Actor = SCHEDULER) -> None:
    """Adds the same entry to the timeline of each of these jobs."""
    fields = {"at": now, "actor": actor.name, "action": action, "text": text}
    JobEvent.objects.bulk_create(JobEvent(job_id=pk, **fields) for pk in sorted(job_ids))


def request_cycle(cluster_id: int) -> None:
    """Asks for a control cycle once the transaction commits.

    This only saves the wait for the next tick. The desired state is in the rows, so a lost request does no harm.
    """
    transaction.on_commit(lambda: cycle_requested.send_robust(sender=None, cluster_id=cluster_id))
