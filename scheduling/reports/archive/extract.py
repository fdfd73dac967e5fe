"""Jobs' rows -> all that reports, budgets and fair share need to know of them.

Each row of these tables lasts from `since` to `until`. The rows of one job are next to each other.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from django.db.models import BigIntegerField, F
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Cast, Coalesce

from scheduling.models import Attempt, JobRevision
from scheduling.models.attempt import CHARGED_GPUS
from scheduling.models.job import JobQuerySet
from scheduling.models.wait_cause import SHAPE, shape_key
from scheduling.pods.ranks import total_given
from scheduling.reports.archive.table import Layout, Table, instant
from scheduling.reports.archive.wait_causes import Stretch, causes_during
from tenants.hardware.accelerators import WHOLE

Value = TypeVar("Value")

# Volumes are stored with these columns. A new one needs a format version and a default, in `volumes`.
_OF_JOB: Layout = {"job": int, "team": int, "pool": str, "since": float, "until": float}
_LABELLED: Layout = {**_OF_JOB, "person": str, "tier": str, "units": int}
RUNS: Layout = {  # attempts
    **_LABELLED,
    "stop": str,  # what interrupted it, if anything did
    "is_preempted": bool,
    "claimant": int,  # the team that it was stopped for, or 0
    "lost_s": float,
    "gpus": float,
    "cpu_millis": float,  # these two are of all its workers that have GPUs
    "memory_bytes": float,
}
WAITS: Layout = {
    **_LABELLED,
    "is_resume": bool,
    "is_started": bool,
    "wanted": str,  # the pool that it belonged to while it lasted, if the job then started in another
}
CAUSES: Layout = {"wait": int, "cause": str, "since": float, "until": float}  # `wait` is a row of the waits
DEMANDS: Layout = {**_OF_JOB, "gpus": float, "wanted": str}
# For "pools__0" Django keeps a traceback, and so every column in the callers' frames until the collector next runs.
FIRST_POOL = KeyTransform("0", "pools")


def job_label_columns(path: str = "") -> tuple[Combinable, ...]:
    """A job's person, its tier, and its size in units. A team's token counts as a person."""
    gpus = Coalesce(f"{path}gpus_of_roles", F(f"{path}workers") * F(f"{path}gpus"))
    units = Cast(gpus, BigIntegerField()) * F(f"{path}device_units")
    return Coalesce(f"{path}owner__username", f"{path}submitted_by"), F(f"{path}tier__name"), units


def runs_of(jobs: JobQuerySet, since: datetime | None = None) -> Table:
    """It may leave out those that ended before `since`."""
    attempts = Attempt.objects.filter(job__in=jobs.values("pk")).order_by("job_id", "number")
    rows = (attempts.exclude(ended_at__lt=since) if since else attempts).values_list(
        *("job", "tenant", "pool__name", "started_at", "ended_at", "outcome", "reason", "stopped_for__tenant"),
        "lost_s",
        CHARGED_GPUS,
        *job_label_columns("job__"),
        *("job__role_counts", "job__workers", "resources", "job__cpu_millis", "job__memory_bytes"),
    )
    found = []
    for job, team, pool, start, end, outcome, reason, claimant, lost_s, gpus, *rest in rows:
        *labels, roles, workers, given, cpu, memory = rest
        stop = (reason or outcome) if end and outcome in Attempt.INTERRUPTIONS else ""
        ending = stop, bool(end) and outcome == Attempt.Outcome.PREEMPTED, claimant or 0, lost_s if stop else 0
        sizes = [role for role in roles if role["gpus"]], workers if gpus else 0
        held = gpus, total_given("cpu", *sizes, given, cpu), total_given("memory", *sizes, given, memory)
        found.append((job, team, pool, instant(start), instant(end), *labels, *ending, *held))
    return Table.of_rows(RUNS, found)


def waits_of(jobs: JobQuerySet, now: datetime, since: datetime | None = None) -> tuple[Table, Table]:
    """The waits that were not over before `since`, and the stretches of them that have a recorded cause.

    A wait belongs to the pool in which the job then started or, failing that, to the one that it wanted.
    """
    rows = list(
        _queued(jobs).values_list("pk", "tenant", "eligible", "finished_at", FIRST_POOL, *job_label_columns(), *SHAPE)
    )
    attempts: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    tried = Attempt.objects.filter(job__in=jobs.values("pk")).order_by("job_id", "number")
    for job, *attempt in tried.values_list("job", "pool__name", "started_at", "ended_at", "outcome"):
        attempts[job].append(tuple(attempt))
    waits: list[tuple[Any, ...]] = []
    stretches, wait_of_stretch, revisions = [], [], _revisions(jobs)
    for job, team, eligible, finished_at, wanted, person, tier, units, *shape in rows:
        for pool, awaited, start, end, *flags in _waits(attempts.get(job, []), eligible, finished_at, wanted):
            if since and end and end < since:
                continue
            shapes = [(until, earlier) for until, _, earlier in revisions.get(job, ())]
            for key, first, last in _pieces(max(start, since or start), end, shapes, shape_key(shape)):
                stretches.append(Stretch(key, first, last))
                wait_of_stretch.append(len(waits))
            labels = person, tier, units, *flags, "" if awaited == pool else awaited
            waits.append((job, team, pool, instant(start), instant(end), *labels))
    causes = [(wait_of_stretch[stretch], *cause) for stretch, *cause in causes_during(stretches, now)]
    return Table.of_rows(WAITS, waits), Table.of_rows(CAUSES, causes)


def demands_of(jobs: JobQuerySet) -> Table:
    """Returns what jobs asked for from joining the queue to their ends. A wait is in the pool that it led to."""
    rows = list(
        _queued(jobs).values_list("pk", "tenant", FIRST_POOL, "eligible", "finished_at", job_label_columns()[-1])
    )
    attempts: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    tried = Attempt.objects.filter(job__in=jobs.values("pk")).order_by("job_id", "number")
    for job, *attempt in tried.values_list("job", "pool__name", "started_at", "ended_at"):
        attempts[job].append(tuple(attempt))
    found, revisions = [], _revisions(jobs)
    for job, team, first_choice, eligible, finished_at, units in rows:
        pool, waiting_since, places = str(first_choice), eligible, []
        for next_pool, started_at, ended_at in attempts.get(job, ()):
            if next_pool != pool:
                places += [(waiting_since, (pool, "")), (started_at, (next_pool, pool))]
            pool, waiting_since = next_pool, ended_at or started_at
        sizes = [(until, size) for until, size, _ in revisions.get(job, ())]
        sizes = sizes if any(size != units for _, size in sizes) else []
        for (place, wanted), since, until in _pieces(eligible, finished_at, places, (pool, "")):
            for size, first, last in _pieces(since, until, sizes, units):
                found.append((job, team, place, instant(first), instant(last), size / WHOLE, wanted))
    return Table.of_rows(DEMANDS, found)


def _revisions(jobs: JobQuerySet) -> dict[int, list[tuple[datetime, int, str]]]:
    """By job, each earlier size and shape with the time until which it held."""
    found = defaultdict(list)
    rows = JobRevision.objects.filter(job_id__in=jobs.values("pk")).order_by("until", "pk")
    for job, until, units, shape in rows.values_list("job_id", "until", "units", "shape"):
        found[job].append((until, units, shape))
    return found


def _pieces(
    start: datetime, end: datetime | None, earlier: Sequence[tuple[datetime, Value]], latest: Value
) -> Iterator[tuple[Value, datetime, datetime | None]]:
    """Cuts a stretch of time where a value changed. `earlier` has each old value with the time until which it held."""
    for until, value in earlier:
        if end and until >= end:
            yield value, start, end
            return
        if until > start:
            yield value, start, until
            start = until
    yield latest, start, end


def _queued(jobs: JobQuerySet) -> Any:
    """Time behind a sweep's own cap is no wait for GPUs."""
    return jobs.filter(throttled=False).annotate(eligible=Coalesce("released_at", "submitted_at")).order_by("pk")


def _waits(
    attempts: list[tuple[Any, ...]], eligible: datetime, finished_at: datetime | None, wanted: str
) -> Iterator[tuple[str, str, datetime, datetime | None, bool, bool]]:
    """Yields each wait's pool, the pool that was wanted meanwhile, its two ends, `is_resume` and `is_started`."""
    since: datetime | None = eligible
    is_resume = False
    for pool, started_at, ended_at, outcome in attempts:
        if since:
            yield pool, str(wanted), since, started_at, is_resume, True
        since, wanted, is_resume = ended_at if outcome in Attempt.INTERRUPTIONS else None, pool, True
    if since:
        yield str(wanted), str(wanted), since, finished_at, is_resume, False
