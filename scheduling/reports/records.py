"""A report's figures as flat dictionaries, which the API's lists and the CSV files share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.conf import settings

from scheduling.models import Job
from scheduling.reports.gpu_hours import GpuHours, round_to
from scheduling.reports.labels import describe_label
from scheduling.reports.scope import ReportScope
from scheduling.reports.usage import JobUsage, Usage
from scheduling.reports.waits import Wait, Waits

Record = dict[str, Any]
Row = TypeVar("Row", JobUsage, Wait)
PLACES = 6
NAMES_PER_QUERY = 1_000


def with_job_names(rows: Iterable[Row], scope: ReportScope) -> Iterator[tuple[Row, str]]:
    """Yields each row with its job's name, which is empty once the job has been deleted for its age.

    The rows are the scope's, so the reader may know their names, even if the team has since left their department.
    """
    remaining = iter(rows)
    while batch := list(islice(remaining, NAMES_PER_QUERY)):
        jobs = Job.objects.filter(tenant__in=list(scope.teams), pk__in=[row.job_id for row in batch])
        names = dict(jobs.values_list("pk", "name"))
        yield from ((row, names.get(row.job_id, "")) for row in batch)


def hours_record(used: GpuHours) -> Record:
    return {
        "gpu_hours": round_to(used.held, PLACES),
        "guaranteed_gpu_hours": round_to(used.guaranteed, PLACES),
        "borrowed_gpu_hours": round_to(used.borrowed, PLACES),
        "lost_gpu_hours": round_to(used.lost, PLACES),
        "billed_gpu_hours": round_to(used.billed, PLACES),
    }


def cost_record(used: GpuHours) -> Record:
    """Returns the cost and the unpriced hours. If no hour had a rate, the cost is None and not zero."""
    return {"cost": round_to(used.cost, PLACES) if used.priced else None, "unpriced_gpu_hours": used.unpriced}


def usage_record(used: GpuHours) -> Record:
    return hours_record(used) | cost_record(used)


def causes_record(hours: Mapping[str, float]) -> Record:
    causes = sorted(hours, key=lambda cause: cause == "closed")  # last, so that no released CSV column moves
    return {f"{cause}_hours": round_to(hours[cause], PLACES) for cause in causes}


def bucket_records(scope: ReportScope) -> list[Record]:
    return [{"start": start, "end": end} for start, end in scope.period.buckets]


def job_records(jobs: Sequence[JobUsage], scope: ReportScope) -> Iterator[Record]:
    for job, name in with_job_names(jobs, scope):
        labels = {"tenant": job.labels.tenant, "person": job.labels.person, "tier": job.labels.tier}
        described = {"job": job.job_id, "name": name, **labels, "pool": " ".join(job.pools), "size": job.labels.size}
        yield described | usage_record(job.total)


def wait_records(waits: Sequence[Wait], scope: ReportScope) -> Iterator[Record]:
    for wait, name in with_job_names(waits, scope):
        labels = {label: getattr(wait.labels, label) for label in ("tenant", "person", "tier", "pool", "size")}
        described = {"job": wait.job_id, "name": name, **labels, "kind": wait.kind, "state": wait.state}
        times = {"since": wait.since, "until": wait.until, "wait_s": round(wait.seconds, 3)}
        yield described | times | causes_record(wait.causes)


def usage_table(usage: Usage, by: str) -> Iterator[Record]:
    """Returns the rows of a CSV file of usage: one for each job, bucket, or group of the labels that `by` names."""
    records: Iterable[Record]
    if by == "job":
        records = job_records(usage.jobs, usage.scope)
    elif by == "time":
        buckets = zip(bucket_records(usage.scope), usage.over_time, strict=True)
        records = (when | usage_record(used) for when, used in buckets)
    else:
        dimensions = by.split("-")
        records = (
            dict(zip(dimensions, group.names, strict=True)) | {"jobs": group.jobs} | usage_record(group.total)
            for group in usage.by(*dimensions)
        )
    return (_spell_out_size(record) | {"currency": settings.FAIRWAY_CURRENCY} for record in records)


def waits_table(waits: Waits, by: str) -> Iterator[Record]:
    """Returns the rows of a CSV file of waits: one for each wait, bucket, or group of the label that `by` names."""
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
    return map(_spell_out_size, records)


def _spell_out_size(record: Record) -> Record:
    return record | ({"size": describe_label("size", record["size"])} if "size" in record else {})
