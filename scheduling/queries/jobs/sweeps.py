"""The progress of parameter sweeps, and the columns of a sweep's table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from django.db.models import Count, Max
from django.utils.text import Truncator

from scheduling.models import Job, Sweep
from scheduling.models.job import JobQuerySet

HELD = "held"  # waiting behind the sweep's cap
LONGEST_VALUE, CONTEXT = 120, 20  # characters: of a variable in a cell, and before the first that differs
STAGES = ("succeeded", "failed", "cancelled", "running", "waiting", HELD)


@dataclass(frozen=True)
class SweepProgress:
    """How many of a sweep's variants are at each stage."""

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
        by_precedence = ("running", "waiting", HELD, "failed", "cancelled")
        return next((stage for stage in by_precedence if self.counts[stage]), "succeeded").replace(HELD, "waiting")


def list_varying_names(sweep: Sweep) -> list[str]:
    """Returns the variables in which its variants differ, or all of them if none does, in order of name."""
    names = sorted({name for variant in sweep.variants for name in variant})
    return [name for name in names if len({variant.get(name) for variant in sweep.variants}) > 1] or names


def shorten_values(values: Sequence[str]) -> list[str]:
    """Returns one variable's values cut to fit a table cell.

    Long ones lose their common prefix, so that they still differ.
    """
    common = len(commonprefix(values))  # noqa: RUF071  # of characters, as these need not be paths
    start = max(0, common - CONTEXT) if max(map(len, values), default=0) > LONGEST_VALUE else 0
    return [("…" if start else "") + Truncator(value[start:]).chars(LONGEST_VALUE) for value in values]


def get_latest_jobs(sweeps: Iterable[Sweep]) -> JobQuerySet:
    """Returns the newest job of each variant of these sweeps. A rerun leaves a variant with several."""
    jobs = Job.objects.filter(sweep__in=sweeps).order_by()
    return Job.objects.filter(pk__in=jobs.values("sweep", "variant").annotate(latest=Max("pk")).values("latest"))


def filter_by_stage(jobs: JobQuerySet, stage: str) -> JobQuerySet:
    """Returns the jobs that are at one of `STAGES`, or none if the stage is unknown."""
    if stage in (HELD, "waiting"):
        return jobs.throttled() if stage == HELD else jobs.queued()
    if stage == "running":
        return jobs.unfinished().exclude(state=Job.State.WAITING)
    return jobs.filter(state=stage) if stage in STAGES else jobs.none()


def list_sweep_progress(sweeps: Iterable[Sweep]) -> list[SweepProgress]:
    sweeps = list(sweeps)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    groups = get_latest_jobs(sweeps).order_by().values_list("sweep", "state", "throttled").annotate(Count("pk"))
    for sweep_id, state, throttled, count in groups:
        stage = HELD if throttled and state == Job.State.WAITING else state if state in STAGES else "running"
        counts[sweep_id][stage] += count
    return [SweepProgress(sweep, {stage: counts[sweep.pk][stage] for stage in STAGES}) for sweep in sweeps]
