"""Every page and GET endpoint on PostgreSQL, with 1,000,000 finished jobs over a year and a busy fleet of 1,024 GPUs.

Nothing keeps a response. A process does keep the archive's columns once it has read them, so each page's first view
is timed apart, without them.
"""

import os
import tempfile
from contextlib import contextmanager

import django
from django.core.management import call_command
from django.utils import timezone

from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.benchmarks.scale.queries import MENU_PERIOD, WHOLE_YEAR, list_paths, report_paths
from tests.support.stores import postgres_server

JOBS, TARGET_MS = 1_000_000, 300


@contextmanager
def empty_portal():
    """Sets Django up on a new PostgreSQL database, and yields a frozen clock."""
    with postgres_server() as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            DATABASE_URL=postgres.url, REDIS_URL="", FAIRWAY_DATA_DIR=folder, DJANGO_SETTINGS_MODULE="portal.settings"
        )
        django.setup()
        call_command("migrate", verbosity=0)
        from tests.support.world import Clock

        clock = Clock()
        timezone.now = lambda: clock.now
        yield clock


def measure(size):
    with empty_portal() as clock:
        from tests.benchmarks.scale.year_old_portal import build

        jobs = round(JOBS * size)
        world, ids, archiving_s = build(clock, jobs)
        groups = visits_of(world, ids, jobs)
        yield from _figures(groups)
        yield Figure("archiving, as after an upgrade", jobs / archiving_s, "jobs/s")
        yield peak_memory()


def visits_of(world, ids, jobs):
    from tests.benchmarks.scale.visits import Visit, Visitor, every_path

    groups = {}
    for role, plain in every_path(ids).items():
        visitor = Visitor(world, role)
        for group, paths in {
            "plain addresses": plain,
            "filters, searches and late pages": list_paths(jobs, world.clock.now),
            "reports over 90 days": report_paths(MENU_PERIOD, role == "admin"),
            "reports over the whole year": report_paths(WHOLE_YEAR, role == "admin"),
        }.items():
            groups.setdefault(group, []).extend(Visit(visitor, path) for path in paths)
    return groups


def _figures(groups):
    from scheduling.simulator.figures import percentile
    from tests.benchmarks.scale.visits import VIEWS, time_visits

    for group, visits in groups.items():
        time_visits(visits)
        yield Figure(f"{group}: the worst page's p95", max(visit.p95 for visit in visits), "ms", at_most=TARGET_MS)
        yield Figure(f"{group}: the worst first view", max(visit.first_ms for visit in visits), "ms")
    every = [visit for visits in groups.values() for visit in visits]
    pooled = [ms for visit in every for ms in visit.later_ms[:VIEWS]]
    yield Figure("all pages pooled, p95", percentile(pooled, 95), "ms", at_most=TARGET_MS)
    yield Figure("pages timed", len(every), "")
    yield Figure(f"pages over {TARGET_MS} ms", sum(visit.p95 > TARGET_MS for visit in every), "")
