"""Writing many rows of one table at once.

Django builds a placeholder for every value, which takes far longer than the database takes to store it. PostgreSQL is
sent the rows as one JSON text instead. The fields may hold numbers, text, times and JSON.
"""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.expressions import Combinable


def insert_all(rows: Sequence[models.Model]) -> None:
    """Each is given its primary key. Whatever they point to has been saved."""
    if not rows:
        return
    database, model = connections[DEFAULT_DB_ALIAS], type(rows[0])
    if database.vendor != "postgresql":
        model._base_manager.bulk_create(rows)
        return
    table = _table_of(model)
    with database.cursor() as cursor:
        cursor.execute(table.insertion, [table.as_json(rows, table.given)])
        for row, (pk,) in zip(rows, cursor.fetchall(), strict=True):
            row.pk, row._state.adding, row._state.db = pk, False, database.alias


def insert_for_each(rows: models.QuerySet[Any], like: models.Model, **own: Combinable) -> None:
    """Inserts a copy of the unsaved `like` for each of `rows`, in one statement that reads none of them into Python.

    `own` gives the fields that differ, as expressions over `rows`.
    """
    table = _table_of(type(like))
    values: dict[str, Any] = {
        f"new_{field.column}": own.get(field.name) or _constant(getattr(like, field.attname), field)
        for field in table.given
    }
    selection, parameters = rows.order_by("pk").annotate(**values).values_list(*values).query.sql_with_params()
    columns = ", ".join(f'"{field.column}"' for field in table.given)
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(f"INSERT INTO {table.name} ({columns}) {selection}", parameters)


def _constant(value: object, field: "models.Field[Any, Any]") -> models.Value:
    return models.Value(value, field.target_field if isinstance(field, models.ForeignKey) else field)


def update_all(rows: Sequence[models.Model], names: Collection[str]) -> None:
    """Stores these attributes of each. One that is no field is passed over."""
    database, meta = connections[DEFAULT_DB_ALIAS], rows[0]._meta
    if not (fields := [field for field in meta.concrete_fields if field.attname in names]):
        return
    table, key = _table_of(type(rows[0])), f'"{meta.pk.column}"'
    with database.cursor() as cursor:
        if database.vendor == "postgresql":
            columns = ", ".join(f'"{field.column}" = given."{field.column}"' for field in fields)
            statement = (
                f"UPDATE {table.name} SET {columns} FROM {table.unpacked} WHERE {table.name}.{key} = given.{key}"
            )
            # Naming the keys lets the planner know how few they are.
            given = table.as_json(rows, [meta.pk, *fields]), [row.pk for row in rows]
            cursor.execute(f"{statement} AND {table.name}.{key} = ANY(%s)", given)
        else:
            columns = ", ".join(f'"{field.column}" = %s' for field in fields)
            values = [[*(f.get_db_prep_save(vars(row)[f.attname], database) for f in fields), row.pk] for row in rows]
            cursor.executemany(f"UPDATE {table.name} SET {columns} WHERE {key} = %s", values)


class _Table:
    def __init__(self, model: type[models.Model]) -> None:
        meta = model._meta
        self.name = f'"{meta.db_table}"'
        self.given = [field for field in meta.concrete_fields if field is not meta.auto_field]
        self.unpacked = f"jsonb_populate_recordset(NULL::{self.name}, %s::jsonb) AS given"
        columns = ", ".join(f'"{field.column}"' for field in self.given)
        self.insertion = (
            f'INSERT INTO {self.name} ({columns}) SELECT {columns} FROM {self.unpacked} RETURNING "{meta.pk.column}"'
        )
        self._encoded = [field for field in self.given if isinstance(field, models.JSONField) and field.encoder]

    def as_json(self, rows: Sequence[models.Model], fields: Sequence["models.Field[Any, Any]"]) -> str:
        names = [(field.column, field.attname) for field in fields]
        records = [{column: values[name] for column, name in names} for values in map(vars, rows)]
        for field in filter(fields.__contains__, self._encoded):
            for record in records:
                record[field.column] = json.loads(json.dumps(record[field.column], cls=field.encoder))
        return json.dumps(records, default=datetime.isoformat, ensure_ascii=False, allow_nan=False)


_table_of = cache(_Table)
