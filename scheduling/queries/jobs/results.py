"""Classifies how jobs ended and which worker failed first, to tell a program's failure from the infrastructure's."""

import re
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from django.db import models
from django.db.models import Max, Prefetch, Q

from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, GpuFault, Job, LogTail, Node
from tenants.actor import SCHEDULER, Actor

Blame = Literal["code", "node", "unknown"]
Outcome = Attempt.Outcome

LAST_LINES, MAX_CHARACTERS = 15, 4000
FAULT_LAG = timedelta(minutes=2)  # a GPU's fault is sampled, so it can be seen after the crash that it caused
HARDWARE_ERRORS = re.compile(r"uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost", re.IGNORECASE)
SIGNAL_EXIT_OFFSET = 128  # a shell's exit code for a signal is this plus its number
SIGNALS = {member.value: member.name for member in signal.Signals}
EXIT_CODE = re.compile(r"exited with code ([0-9]{1,10})")


@dataclass(frozen=True)
class Failure:
    """The diagnosis of one failed attempt, with the first worker to fail and the end of its log."""

    attempt: int
    blame: Blame
    text: str
    worker: str | None = None
    node: str | None = None
    exit_code: int | None = None
    last_lines: str = ""
    tied_with: tuple[str, ...] = ()  # workers that failed in the same second, the cluster's resolution

    @property
    def signal(self) -> str:
        return SIGNALS.get((self.exit_code or 0) - SIGNAL_EXIT_OFFSET, "")


def get_latest_failure(job: Job, actor: Actor = SCHEDULER) -> Failure | None:
    """Returns the diagnosis of the job's last stopped attempt, or None if that attempt did not fail."""
    attempt = job.attempts.exclude(outcome="").last()
    if attempt and attempt.outcome in (Outcome.NODE_FAILED, Outcome.GPU_FAULT):
        return Failure(attempt.number, "node", f"{attempt.message} That used none of its retries.")
    if not attempt or attempt.outcome != Outcome.FAILED:
        return None
    failed = sort_by_failure_time(attempt.log_tails.filter(failed=True))
    if not failed:
        return Failure(attempt.number, "unknown", f"{attempt.message} No failed worker was found to look into.")
    first, *others = failed
    log = mask_for(job, actor).text(first.text)
    lines = "\n".join(log.rstrip("\n").split("\n")[-LAST_LINES:])[-MAX_CHARACTERS:]
    tied = tuple(other.worker for other in others if other.failed_at == first.failed_at)
    blame, text = _assign_blame(job, attempt, first)
    return Failure(attempt.number, blame, text, first.worker, first.node or None, first.exit_code, lines, tied)


def sort_by_failure_time(tails: Iterable[LogTail]) -> list[LogTail]:
    return sorted(tails, key=lambda tail: tail.failed_at.timestamp() if tail.failed_at else 0)


def _assign_blame(job: Job, attempt: Attempt, first: LogTail) -> tuple[Blame, str]:
    """Returns what is to blame for a failure, and the evidence.

    A fault on any of the attempt's nodes counts, because the first worker to fail is often one that was waiting for a
    dead peer.
    """
    during = attempt.started_at, (attempt.notice_at or attempt.started_at) + FAULT_LAG
    nodes = job.cluster.nodes.filter(name__in=set(attempt.nodes))
    if fault := GpuFault.objects.filter(node__in=nodes, seen_at__range=during).select_related("node").first():
        return "node", f"A GPU of {fault.node} reported XID {fault.xid} ({fault.meaning}) at about that time."
    if down := nodes.filter(down_since__range=during).first():
        return "node", f"{down} went down at about that time."
    if first.exit_reason == "OOMKilled":
        return "code", "It was killed for using more memory than it was given. Ask for more, or use less."
    if first.exit_code is None:
        return "unknown", f"The node ended it, or never started it. {attempt.message}"
    if error := HARDWARE_ERRORS.search(first.text[-MAX_CHARACTERS:]):
        return "node", f"Its log reports a hardware error: “{error[0]}”."
    return "code", "No fault is known on its nodes, so look at the program, its data and its settings."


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
