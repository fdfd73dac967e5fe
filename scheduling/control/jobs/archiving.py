"""The periodic task that archives and deletes finished jobs. It runs apart from the control cycle."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.conf import settings

from scheduling.actions.jobs.archive import archive_jobs, remove_old_causes, remove_old_jobs
from tenants.actor import SCHEDULER

TIME_LIMIT_S = 20  # for one run; a long backlog takes several


def archive_and_remove_old_jobs() -> None:
    """Archives finished jobs, and then deletes what is older than FAIRWAY_HISTORY_DAYS."""
    steps: list[Callable[..., int]] = [archive_jobs]
    if retention := timedelta(days=settings.FAIRWAY_HISTORY_DAYS):
        steps += [partial(remove_old_jobs, retention), partial(remove_old_causes, retention)]
    deadline = time.monotonic() + TIME_LIMIT_S
    for step in steps:
        while step(actor=SCHEDULER) and time.monotonic() < deadline:
            pass
