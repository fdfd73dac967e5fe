"""One turn of looking after the past. It runs apart from the cycle, and a long backlog takes several turns."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.conf import settings

from scheduling.actions.jobs.archive import archive_jobs, remove_old_causes, remove_old_jobs
from tenants.actor import SCHEDULER

TURN_S = 20


def keep_history() -> None:
    """Archives finished jobs, and then deletes what is older than FAIRWAY_HISTORY_DAYS."""
    steps: list[Callable[..., int]] = [archive_jobs]
    if kept_for := timedelta(days=settings.FAIRWAY_HISTORY_DAYS):
        steps += [partial(remove_old_jobs, kept_for), partial(remove_old_causes, kept_for)]
    until = time.monotonic() + TURN_S
    for step in steps:
        while step(actor=SCHEDULER) and time.monotonic() < until:
            pass
