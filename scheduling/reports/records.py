"""The figures as flat records, which the API's lists and the CSV files share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, Protocol, TypeVar

import numpy as np
from django.conf import settings

from scheduling.models import Job
from scheduling.reports.gpu_hours import GpuHours, HoursSeries, rounded
from scheduling.reports.labels import describe_label
from scheduling.reports.scope import Scope
from scheduling.reports.usage import JobUsage, Usage
from scheduling.reports.waits import Wait, Waits

Record = dict[str, Any]
PLACES = 6
NAMES_AT_ONCE = 1_000
HOURS = {"gpu_hours": "held", **{f"{kind}_gpu_hours": kind for kind in ("guaranteed", "borrowed", "lost", "billed")}}


class OfJob(Protocol):
    @property
    def job_id(self) -> int: ...


Row = TypeVar("Row", bound=OfJob)


def with_job_names(rows: Sequence[Row], scope: Scope) -> Iterator[tuple[Row, str]]:
    """Each with its job's name, which is empty once the job has been deleted for its age.

    The rows are the scope's, so the reader may know their names, even if the team has since left their department.
    """
    for first in range(0, len(rows), NAMES_AT_ONCE):
        some = rows[first : first + NAMES_AT_ONCE]
        jobs = Job.objects.filter(tenant__in=list(scope.teams), pk__in=[row.job_id for row in some])
        names = dict(jobs.values_list("pk", "name"))
        yield from ((row, names.get(row.job_id, "")) for row in some)


def hours_record(used: GpuHours) -> Record:
    return {name: rounded(getattr(used, figure), PLACES) for name, figure in HOURS.items()}


def cost_record(used: GpuHours) -> Record:
    """Hours that had no rate have no cost, which is not a cost of zero."""
    return {"cost": rounded(used.cost, PLACES) if used.priced else None, "unpriced_gpu_hours": used.unpriced}


def busy_records(times: Sequence[Record], series: HoursSeries) -> list[Record]:
    """Each time in which GPUs were held, with its `hours_record` and `cost_record`."""
    found = series.columns()
    hours = [found[figure].round(PLACES).tolist() for figure in HOURS.values()]
    costs = np.where(found["priced"] != 0, found["cost"].round(PLACES).astype(object), np.array(None))
    keys = *HOURS, "cost", "unpriced_gpu_hours"
    rows = zip(times, zip(*hours, costs.tolist(), found["unpriced"].tolist(), strict=True), strict=True)
    return [when | dict(zip(keys, figures, strict=True)) for when, figures in compress(rows, found["held"].tolist())]


def causes_record(hours: Mapping[str, float]) -> Record:
    causes = sorted(hours, key=lambda cause: cause == "closed")  # last, so that no released CSV column moves
    return {f"{cause}_hours": rounded(hours[cause], PLACES) for cause in causes}


def job_records(jobs: Sequence[JobUsage], scope: Scope) -> Iterator[Record]:
    for job, name in with_job_names(jobs, scope):
        labels = {"tenant": job.labels.tenant, "person": job.labels.person, "tier": job.labels.tier}
        described = {"job": job.job_id, "name": name, **labels, "pool": " ".join(job.pools), "size": job.labels.size}
        yield described | hours_record(job.total) | cost_record(job.total)


def wait_records(waits: Sequence[Wait], scope: Scope) -> Iterator[Record]:
    for wait, name in with_job_names(waits, scope):
        labels = {label: getattr(wait.labels, label) for label in ("tenant", "person", "tier", "pool", "size")}
        times = {"since": wait.since, "until": wait.until, "wait_s": round(wait.seconds, 3)}
        yield (
            {"job": wait.job_id, "name": name, **labels, "kind": wait.kind, "state": wait.state}
            | times
            | causes_record(wait.causes)
        )


def usage_table(usage: Usage, by: str) -> Iterator[Record]:
    scope = usage.scope
    records: Iterable[Record]
    if by == "job":
        records = job_records(usage.ranked_jobs, scope)
    elif by == "time":
        used = zip(bucket_records(scope), usage.over_time, strict=True)
        records = (when | hours_record(hours) | cost_record(hours) for when, hours in used)
    else:
        dimensions = by.split("-")
        records = (
            dict(zip(dimensions, group.names, strict=True))
            | {"jobs": group.jobs}
            | hours_record(group.total)
            | cost_record(group.total)
            for group in usage.by(*dimensions)
        )
    return (_for_people(record) | {"currency": settings.FAIRWAY_CURRENCY} for record in records)


def waits_table(waits: Waits, by: str) -> Iterator[Record]:
    records: Iterable[Record]
    if by == "job":
        records = wait_records(waits.each, waits.scope)
    elif by == "time":
        buckets = zip(bucket_records(waits.scope), waits.over_time, waits.causes_over_time, strict=True)
        records = (when | vars(figures) | causes_record(hours) for when, figures, hours in buckets)
    else:
        records = (
            {by: group.name}
            | vars(group.to_start)
            | {f"resume_{name}": value for name, value in vars(group.to_resume).items()}
            | causes_record(group.causes)
            for group in waits.by(by)
        )
    return map(_for_people, records)


def bucket_records(scope: Scope) -> list[Record]:
    return [{"start": start, "end": end} for start, end in scope.period.buckets]


def _for_people(record: Record) -> Record:
    return record | ({"size": describe_label("size", record["size"])} if "size" in record else {})
