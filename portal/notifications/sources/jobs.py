"""Events about jobs, from their `JobEvent` rows.

A row's text is passed on as it is, since it was written for the whole team to read.
"""

from collections.abc import Iterator
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django.urls import reverse

from portal.notifications.events import Event, Kind, Topic
from scheduling.models import Attempt, Job, JobEvent
from tenants.actor import SCHEDULER

Outcome = Attempt.Outcome

FAILED = Topic("job.failed", Kind.FAILURES, "{count} jobs failed")
CRASHED = Topic("job.crashed", Kind.FAILURES, "{count} services failed, and were restarted")
INTERRUPTED = Topic("job.interrupted", Kind.NOTICES, "{count} jobs were interrupted")
ENDED = Topic("job.stopped", Kind.NOTICES, "{count} jobs were stopped")
CANCELLED = Topic("job.cancelled", Kind.NOTICES, "{count} jobs were cancelled")
REORDERED = Topic("job.reordered", Kind.NOTICES, "{count} jobs were moved in the queue")
IDLE = Topic("job.idle", Kind.NOTICES, "{count} jobs are idle, and will be stopped", is_urgent=True)
NEAR_LIMIT = Topic("job.near_time_limit", Kind.NOTICES, "{count} jobs are near their time limits", is_urgent=True)
COULD_SPREAD = Topic("job.could_start_spread", Kind.NOTICES, "{count} jobs could start now, spread out")

# By an event's action: its topic, and what is said of the job.
EVENT_TOPICS = {
    "failed": (FAILED, "failed"),
    "cancelled": (CANCELLED, "was cancelled"),
    "reorder": (REORDERED, "was moved in the queue"),
    "idle": (IDLE, "is idle, and will be stopped"),
    "time_warning": (NEAR_LIMIT, "is near its time limit"),
    "spread_offer": (COULD_SPREAD, "could start now, spread out"),
}
# The same for a stop, by the attempt's outcome. After any other outcome the job is retried, or a `failed` follows.
STOPS: dict[str, tuple[Topic, str]] = {
    Outcome.PREEMPTED: (INTERRUPTED, "was preempted"),
    Outcome.DRAINED: (INTERRUPTED, "had to leave its nodes"),
    Outcome.NODE_FAILED: (INTERRUPTED, "lost a node"),
    Outcome.EVICTED: (INTERRUPTED, "lost a worker"),
    Outcome.GPU_FAULT: (INTERRUPTED, "lost a GPU"),
    Outcome.IDLE: (ENDED, "was stopped for being idle"),
    Outcome.ABANDONED: (ENDED, "was stopped when its lease lapsed"),
    Outcome.CANCELLED: EVENT_TOPICS["cancelled"],
}


def filter_relevant(events: QuerySet[JobEvent]) -> QuerySet[Any]:
    """Keeps the job events that people are notified of, each with the outcome of the attempt that it stopped."""
    stopping = Attempt.objects.filter(job=OuterRef("job"), notice_at__lte=OuterRef("at")).order_by("-number")
    relevant = events.filter(action__in=[*EVENT_TOPICS, "notice"]).select_related("job")
    return relevant.annotate(outcome=Subquery(stopping.values("outcome")[:1]))


def read_events(job_event: JobEvent) -> Iterator[Event]:
    job = job_event.job
    topic, happened = _classify(job_event, vars(job_event)["outcome"]) or (None, "")
    # Nobody is told that they cancelled their own job, nor a second time when its workers have gone.
    if topic is None or (topic in (CANCELLED, REORDERED) and job_event.actor in (SCHEDULER.name, job.submitted_by)):
        return
    yield Event(
        topic,
        f"{job.name} (job {job.pk}) {happened}",
        job.message if topic == FAILED else job_event.text,
        reverse("job", args=[job.pk]),
        at=job_event.at,
        subject=job.pk,
        tenant_id=job.tenant_id,
        to_people=[job.owner_id],
        to_leads=job.owner_id is None,  # a token's job, or one made with kubectl, has nobody else
        caused_by=job_event.actor,
    )


def _classify(job_event: JobEvent, outcome: str) -> tuple[Topic, str] | None:
    """Returns a job event's topic and what to say of the job, or None if nobody is notified."""
    if job_event.action != "notice":
        return EVENT_TOPICS[job_event.action]
    if job_event.job.kind == Job.Kind.SERVICE and outcome in (Outcome.FAILED, Outcome.STALLED):
        return CRASHED, "failed, and is being restarted"  # a service is always restarted, so no `failed` event follows
    return STOPS.get(outcome)
