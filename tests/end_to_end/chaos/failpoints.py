"""Failpoints in the control cycle at which a worker freezes, added by wrapping the product's functions.

A point is armed by a file of its name. The one worker that manages to remove the file freezes there, to be killed or
resumed. A function that has been renamed stops the run at its start.
"""

import re
import signal
import threading
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from importlib import import_module

# Each request that matches is preceded by a point.
REQUESTS = {
    "before creating a Job": r"POST \S+/jobs\?.*",
    "before creating a gang's first pod": r'POST \S+/pods\?.*"name": "run-r\d+-\w+-0".*',
    "between a gang's first pod and its Secret": r"POST \S+/secrets\?.*",
    "between two pods of a gang": r'POST \S+/pods\?.*"name": "run-r\d+-\w+-[1-9]".*',
    "before giving notice": r"PATCH \S+/pods/.*fairway.internal/notice.*",
    "before deleting a Job": r"DELETE \S+/jobs\?.*",
}
# Each request that matches is followed by a point.
ANSWERS = {"after creating a Job": r"POST \S+/jobs\?.*", "between deleting a Job and its pods": r"DELETE \S+/jobs\?.*"}
# The steps of the cycle, each with the point that follows it, and what it must return for that to be of interest.
STEPS = {
    "record_runs": ("after observing", lambda observation: observation.runs),
    "load_snapshot": ("after loading", lambda snapshot: snapshot.waiting),
    "plan": ("after planning", lambda plan: plan.decisions),
    "apply_plan": ("after applying", bool),
    "reconcile_runs": ("after reconciling", lambda _: True),
}
# By step, the point just before a commit. The transaction holds the lease's row.
COMMITS = {
    "record_runs": "in a transaction of observing",
    "apply_plan": "in the transaction of applying",
    "reconcile_runs": "in a transaction of reconciling",
}
POINTS = (*(point for point, _ in STEPS.values()), *COMMITS.values(), *REQUESTS, *ANSWERS)

_step = ContextVar("step", default="")


def install(folder):
    """Wraps the cycle's steps, the lease's transactions and the HTTP client with failpoints."""

    def trigger(point, note=""):
        try:
            (folder / point).unlink()
        except FileNotFoundError:
            return
        (folder / "triggered").write_text(note)
        signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)  # to this thread, so that it goes no further

    cycle = import_module("scheduling.control.cycle")
    for name in STEPS:
        _wrap(cycle, name, partial(_around_step, trigger, name))
    _wrap(import_module("scheduling.control.lease").Lease, "writing", partial(_around_transaction, trigger))
    _wrap(import_module("urllib3").HTTPConnectionPool, "urlopen", partial(_around_request, trigger))


def _wrap(owner, name, around):
    real = getattr(owner, name)
    setattr(owner, name, wraps(real)(lambda *args, **options: around(real, *args, **options)))


def _around_step(trigger, name, real, *args, **options):
    outer = _step.set(name)
    try:
        result = real(*args, **options)
    finally:
        _step.reset(outer)
    point, is_of_interest = STEPS[name]
    if is_of_interest(result):
        trigger(point)
    return result


@contextmanager
def _around_transaction(trigger, real, *args, **options):
    with real(*args, **options):
        yield
        if _step.get() in COMMITS:
            trigger(COMMITS[_step.get()])


def _around_request(trigger, real, pool, method, url, body=None, *args, **options):
    request = f"{method} {url} {body}"
    before, after = ([point for point in some if re.fullmatch(some[point], request)] for some in (REQUESTS, ANSWERS))
    for point in before:
        trigger(point, request)
    answer = real(pool, method, url, body, *args, **options)
    for point in after:
        trigger(point, request)
    return answer
