"""Classifies how jobs ended, so that a pipeline can tell its program's failure from the infrastructure's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import models
from django.db.models import Max, Prefetch, Q

from scheduling.models import Attempt, GpuFault, Job, LogTail, Node
from scheduling.queries.jobs.failures import HARDWARE_ERRORS, MAX_CHARACTERS, get_latest_failure, sort_by_failure_time

EXIT_CODE = re.compile(r"exited with code ([0-9]{1,10})")


class Result(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # the job's own program failed
    INFRASTRUCTURE = "infrastructure"
    NEVER_STARTED = "never_started"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class JobResult:
    result: Result
    exit_code: int | None = None


RESULT_BY_STATE: dict[str, JobResult] = {
    Job.State.SUCCEEDED: JobResult(Result.SUCCEEDED, 0),
    Job.State.CANCELLED: JobResult(Result.CANCELLED),
}


def get_job_results(jobs: Sequence[Job]) -> dict[int, JobResult]:
    """Returns the result of each of these jobs that has finished, by id.

    The number of queries is fixed, except for failures that show a sign of bad hardware.
    """
    found = {job.pk: RESULT_BY_STATE[job.state] for job in jobs if job.state in RESULT_BY_STATE}
    if failed := [job for job in jobs if job.state == Job.State.FAILED]:
        ids = Attempt.objects.filter(job__in=failed).order_by().values("job").annotate(last=Max("pk")).values("last")
        tails = Prefetch("log_tails", LogTail.objects.filter(failed=True))
        last = {attempt.job_id: attempt for attempt in Attempt.objects.filter(pk__in=ids).prefetch_related(tails)}
        unhealthy = Node.objects.filter(Q(down_since__isnull=False) | Q(pk__in=GpuFault.objects.values("node")))
        suspects = set(unhealthy.values_list("name", flat=True))
        found |= {job.pk: _classify_failure(job, last.get(job.pk), suspects) for job in failed}
    return found


def _classify_failure(job: Job, attempt: Attempt | None, suspects: set[str]) -> JobResult:
    """Returns the result of a failed job, given its last attempt and the names of the nodes that are down or faulty."""
    if attempt is None:
        return JobResult(Result.NEVER_STARTED)
    if attempt.outcome != Attempt.Outcome.FAILED:
        return JobResult(Result.FAILED if attempt.outcome == Attempt.Outcome.TIMED_OUT else Result.INFRASTRUCTURE)
    first = next(iter(sort_by_failure_time(attempt.log_tails.all())), LogTail())
    is_suspect = suspects.intersection(attempt.nodes) or HARDWARE_ERRORS.search(first.text[-MAX_CHARACTERS:])
    failure = get_latest_failure(job) if is_suspect else None
    # Logs are stored a moment after the job ends. Until then the exit code is in the attempt's message.
    reported = EXIT_CODE.search(attempt.message)
    exit_code = first.exit_code or (int(reported[1]) if reported else None)
    return JobResult(Result.INFRASTRUCTURE if failure and failure.blame == "node" else Result.FAILED, exit_code)
