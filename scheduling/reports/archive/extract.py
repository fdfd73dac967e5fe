"""Builds the archive's tables from the database's rows of jobs and attempts.

Archiving and reports both call this, so a job's figures are the same before and after it is archived.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from django.db.models import BigIntegerField, F
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Cast, Coalesce

from scheduling.models import Attempt, JobRevision
from scheduling.models.attempt import CHARGED_GPUS, WORKERS
from scheduling.models.history import SHAPE, shape_key
from scheduling.models.job import JobQuerySet
from scheduling.pods.ranks import roles_at, total_given
from scheduling.reports.archive.tables import CAUSES, DEMANDS, RUNS, WAITS, Tables, build_intervals
from scheduling.reports.archive.wait_causes import ShapeInterval, find_causes
from tenants.hardware.accelerators import WHOLE

Value = TypeVar("Value")

# With "pools__0" Django would keep a traceback, and with it the callers' tables, until the garbage collector next runs.
FIRST_POOL = KeyTransform("0", "pools")
QUEUED_AT = Coalesce("released_at", "submitted_at")  # time behind a sweep's own cap is no wait for GPUs


class _Attempt(NamedTuple):
    pool: str
    started_at: datetime
    ended_at: datetime | None
    outcome: str


class _Revision(NamedTuple):
    """A job's size and shape up to the time at which it was changed."""

    until: datetime
    units: int
    shape: str


class _Wait(NamedTuple):
    pool: str
    since: datetime
    until: datetime | None
    is_resume: bool
    is_started: bool
    requested_pool: str


def job_label_columns(path: str = "") -> tuple[Combinable, ...]:
    """Returns expressions for a job's person, tier and size in units. A team's token counts as a person."""
    gpus = Coalesce(f"{path}gpus_of_roles", F(f"{path}workers") * F(f"{path}gpus"))
    units = Cast(gpus, BigIntegerField()) * F(f"{path}device_units")
    return Coalesce(f"{path}owner__username", f"{path}submitted_by"), F(f"{path}tier__name"), units


def extract_runs(jobs: JobQuerySet, since: datetime | None = None) -> Tables:
    """Returns the jobs' attempts, without those that ended before `since`."""
    attempts = Attempt.objects.filter(job__in=jobs.values("pk")).order_by("job_id", "number")
    rows = (attempts.exclude(ended_at__lt=since) if since else attempts).values_list(
        *("job", "tenant", "pool__name", "started_at", "ended_at", "outcome", "reason", "stopped_for__tenant"),
        "lost_s",
        CHARGED_GPUS,
        *job_label_columns("job__"),
        *("job__role_counts", WORKERS, "resources", "job__cpu_millis", "job__memory_bytes"),
    )
    runs = []
    for job, team, pool, start, end, outcome, reason, claimant, lost_s, gpus, *rest in rows:
        *labels, roles, workers, given, cpu, memory = rest
        stop = (reason or outcome) if end and outcome in Attempt.INTERRUPTIONS else ""
        ending = stop, bool(end) and outcome == Attempt.Outcome.PREEMPTED, claimant or 0, lost_s if stop else 0
        gpu_workers = [role for role in roles_at(roles, workers) if role["gpus"]], workers if gpus else 0
        held = gpus, total_given("cpu", *gpu_workers, given, cpu), total_given("memory", *gpu_workers, given, memory)
        runs.append((job, team, pool, start, end, *labels, *ending, *held))
    return {"runs": build_intervals(RUNS, runs)}


def extract_waits(jobs: JobQuerySet, now: datetime, since: datetime | None = None) -> Tables:
    """Returns the jobs' waits and their causes, without the waits that were over before `since`."""
    rows = _list_queued_jobs(jobs, *job_label_columns(), *SHAPE)
    attempts, revisions = _load_attempts(jobs), _load_revisions(jobs)
    waits: list[tuple[Any, ...]] = []
    intervals = []
    for job, team, first_pool, queued_at, finished_at, person, tier, units, *shape in rows:
        earlier_shapes = [(revision.until, revision.shape) for revision in revisions.get(job, ())]
        for pool, start, end, *rest in _list_waits(attempts.get(job, ()), queued_at, finished_at, str(first_pool)):
            if since and end and end < since:
                continue
            parts = _split_at_changes(max(start, since or start), end, earlier_shapes, shape_key(shape))
            intervals += [ShapeInterval(len(waits), *part) for part in parts]
            waits.append((job, team, pool, start, end, person, tier, units, *rest))
    causes = list(find_causes(intervals, now))
    return {"waits": build_intervals(WAITS, waits), "causes": build_intervals(CAUSES, causes)}


def extract_demands(jobs: JobQuerySet) -> Tables:
    """Returns the GPUs that the jobs asked for, with a new row wherever a job changed its pool or its size."""
    *_, size_column = job_label_columns()
    rows = _list_queued_jobs(jobs, size_column)
    attempts, revisions = _load_attempts(jobs), _load_revisions(jobs)
    demands = []
    for job, team, first_pool, queued_at, finished_at, units in rows:
        # Each value is a pair of `pool` and `requested_pool`. They differ during a wait that leads to another pool.
        earlier_pools: list[tuple[datetime, tuple[str, str]]] = []
        last_pool, waiting_since = str(first_pool), queued_at
        for attempt in attempts.get(job, ()):
            if attempt.pool != last_pool:
                earlier_pools.append((waiting_since, (last_pool, last_pool)))
                earlier_pools.append((attempt.started_at, (attempt.pool, last_pool)))
            last_pool, waiting_since = attempt.pool, attempt.ended_at or attempt.started_at
        sizes = [(revision.until, revision.units) for revision in revisions.get(job, ())]
        earlier_sizes = sizes if any(size != units for _, size in sizes) else []
        in_pools = _split_at_changes(queued_at, finished_at, earlier_pools, (last_pool, last_pool))
        for (pool, requested_pool), since, until in in_pools:
            for size, start, end in _split_at_changes(since, until, earlier_sizes, units):
                demands.append((job, team, pool, start, end, size / WHOLE, requested_pool))
    return {"demands": build_intervals(DEMANDS, demands)}


def _list_queued_jobs(jobs: JobQuerySet, *columns: str | Combinable) -> list[tuple[Any, ...]]:
    """Returns each job that has joined the queue: its id, team, first pool, two times, and then these columns."""
    queued = jobs.filter(throttled=False).order_by("pk")
    return list(queued.values_list("pk", "tenant", FIRST_POOL, QUEUED_AT, "finished_at", *columns))


def _load_attempts(jobs: JobQuerySet) -> dict[int, list[_Attempt]]:
    by_job = defaultdict(list)
    attempts = Attempt.objects.filter(job__in=jobs.values("pk")).order_by("job_id", "number")
    for job, *attempt in attempts.values_list("job", "pool__name", "started_at", "ended_at", "outcome"):
        by_job[job].append(_Attempt._make(attempt))
    return by_job


def _load_revisions(jobs: JobQuerySet) -> dict[int, list[_Revision]]:
    by_job = defaultdict(list)
    revisions = JobRevision.objects.filter(job_id__in=jobs.values("pk")).order_by("until", "pk")
    for job, until, units, shape in revisions.values_list("job_id", "until", "units", "shape"):
        by_job[job].append(_Revision(until, units, shape))
    return by_job


def _list_waits(
    attempts: Sequence[_Attempt], queued_at: datetime, finished_at: datetime | None, first_pool: str
) -> Iterator[_Wait]:
    """Yields one job's wait to start, and its wait to resume after each interruption. A retry is not a wait."""
    since: datetime | None = queued_at
    requested_pool, is_resume = first_pool, False
    for attempt in attempts:
        if since:
            yield _Wait(attempt.pool, since, attempt.started_at, is_resume, True, requested_pool)
        since = attempt.ended_at if attempt.outcome in Attempt.INTERRUPTIONS else None
        requested_pool, is_resume = attempt.pool, True
    if since:
        yield _Wait(requested_pool, since, finished_at, is_resume, False, requested_pool)


def _split_at_changes(
    start: datetime, end: datetime | None, earlier: Sequence[tuple[datetime, Value]], latest: Value
) -> Iterator[tuple[Value, datetime, datetime | None]]:
    """Yields each value that held between `start` and `end`, with the two ends of its part.

    `earlier` has each old value after the time until which it held, and `latest` has held since.
    """
    for until, value in earlier:
        if end and until >= end:
            yield value, start, end
            return
        if until > start:
            yield value, start, until
            start = until
    yield latest, start, end
