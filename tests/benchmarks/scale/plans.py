"""What the engine's benchmarks share: a clock, and the check of a plan."""

import time
from contextlib import contextmanager
from math import ceil

from scheduling.engine.verify.checks import verified


@contextmanager
def timed(milliseconds):
    """Appends to this list. The engine never waits, so its CPU time is its time on a quiet machine's clock."""
    before = time.process_time()
    yield
    milliseconds.append(1000 * (time.process_time() - before))


def percentile(values, percent):
    return sorted(values)[ceil(len(values) * percent / 100) - 1]


def verify_and_apply(snapshot, decided, now):
    """Raises if any decision breaks an invariant."""
    for decision in verified(snapshot, decided.decisions, now):
        snapshot.apply(decision, now)
    snapshot.remember(decided, now)
