"""Copies an embedded portal's rows into an empty PostgreSQL database, whatever tables there are."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from django.apps import apps
from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType
from django.core.management.color import no_style
from django.db import DEFAULT_DB_ALIAS, DataError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import F, Field, JSONField, Model, TextField
from django.db.models.functions import Cast

from portal.storage.sequences import last_id, set_last_id
from portal.storage.versions import is_migrated, require_known_version
from scheduling.models import Change
from tenants.errors import Conflict, Refusal
from tenants.models import Tier

SOURCE = "embedded"
ROWS_AT_A_TIME = 500
FILLED_BY_MIGRATING = (Change, ContentType, Permission, Tier)


def move_to_postgres(database: Path) -> dict[str, int]:
    """Copies all rows into the migrated default database in one transaction, and returns the count for each table."""
    target = connections[DEFAULT_DB_ALIAS]
    models = [
        model for model in apps.get_models(include_auto_created=True) if model._meta.managed and not model._meta.proxy
    ]
    with closing(_open(database)) as source, transaction.atomic(SOURCE), transaction.atomic():
        require_known_version(source, database)
        if not is_migrated(source):
            text = f"{database} is of an older version. Run `fairway admin export` without DATABASE_URL to migrate it."
            raise Conflict("older_version", text)
        _clear(target, models)
        # The change log is not copied: the triggers write a new one as the rows arrive.
        counts = {model._meta.db_table: _copy(model, source, target) for model in models if model is not Change}
    with target.cursor() as cursor:  # otherwise PostgreSQL would plan the first queries for empty tables
        cursor.execute(f"ANALYZE {', '.join(map(target.ops.quote_name, counts))}")
    return counts


def _open(database: Path) -> BaseDatabaseWrapper:
    # Its transaction takes the write lock, so nothing can be added behind the copy.
    options = {"transaction_mode": "IMMEDIATE", "timeout": 20}
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": database, "OPTIONS": options}
    connections.settings[SOURCE] = connections.settings[DEFAULT_DB_ALIAS] | sqlite
    return connections[SOURCE]


def _clear(target: BaseDatabaseWrapper, models: list[type[Model]]) -> None:
    """Locks and empties the target's tables. It refuses if they hold more than migrating puts there."""
    tables = [model._meta.db_table for model in models]
    with target.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {', '.join(map(target.ops.quote_name, tables))}")
    for model in models:
        if model not in FILLED_BY_MIGRATING and model._base_manager.exists():
            text = f"The PostgreSQL database is in use: {model._meta.db_table} has rows. Create an empty one."
            raise Conflict("portal_not_empty", text)
    target.ops.execute_sql_flush(target.ops.sql_flush(no_style(), tables))


def _copy(model: type[Model], source: BaseDatabaseWrapper, target: BaseDatabaseWrapper) -> int:
    table, quoted = model._meta.db_table, target.ops.quote_name
    fields = [field for field in model._meta.local_concrete_fields if not field.generated]
    columns = ", ".join(quoted(str(field.column)) for field in fields)
    try:
        with (
            target.cursor() as cursor,
            target.wrap_database_errors,
            cursor.copy(f"COPY {quoted(table)} ({columns}) FROM STDIN") as copy,
        ):
            for row in _rows(model, fields, target):
                copy.write_row(row)
    except DataError as error:  # SQLite enforces no column's length or range
        raise Refusal("unstorable", f"PostgreSQL cannot hold a value in {table}: {error}") from None
    if model._meta.auto_field:
        set_last_id(target, model, last_id(source, model))
    read, written = model._base_manager.using(SOURCE).count(), model._base_manager.count()
    if read != written:
        raise Conflict("rows_differ", f"{table} has {read:,} rows, and {written:,} arrived.")
    return written


def _rows(model: type[Model], fields: list["Field[Any, Any]"], target: BaseDatabaseWrapper) -> Iterator[list[Any]]:
    """Yields a table's rows as the target takes them. JSON is copied as text, which keeps its null apart from SQL's."""
    as_text = [isinstance(field, JSONField) for field in fields]
    columns = [Cast(f.attname, TextField()) if text else F(f.attname) for f, text in zip(fields, as_text, strict=True)]
    for row in model._base_manager.using(SOURCE).order_by("pk").values_list(*columns).iterator(ROWS_AT_A_TIME):
        yield [
            value if text else field.get_db_prep_save(value, target)
            for field, text, value in zip(fields, as_text, row, strict=True)
        ]
