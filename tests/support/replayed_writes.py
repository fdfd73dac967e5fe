"""Speeds up a fixture that many tests share, by running its code once and afterwards only the SQL that it wrote."""

from uuid import uuid4

from django.db import connection
from django.utils import timezone

from scheduling.snapshot.triggers import LOG
from tenants.models import Cluster, Tier

_recordings = {}


def run_or_replay(key, build):
    """Calls `build`, or repeats the writes of an earlier call with this key, at the frozen clock's present time.

    It always calls `build` on PostgreSQL, whose ids go on after a rollback, and outside a transaction, where a write
    has further effects as it commits.
    """
    if connection.vendor != "sqlite" or not connection.in_atomic_block:
        build()
        return
    key, now = (key, _describe_database()), connection.ops.adapt_datetimefield_value(timezone.now())
    if key not in _recordings:
        _recordings[key] = _record(build), now, [uid.hex for uid in Cluster.objects.values_list("uid", flat=True)]
        return
    writes, then, uids = _recordings[key]
    fresh = {then: now} | {uid: uuid4().hex for uid in uids}  # a process keeps state by a cluster's uid
    with connection.cursor() as cursor:
        for sql, params in writes:
            cursor.execute(sql, [fresh.get(param, param) for param in params])
            cursor.fetchall()


def _describe_database():
    """Returns the last id of each table, and the tiers, which a flush deletes."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT name, seq FROM sqlite_sequence WHERE name != %s", [LOG])
        return *cursor.fetchall(), *Tier.objects.values_list()


def _record(build):
    writes = []

    def note(execute, sql, params, *rest):
        if sql.startswith(("INSERT", "UPDATE", "DELETE")):
            writes.append((sql, params))
        return execute(sql, params, *rest)

    with connection.execute_wrapper(note):
        build()
    return writes
