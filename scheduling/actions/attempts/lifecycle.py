"""The one table of legal changes to a job's state, and the job's own record of each."""

from collections.abc import Collection
from datetime import datetime

from django.db import transaction
from django.db.models import F
from django.dispatch import Signal

from scheduling.actions.attempts import batches
from scheduling.credentials.companion_secrets import erased
from scheduling.models import Hold, Job, JobEvent
from scheduling.models.job import PLANNED_LARGE_FIELDS, JobQuerySet
from tenants.actor import SCHEDULER, Actor
from tenants.db.bulk_writes import insert_for_each

State = Job.State
TRANSITIONS = {
    State.WAITING: {State.STARTING, State.FAILED, State.CANCELLED},
    State.STARTING: {State.RUNNING, State.STOPPING},
    State.RUNNING: {State.STOPPING},
    State.STOPPING: {State.WAITING, State.SUCCEEDED, State.FAILED, State.CANCELLED},
}

FEW_JOBS = 20

cycle_requested = Signal()  # with cluster_id


def lock_job(job_id: int) -> Job:
    """A job and its attempts change only under this lock, in a transaction."""
    return lock_jobs([job_id])[job_id]


def lock_jobs(job_ids: Collection[int]) -> dict[int, Job]:
    jobs = _for_update(Job.objects.including("companions", "volumes", *PLANNED_LARGE_FIELDS))
    # Many jobs have few tiers and teams between them, which a join would build again for each.
    joined = jobs.prefetch_related if len(job_ids) > FEW_JOBS else jobs.select_related
    return joined("tier", "tenant").in_bulk(sorted(job_ids))


def lock_job_ids(jobs: JobQuerySet) -> list[int]:
    """As `lock_jobs`, for a caller that needs only their ids."""
    return list(_for_update(jobs).values_list("pk", flat=True))


def _for_update(jobs: JobQuerySet) -> JobQuerySet:
    """Whoever writes several jobs, or their attempts, first locks them all in this one order. Or two could deadlock."""
    return jobs.select_for_update(of=["self"], no_key=True).order_by("-pk")


def set_state(job: Job, state: State, now: datetime) -> None:
    """Also saves whatever else the caller has changed on the locked job."""
    if state not in TRANSITIONS.get(State(job.state), ()):
        raise AssertionError(f"{job} cannot go from {job.state} to {state}")
    job.state = state
    if job.is_finished:
        job.finished_at, job.companions = now, list(map(erased, job.companions))
        batches.discard(Hold, "job", job.pk)
    batches.save(job)


def erase_secrets(job_ids: Collection[int]) -> None:
    """Removes from these locked jobs' rows the values of the Secrets that they brought."""
    for job in Job.objects.including("companions").filter(pk__in=job_ids).exclude(companions=[]).iterator(FEW_JOBS):
        if job.companions != (kept := list(map(erased, job.companions))):
            Job.objects.filter(pk=job.pk).update(companions=kept)


def record_event(job: Job, action: str, text: str, now: datetime, actor: Actor = SCHEDULER) -> None:
    batches.add(JobEvent(job_id=job.pk, at=now, actor=actor.name, action=action, text=text))


def record_events(job_ids: Collection[int], action: str, text: str, now: datetime, actor: Actor = SCHEDULER) -> None:
    if job_ids:
        event = JobEvent(at=now, actor=actor.name, action=action, text=text)
        insert_for_each(Job.objects.filter(pk__in=job_ids), event, job=F("pk"))


def request_cycle(cluster_id: int) -> None:
    """Only saves the wait for the next tick: what is wanted is in the rows."""
    transaction.on_commit(lambda: cycle_requested.send_robust(sender=None, cluster_id=cluster_id))
