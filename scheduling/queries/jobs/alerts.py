"""The alerts and sweeps on a person's own overview."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

from django.db.models import Q

from scheduling.actions.jobs.dismissals import list_undismissed_failures
from scheduling.models import Attempt, Job, Sweep
from scheduling.queries.jobs.sweeps import SweepProgress, list_sweep_progress
from tenants.actor import Actor
from tenants.formats.units import rough_duration

MAX_SWEEPS = 5
RECENT = timedelta(hours=24)


@dataclass(frozen=True)
class JobAlert:
    """A job or sweep that needs its owner's attention."""

    kind: Literal["time_limit", "retrying", "failed", "sweep_failed"]
    name: str
    text: str
    job: int | None = None
    sweep: int | None = None

    @property
    def can_be_dismissed(self) -> bool:
        return self.kind in ("failed", "sweep_failed")


def list_own_sweeps(actor: Actor, now: datetime) -> list[SweepProgress]:
    """Returns the progress of the actor's sweeps that are unfinished, or in which a job has ended in the last day."""
    lately = Job.objects.filter(Q(state__in=Job.UNFINISHED) | Q(finished_at__gte=now - RECENT)).values("sweep")
    sweeps = Sweep.objects.visible_to(actor).filter(pk__in=lately, owner=actor.user_id).select_related("tenant")
    return list_sweep_progress(sweeps.defer("spec", "variants")[:MAX_SWEEPS])


def list_job_alerts(actor: Actor, now: datetime, limit: int | None = None) -> list[JobAlert]:
    """Returns the alerts about the actor's own jobs, the most urgent first, and at most `limit` of them."""
    return list(islice(_find_job_alerts(actor, now, limit), limit))


def _find_job_alerts(actor: Actor, now: datetime, limit: int | None) -> Iterator[JobAlert]:
    jobs = Job.objects.visible_to(actor).filter(owner=actor.user_id, sweep=None)
    failures = list_undismissed_failures(actor, now)
    warned = Attempt.objects.live().filter(job__in=jobs, outcome="").exclude(warned_at=None).select_related("job")
    for attempt in warned.order_by("warned_at")[:limit]:
        left = rough_duration(max(0, ((attempt.time_limit_at or now) - now).total_seconds()))
        yield JobAlert("time_limit", attempt.job.name, f"It reaches its time limit in {left}.", attempt.job_id)
    for pk, name in jobs.queued().filter(failures__gt=0).values_list("pk", "name")[:limit]:
        yield JobAlert("retrying", name, "It failed, and waits to be tried again.", pk)
    for pk, name, message in failures.filter(sweep=None).values_list("pk", "name", "message")[:limit]:
        yield JobAlert("failed", name, message, pk)
    for progress in list_sweep_progress(Sweep.objects.filter(pk__in=failures.values("sweep")).only("name")[:limit]):
        text = f"{progress.counts['failed']:,} of the sweep's {progress.total:,} jobs failed."
        yield JobAlert("sweep_failed", progress.sweep.name, text, sweep=progress.sweep.pk)
