"""Follows a job to its end, and prints its pending reason, each start and stop, and its log."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from portal.cli.client.exits import Exit, Problem
from portal.cli.client.output import say, seconds_until, show_log
from portal.cli.client.rest import PortalClient
from tenants.formats.units import rough_duration

Job = dict[str, Any]  # as the API writes it
Chunk = dict[str, Any]  # of a log

FOLLOW_RETRY_S = 600  # jobs run on while the portal restarts, and so should their pipelines
FIRST_POLL_S, RUNNING_POLL_S, WAITING_POLL_S = 0.1, 1, 3
SAME_REASON_EVERY_S = 60  # a reason's figures change with every job that comes or goes
ENDINGS = {
    "succeeded": "succeeded",
    "failed": "failed",
    "infrastructure": "failed, through no fault of its program",
    "never_started": "never started",
    "cancelled": "was cancelled",
}


@dataclass
class LogReader:
    """Reads one worker's log across attempts, and repeats nothing."""

    job_id: int
    show: Callable[[Chunk], None]
    worker: str | None = None
    only_attempt: int | None = None
    _cursors: dict[int, str] = field(default_factory=dict)
    _finished: set[int] = field(default_factory=set)

    def read(self, portal: PortalClient, attempt: int) -> bool:
        """Shows what is new, and returns whether that attempt will print no more."""
        if self.only_attempt not in (None, attempt) or attempt in self._finished:
            return True
        path = f"jobs/{self.job_id}/logs/follow/"
        chunk = portal.get(path, attempt=attempt, worker=self.worker, cursor=self._cursors.get(attempt))
        if self.worker and attempt not in self._cursors and chunk["is_absent"]:
            say(f"Attempt {attempt} is too small to have worker {chunk['worker']}.")
        self._cursors[attempt] = chunk["cursor"]
        if chunk["text"] or chunk["skipped"]:
            self.show(chunk)
        if chunk["finished"]:
            self._finished.add(attempt)
        return bool(chunk["finished"])


def print_chunk(chunk: Chunk, *, err: bool = False) -> None:
    if chunk["skipped"]:
        say(f"{chunk['skipped']:,} characters of worker {chunk['worker']}'s log are no longer kept.")
    show_log(chunk["text"], err=err)


@dataclass
class ProgressPrinter:
    """Prints each start, stop and pending reason of a job once."""

    _said: set[tuple[int, str]] = field(default_factory=set)
    _reason: tuple[int, str] = (0, "")
    _reason_text: str = ""
    _reason_at: float = 0

    def start(self, job: Job, attempt: dict[str, Any]) -> None:
        nodes, saved = list(dict.fromkeys(attempt["nodes"])), attempt["resumed_from"]
        where = ", ".join(nodes) if len(nodes) <= 3 else f"{len(nodes)} nodes"
        if job["spec"]["min_workers"]:
            where += f", with {attempt['workers']} of {job['spec']['workers']} workers"
        self._once(attempt, "start", f"starts on {where}" + (f", from {saved['path']}." if saved else "."))

    def stop(self, attempt: dict[str, Any]) -> None:
        self._once(attempt, "stop", f"ended: {describe_outcome(attempt)}")

    def wait(self, job: Job) -> None:
        if not (waiting := job["waiting"]):
            return
        reason, now = (len(job["attempts"]), waiting["code"]), time.monotonic()
        is_due = waiting["text"] != self._reason_text and now - self._reason_at > SAME_REASON_EVERY_S
        if reason != self._reason or is_due:
            self._reason, self._reason_text, self._reason_at = reason, waiting["text"], now
            say(f"Waiting: {describe_wait(waiting)}")

    def _once(self, attempt: dict[str, Any], event: str, text: str) -> None:
        if (attempt["number"], event) not in self._said:
            self._said.add((attempt["number"], event))
            say(f"Attempt {attempt['number']} {text}")


def describe_outcome(attempt: dict[str, Any]) -> str:
    reason = f" ({attempt['reason']})" if attempt["reason"] else ""
    lost = f" It lost {rough_duration(attempt['lost_seconds'])} of work." if attempt["lost_seconds"] >= 1 else ""
    return f"{attempt['outcome']}{reason}.".replace("_", " ") + f" {attempt['message']}".rstrip() + lost


def describe_wait(waiting: dict[str, Any]) -> str:
    """Describes the pending reason, queue position and start estimate of a waiting job or a dry run."""
    sentences = [waiting["text"]]
    if waiting["position"]:
        sentences.append(f"It is number {waiting['position']:,} in the queue.")
    if waiting["estimated_start"]:
        guess = "A rough guess at" if waiting["estimate_is_rough"] else "An estimate of"
        sentences.append(f"{guess} its start: in {rough_duration(max(0, seconds_until(waiting['estimated_start'])))}.")
    elif waiting.get("estimate_is_pending"):
        sentences.append("Its start has not been worked out yet.")
    return " ".join(sentences)


def follow(portal: PortalClient, job_id: int, log: LogReader | None, *, timeout_s: float | None = None) -> Job:
    """Polls a job until it has ended and its log is read, and returns it.

    If `log` is for one attempt only, it returns once that attempt's log is read.
    """
    progress, began = ProgressPrinter(), time.monotonic()
    pause = FIRST_POLL_S
    while True:
        job: Job = portal.get(f"jobs/{job_id}/")
        if timeout_s is None:
            portal = replace(portal, default_retry_s=FOLLOW_RETRY_S)  # only now that the address is known to be right
        read_up_to = _print_attempts(portal, job, progress, log)
        if read_up_to == len(job["attempts"]):
            if job["result"]:
                return _await_failure_details(portal, job)
            progress.wait(job)
        if log and log.only_attempt and read_up_to >= log.only_attempt:
            return job
        pause = min(pause * 1.3, WAITING_POLL_S if job["waiting"] else RUNNING_POLL_S)
        if timeout_s is not None and not job["result"]:
            if (left := began + timeout_s - time.monotonic()) <= 0:
                detail = f"Job {job_id} is still {job['state']} after {rough_duration(timeout_s)}."
                raise Problem(Exit.STILL_GOING, "still_going", detail)
            pause = min(pause, left)
        time.sleep(pause)


def report_result(job: Job, *, own_code: bool = False) -> int:
    """Prints how the job ended, and returns the status to exit with."""
    result, failure = job["result"], job["failure"]
    if result == "failed" and failure and failure["last_lines"] and failure["worker"] != _first_worker(job):
        say(f"The last lines of worker {failure['worker']}, which failed first:")
        show_log(failure["last_lines"].rstrip("\n") + "\n", err=True)
    say(f"Job {job['id']} {ENDINGS[result]}. {job['message']}".rstrip())
    if own_code and result == "failed" and 0 < (job["exit_code"] or 0) < 256:
        return int(job["exit_code"])
    return Exit[result.upper()]


def _first_worker(job: Job) -> str:
    """Returns the name of the worker whose log is followed."""
    return f"{job['roles'][0]['name']}-0" if len(job["roles"]) > 1 else "0"


def _await_failure_details(portal: PortalClient, job: Job) -> Job:
    """Returns a finished job once its exit code and result are final.

    For a failed job, the portal takes both from logs that it reads just after the job has ended.
    """
    if job["state"] != "failed" or not job["attempts"]:
        return job
    unshown = LogReader(job["id"], lambda chunk: None)
    while not unshown.read(portal, job["attempts"][-1]["number"]):
        time.sleep(RUNNING_POLL_S)
    return dict(portal.get(f"jobs/{job['id']}/"))


def _print_attempts(portal: PortalClient, job: Job, progress: ProgressPrinter, log: LogReader | None) -> int:
    """Prints what is new of each attempt in order, and returns how many have ended and been printed in full."""
    for done, attempt in enumerate(job["attempts"]):
        progress.start(job, attempt)
        if (log and not log.read(portal, attempt["number"])) or not (attempt["ended_at"] or job["result"]):
            return done
        if not (job["result"] and attempt is job["attempts"][-1]):
            progress.stop(attempt)
    return len(job["attempts"])
