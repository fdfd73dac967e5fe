"""Helpers for the engine's benchmarks: a timer, percentiles, and the verification of a plan."""

import time
from contextlib import contextmanager
from math import ceil

from scheduling.engine.verify.checks import verified


@contextmanager
def timed(milliseconds):
    """Appends the block's CPU time to the list.

    The engine never waits, so that is its wall-clock time on an idle machine.
    """
    before = time.process_time()
    yield
    milliseconds.append(1000 * (time.process_time() - before))


def percentile(values, percent):
    return sorted(values)[ceil(len(values) * percent / 100) - 1]


def verify_and_apply(snapshot, decided, now):
    """Applies a plan to the snapshot, and raises if any decision breaks an invariant."""
    for decision in verified(snapshot, decided.decisions, now):
        snapshot.apply(decision, now)
    snapshot.remember(decided, now)
