"""Diagnoses a failed attempt: which worker failed first, and whether the program or a node is to blame."""

import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from scheduling.credentials.masking import mask_for
from scheduling.models import Attempt, GpuFault, Job, LogTail
from tenants.actor import SCHEDULER, Actor

Blame = Literal["code", "node", "unknown"]
Outcome = Attempt.Outcome

LAST_LINES, MAX_CHARACTERS = 15, 4000
FAULT_LAG = timedelta(minutes=2)  # a GPU's fault is sampled, so it can be seen after the crash that it caused
HARDWARE_ERRORS = re.compile(r"uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost", re.IGNORECASE)
SIGNAL_EXIT_OFFSET = 128  # a shell's exit code for a signal is this plus its number
SIGNALS = {member.value: member.name for member in signal.Signals}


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
