"""A web process or a worker that freezes inside a transaction loses its locks."""

import signal
import subprocess
import sys

import psycopg
import pytest

from tests.support.serving import environment
from tests.support.waiting import TIMEOUT_S

STARTS = {
    "web": "import portal.wsgi",
    "worker": "from portal.celery import app; app.WorkController(pool='solo')",
}
STALLS = {
    "between two statements": "",
    "in a long answer": "connection.connection.pgconn.send_query(b\"SELECT repeat('x', 50000000)\")",
}
FREEZE = """
import signal
{start}
from django.db import connection, transaction
with transaction.atomic():
    connection.cursor().execute("SELECT pg_advisory_xact_lock(1)")
    {stall}
    print("locked", flush=True)
    signal.raise_signal(signal.SIGSTOP)
"""


@pytest.mark.parametrize(("start", "stall"), list(zip(STARTS, STALLS, strict=True)))
def test_a_stalled_transaction_loses_its_locks_after_the_lease_duration(postgres_url, tmp_path, start, stall):
    command = [sys.executable, "-c", FREEZE.format(start=STARTS[start], stall=STALLS[stall])]
    settings = environment(tmp_path, DATABASE_URL=postgres_url, FAIRWAY_CYCLE_LEASE_SECONDS="2")
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as frozen:
        try:
            assert frozen.stdout.readline() == "locked\n"
            with psycopg.connect(postgres_url, options=f"-c lock_timeout={TIMEOUT_S}s") as other:
                other.execute("SELECT pg_advisory_xact_lock(1)")
            assert frozen.poll() is None
        finally:
            frozen.send_signal(signal.SIGKILL)
