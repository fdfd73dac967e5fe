"""Whole control cycles on PostgreSQL, with the engine benchmark's fleet and jobs as rows, on a simulated cluster.

After cycles have settled the generated queue, each measured one follows 100 changes: 40 running jobs end, 50 are
submitted and 10 waiting ones are cancelled. The portal's clock moves 5 s between cycles, so that these include the
engine's periodic cycles and the metering of use. The simulated cluster's own work counts in the time.
"""

import os
import tempfile
import time
from datetime import UTC, datetime, timedelta
from random import Random
from statistics import median

import django
from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from tests.benchmarks.scale.figures import Figure, peak_memory
from tests.support.engine.generated import NOW, busy_cluster
from tests.support.stores import postgres_server

CYCLES, STEP, MAX_SETTLING_CYCLES = 30, timedelta(seconds=5), 60
ENDED, SUBMITTED, CANCELLED = 40, 50, 10


def measure(size):
    with postgres_server(durable=True) as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            DATABASE_URL=postgres.url, REDIS_URL="", FAIRWAY_DATA_DIR=folder, DJANGO_SETTINGS_MODULE="portal.settings"
        )
        django.setup()
        call_command("migrate", verbosity=0)
        yield from _figures(size)


def _figures(size):
    from scheduling.control.cycle import run_cycle
    from scheduling.models import Attempt
    from tests.benchmarks.scale.rows import StoredCluster
    from tests.support.world import Clock, recorded_writes

    clock = Clock()
    clock.now, timezone.now = datetime.fromtimestamp(NOW, UTC), lambda: clock.now
    stored, chance = StoredCluster(busy_cluster(size)), Random(1)
    connection.cursor().execute("VACUUM ANALYZE")

    def cycle():
        """Runs a cycle, and returns its time and its writes other than those to the cluster's status row."""
        with recorded_writes() as writes:
            began = time.perf_counter()
            run_cycle(stored.cluster.pk)
            seconds = time.perf_counter() - began
        return seconds, [sql for sql in writes if not sql.startswith('UPDATE "scheduling_clusterstatus"')]

    first_s, _ = cycle()
    assert any(not cycle()[1] for _ in range(MAX_SETTLING_CYCLES)), "the cycles never settled"
    idle_s, idle_writes = cycle()
    seconds, before = [], Attempt.objects.count()
    for _ in range(CYCLES):
        clock.now += STEP
        stored.change(chance, ENDED, SUBMITTED, CANCELLED)
        seconds.append(cycle()[0])
    assert Attempt.objects.filter(outcome="succeeded").exclude(ended_at=None).count() >= CYCLES * ENDED
    assert Attempt.objects.count() > before + CYCLES
    yield Figure("after 100 changes, p50", median(seconds), "s", at_most=2)
    yield Figure("after 100 changes, longest", max(seconds), "s", at_most=2)
    yield Figure("idle", idle_s, "s")
    yield Figure("idle, writes beside its lease", len(idle_writes), "statements", at_most=0)
    yield Figure("a new worker's first", first_s, "s")
    yield peak_memory()
