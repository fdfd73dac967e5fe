"""How far each sweep has got."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Count, Max

from scheduling.models import Job, Sweep
from scheduling.models.job import JobQuerySet

HELD = "held"  # waiting, behind the cap
STAGES = ("succeeded", "failed", "cancelled", "running", "waiting", HELD)


@dataclass(frozen=True)
class Progress:
    sweep: Sweep
    counts: dict[str, int]  # of variants, by the stage of the latest job of each

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unsuccessful(self) -> int:
        return self.counts["failed"] + self.counts["cancelled"]

    @property
    def over(self) -> int:
        return self.counts["succeeded"] + self.unsuccessful

    @property
    def is_finished(self) -> bool:
        return self.over == self.total

    @property
    def state(self) -> str:
        telling = ("running", "waiting", HELD, "failed", "cancelled")
        return next((stage for stage in telling if self.counts[stage]), "succeeded").replace(HELD, "waiting")


def latest_jobs(sweeps: Iterable[Sweep]) -> JobQuerySet:
    jobs = Job.objects.filter(sweep__in=sweeps).order_by()
    return Job.objects.filter(pk__in=jobs.values("sweep", "variant").annotate(latest=Max("pk")).values("latest"))


def at_stage(jobs: JobQuerySet, stage: str) -> JobQuerySet:
    if stage in (HELD, "waiting"):
        return jobs.throttled() if stage == HELD else jobs.queued()
    if stage == "running":
        return jobs.unfinished().exclude(state=Job.State.WAITING)
    return jobs.filter(state=stage) if stage in STAGES else jobs.none()


def progress_of(sweeps: Iterable[Sweep]) -> list[Progress]:
    sweeps = list(sweeps)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    groups = latest_jobs(sweeps).order_by().values_list("sweep", "state", "throttled").annotate(Count("pk"))
    for sweep_id, state, throttled, count in groups:
        stage = HELD if throttled and state == Job.State.WAITING else state if state in STAGES else "running"
        counts[sweep_id][stage] += count
    return [Progress(sweep, {stage: counts[sweep.pk][stage] for stage in STAGES}) for sweep in sweeps]
