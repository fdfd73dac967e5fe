"""Which of a person's own jobs need them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from django.db.models import Exists, OuterRef, Q

from scheduling.answers.sweeps import Progress, progress_of
from scheduling.models import Attempt, Job, Sweep
from tenants.actor import Actor
from tenants.units import rough_duration

MOST_OF_A_KIND = 5
RECENT = timedelta(hours=24)


@dataclass(frozen=True)
class Concern:
    kind: Literal["time_limit", "retrying", "failed", "sweep_failed"]
    name: str
    text: str
    job: int | None = None
    sweep: int | None = None


def own_sweeps(actor: Actor, now: datetime) -> list[Progress]:
    """Those under way, and those that have lately had a job end."""
    lately = Job.objects.filter(Q(state__in=Job.UNFINISHED) | Q(finished_at__gte=now - RECENT)).values("sweep")
    sweeps = Sweep.objects.visible_to(actor).filter(pk__in=lately, owner=actor.user_id).select_related("tenant")
    return progress_of(sweeps.defer("spec", "variants")[:MOST_OF_A_KIND])


def concerns(actor: Actor, sweeps: list[Progress], now: datetime) -> list[Concern]:
    """The most pressing first. A failure is dropped once a job of the same name has been submitted since."""
    jobs = Job.objects.visible_to(actor).filter(owner=actor.user_id, sweep=None)
    warned = Attempt.objects.live().filter(job__in=jobs, outcome="").exclude(warned_at=None).select_related("job")
    found = []
    for attempt in warned.order_by("warned_at")[:MOST_OF_A_KIND]:
        left = rough_duration(max(0, ((attempt.time_limit_at or now) - now).total_seconds()))
        found.append(Concern("time_limit", attempt.job.name, f"It reaches its time limit in {left}.", attempt.job_id))
    for job in jobs.queued().filter(failures__gt=0)[:MOST_OF_A_KIND]:
        found.append(Concern("retrying", job.name, "It failed, and waits to be tried again.", job.pk))
    again = jobs.filter(name=OuterRef("name"), pk__gt=OuterRef("pk"))
    for job in jobs.filter(~Exists(again), state=Job.State.FAILED, finished_at__gte=now - RECENT)[:MOST_OF_A_KIND]:
        found.append(Concern("failed", job.name, job.message, job.pk))
    for progress in sweeps:
        if failed := progress.counts["failed"]:
            text = f"{failed:,} of the sweep's {progress.total:,} jobs failed."
            found.append(Concern("sweep_failed", progress.sweep.name, text, sweep=progress.sweep.pk))
    return found
