"""Reads and sets a table's id sequence, on SQLite and PostgreSQL."""

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model


def last_id(connection: BaseDatabaseWrapper, model: type[Model]) -> int:
    """Returns the last id that the table has given out, even if that row is deleted, or 0 if there was none."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT seq FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
        else:
            cursor.execute(
                "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s))", _table_and_column(connection, model)
            )
        row = cursor.fetchone()
    return int(row[0] or 0) if row else 0


def set_last_id(connection: BaseDatabaseWrapper, model: type[Model], last: int) -> None:
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [model._meta.db_table, last])
        else:
            position = [max(last, 1), last > 0]  # a sequence cannot stand at 0, only before 1
            cursor.execute(
                "SELECT setval(pg_get_serial_sequence(%s, %s), %s, %s)",
                [*_table_and_column(connection, model), *position],
            )


def _table_and_column(connection: BaseDatabaseWrapper, model: type[Model]) -> list[str]:
    return [connection.ops.quote_name(model._meta.db_table), str(model._meta.pk.column)]
