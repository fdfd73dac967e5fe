"""The database triggers that add every write to a cached table to the change log.

Triggers, unlike Django's signals, also see `QuerySet.update`, bulk writes and raw SQL, and they commit or roll back
with the write itself. Only TRUNCATE passes them by: whoever truncates one of these tables truncates the log too.
"""

from collections.abc import Iterator
from typing import Any

from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from scheduling.models import Attempt, Catalog, Change, Checkpoint, Job, Node, SimulatedState
from tenants.models import Cluster, Grant, PersonCap, Pool, Quota, Tenant, Tier

# Each table that is logged, with the column whose value is an entry's `row_id`.
LOGGED_TABLES: dict[type[models.Model], str] = {
    **dict.fromkeys((Job, Attempt, Node, Cluster, Pool, Tenant, Tier, Quota, Grant, PersonCap), "id"),
    **dict.fromkeys((Catalog, SimulatedState), "cluster_id"),
    Checkpoint: "attempt_id",  # checkpoints are cached as part of their attempt
}
LOG = Change._meta.db_table
INSERT = f'INSERT INTO {LOG} ("position", token, "table", row_id)'
POSITION_AND_TOKEN = {
    "postgresql": "pg_current_xact_id()::text::bigint, (random() * 2 ^ 53)::bigint",
    "sqlite": f'(SELECT coalesce(max("position"), 0) + 1 FROM {LOG}), random()',
}
LIST_TRIGGERS = {
    "postgresql": "SELECT tgname FROM pg_trigger WHERE pg_table_is_visible(tgrelid)",
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
}


def install_triggers(using: str, **signal: Any) -> None:
    """Creates the triggers that are missing. It runs after each `migrate`, as SQLite loses those of an altered table.

    Writes made without a trigger were not logged, so the log then starts afresh, and every cache reloads.
    """
    connection = connections[using]
    if LOG not in connection.introspection.table_names():  # migrated only part of the way
        return
    with connection.cursor() as cursor:
        cursor.execute(LIST_TRIGGERS[connection.vendor])
        present = {name for (name,) in cursor.fetchall()}
        missing = [statements for name, statements in _define_triggers(connection) if name not in present]
        for statements in missing:  # not in one transaction, whose table locks could deadlock with a running portal
            for statement in statements:
                cursor.execute(statement)
        if missing or not Change.objects.using(using).exists():
            with transaction.atomic(using):
                cursor.execute(f"DELETE FROM {LOG}")
                # A reader keeps its place by an entry, so there must always be one.
                cursor.execute(f"{INSERT} VALUES ({POSITION_AND_TOKEN[connection.vendor]}, '', 0)")


def _define_triggers(connection: BaseDatabaseWrapper) -> Iterator[tuple[str, list[str]]]:
    """Yields each trigger's name, and the statements that create it. One whose definition changes needs a new name."""
    for model, column in LOGGED_TABLES.items():
        table = model._meta.db_table
        log = f"{INSERT} SELECT {POSITION_AND_TOKEN[connection.vendor]}, '{table}',"
        old, new = f"{log} OLD.{column};", f"{log} NEW.{column};"
        moved = f"{log} OLD.{column} WHERE OLD.{column} <> NEW.{column};"
        for event, body in {"insert": new, "update": f"{moved} {new}", "delete": old}.items():
            name = f"log_{event}_{table}"
            trigger = f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW"
            if connection.vendor == "sqlite":
                yield name, [f"{trigger} BEGIN {body} END"]
            else:
                function = f"{name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NULL; END $$"
                yield name, [f"CREATE OR REPLACE FUNCTION {function}", f"{trigger} EXECUTE FUNCTION {name}()"]
