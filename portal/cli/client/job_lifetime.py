"""Ties a job's life to this process: a signal cancels it, and its lease expires if the process is killed."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FrameType
from typing import Any

from portal.cli.client.exits import Exit, Problem
from portal.cli.client.output import say
from portal.cli.client.rest import PortalClient
from tenants.formats.units import parse_duration

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
CANCEL_TIMEOUT_S = 3  # a cancelled CI step has about ten seconds before it is killed
MAX_RENEWAL_INTERVAL_S = 30


class Interrupted(BaseException):
    """Raised in the main thread when a signal arrives."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def on_signal(clean_up: Callable[[], str]) -> Iterator[None]:
    """On a signal or a broken pipe, runs `clean_up`, prints its result, and exits as a shell reports that signal."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        for each in handled:  # runners follow one signal with another, which must not cut the cleaning up short
            signal.signal(each, signal.SIG_IGN)
        raise Interrupted(number)

    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    handled = [number for number in SIGNALS if not (number == signal.SIGHUP and under_nohup)]
    before = {number: signal.signal(number, interrupt) for number in handled}
    try:
        yield
    except (Interrupted, BrokenPipeError) as cause:
        outcome = clean_up()
        with suppress(OSError):  # the signal may mean that the terminal has closed
            say(outcome)
        sys.exit(128 + (cause.number if isinstance(cause, Interrupted) else signal.SIGPIPE))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def cancel_on_interrupt(portal: PortalClient, find_job: Callable[[PortalClient], int]) -> str:
    """Cancels a job with short timeouts, and returns a sentence that says whether that worked."""
    portal = replace(portal, retry_for_s=CANCEL_TIMEOUT_S, timeout_s=CANCEL_TIMEOUT_S, quiet=True)
    try:
        job_id = find_job(portal)
        portal.post(f"jobs/{job_id}/cancel/")
    except Problem as problem:
        return f"Interrupted, but nothing was cancelled. {problem.detail} A job with a lease ends when that lapses."
    return f"Interrupted, so job {job_id} is cancelled."


@contextmanager
def renewing_lease(portal: PortalClient, job: dict[str, Any]) -> Iterator[None]:
    """Renews the job's lease, if it has one, while the block runs.

    A thread does so, since the main one blocks whenever the reader of its output does.
    """
    done = threading.Event()

    def renew(every_s: float) -> None:
        once = replace(portal, retry_for_s=0, timeout_s=max(every_s, CANCEL_TIMEOUT_S), quiet=True)
        while not done.is_set():
            try:
                once.post(f"jobs/{job['id']}/renew/")
            except Problem as problem:
                if problem.status != Exit.UNREACHABLE:
                    return  # the job is over, or is not this token's to keep alive
            done.wait(every_s)

    if lease := job["spec"].get("lease"):
        gap = min(parse_duration(lease) / 4, MAX_RENEWAL_INTERVAL_S)
        threading.Thread(target=renew, args=[gap], daemon=True).start()
    try:
        yield
    finally:
        done.set()
