"""Reads and prunes the change log, which tells each cache which rows were written since it last looked.

Entries do not become visible in order. On PostgreSQL an old transaction can commit after a newer one, and on both
databases a transaction sees its own entries, which may yet be rolled back. So a reader's `Cursor` has three parts:

- The *mark* is the newest entry before which no other can still appear. If it is later found missing, the log was
  pruned, rolled back or restored past it, and the reader must reload everything.
- The *open* positions are those at which entries can still appear or vanish: all after the *horizon*, and those of the
  transactions that were running. Only they are read, so a long transaction does not make a reader go back to the mark.
- The *pending* entries are those that it saw at open positions. A row has changed if another entry for it has appeared
  at one, or if a pending one has vanished.
"""

from collections.abc import Collection
from typing import NamedTuple

from django.db import connection, models

from scheduling.models import Change
from scheduling.snapshot.triggers import LOG, LOGGED_TABLES

ENTRIES_KEPT = 100_000  # a reader that is further behind loses little by reloading everything
UNCOMMITTED_ENTRIES = 1000  # on SQLite, how many a transaction can roll back before readers must reload everything

# SQLite has one writer at a time, so there the newest entry is always the mark.
IS_SETTLED = {"postgresql": '"position" < pg_snapshot_xmin(pg_current_snapshot())::text::bigint', "sqlite": "TRUE"}
HORIZON_AND_RUNNING = {
    "postgresql": """
        pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1,
        ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)
            || pg_current_xact_id_if_assigned()::text::bigint
    """,
    "sqlite": 'mark."position", NULL',
}
# A restore or a failover can keep the mark, and yet give out transaction ids that come before it.
DATABASE_IDENTITY = {
    "postgresql": f"extract(epoch FROM pg_postmaster_start_time())::text || '{LOG}'::regclass::oid",
    "sqlite": "''",
}


Entry = tuple[int, int, str, int]  # position, token, table and row id


class Cursor(NamedTuple):
    """A reader's place in the log. Its fields have only built-in types, so that they can be stored in Redis."""

    database: str
    position: int  # of the mark
    token: int
    horizon: int
    running: frozenset[int]
    pending: frozenset[Entry]


Changes = dict[type[models.Model], set[int]]  # the ids of the rows that have changed, for each table that has any


def read_changes(tables: Collection[type[models.Model]], since: Cursor | None) -> tuple[Cursor | None, Changes | None]:
    """Returns a new cursor, and what has changed in these tables. None for the changes means that anything may have.

    Call it before reading the rows, so that a write in between is reported next time.
    """
    by_name = {model._meta.db_table: model for model in tables if model in LOGGED_TABLES}
    if len(by_name) < len(tables):
        raise LookupError("A table that is cached must be in LOGGED_TABLES.")
    old_mark, old_horizon = ((since.position, since.token), since.horizon) if since else ((None, None), None)
    was_running = sorted(since.running) if since else []
    or_running = 'OR entry."position" = %s ' * len(was_running)
    with connection.cursor() as database:
        database.execute(
            f"""
            SELECT {DATABASE_IDENTITY[connection.vendor]}, mark."position", mark.token,
                {HORIZON_AND_RUNNING[connection.vendor]},
                EXISTS (SELECT 1 FROM {LOG} WHERE "position" = %s AND token = %s),
                entry."position", entry.token, entry."table", entry.row_id
            FROM ({_select_mark('"position", token')}) AS mark
            LEFT JOIN {LOG} AS entry ON entry."table" IN ({", ".join(["%s"] * len(by_name))})
                AND (entry."position" > coalesce(%s, mark."position") {or_running})
            """,
            [*old_mark, *by_name, old_horizon, *was_running],
        )
        rows = database.fetchall()
    if not rows:
        return None, None
    identity, position, token, horizon, running, has_old_mark = rows[0][:6]
    if since and not (has_old_mark and identity == since.database and horizon >= since.horizon):
        return read_changes(tables, None)
    may_be_uncommitted = connection.vendor == "sqlite" and connection.in_atomic_block
    if since and may_be_uncommitted and position - since.position <= UNCOMMITTED_ENTRIES:
        # The mark stays, or each preview, by its rollback, would cause a reload.
        position, token, horizon = since.position, since.token, since.horizon
    running = frozenset(filter(None, running or ()))
    entries: set[Entry] = {row[6:] for row in rows if row[6] is not None}
    pending = frozenset(entry for entry in entries if entry[0] > horizon or entry[0] in running)
    cursor = Cursor(identity, position, token, horizon, running, pending)
    if since is None:
        return cursor, None
    changes: Changes = {}
    for _, _, table, row_id in entries ^ since.pending:
        changes.setdefault(by_name[table], set()).add(row_id)
    return cursor, changes


def prune_change_log() -> None:
    """Deletes all but the newest entries. It keeps the present mark, without which no reader could keep its place."""
    newest_first = Change.objects.order_by("-position").values_list("position", flat=True)
    with connection.cursor() as database:
        if connection.vendor == "postgresql":
            # Entries that a dump brought from another server can be ahead of every transaction here.
            database.execute(f"""
                DELETE FROM {LOG} WHERE "position" > pg_snapshot_xmax(pg_current_snapshot())::text::bigint
                AND "position" IS DISTINCT FROM pg_current_xact_id_if_assigned()::text::bigint
            """)
        for oldest in newest_first[ENTRIES_KEPT : ENTRIES_KEPT + 1]:
            mark = _select_mark('"position"')
            database.execute(f'DELETE FROM {LOG} WHERE "position" <= %s AND "position" < ({mark})', [oldest])


def _select_mark(columns: str) -> str:
    return f'SELECT {columns} FROM {LOG} WHERE {IS_SETTLED[connection.vendor]} ORDER BY "position" DESC LIMIT 1'
