"""Reading many rows again and again, of which few change in between.

Each reading asks the database for every row's version, so nothing here is ever stale and no writer has to say what it
has changed. On SQLite a version leaves out the row's large fields, so whoever changes one that a reader goes by changes
another column too.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, Generic, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connection, models
from django.db.models.expressions import RawSQL

from tenants.db.large_fields import large_fields_of

Row = TypeVar("Row", bound=models.Model)
Value = TypeVar("Value")

ROWS_A_QUERY = 2000
ROWS_IN_MEMORY = 25  # each can be megabytes


@cache
def _version_of(model: type[models.Model], vendor: str) -> str:
    table = f'"{model._meta.db_table}"'
    if vendor == "postgresql":  # every write makes a new tuple: this is which transaction did, and where
        return f"{table}.xmin::text || {table}.ctid::text"
    small = (field for field in model._meta.concrete_fields if field.name not in large_fields_of(model))
    columns = ", ".join(f'{table}."{field.column}"' for field in small)
    return f"json_array({columns})"


def _version_beyond(model: type[models.Model], related: type[models.Model]) -> str:
    """Of the row that each points to. Given a join, PostgreSQL would read the whole of the other table."""
    link = next(field.column for field in model._meta.concrete_fields if field.related_model is related)
    version, table = _version_of(related, connection.vendor), related._meta.db_table
    return f'(SELECT {version} FROM "{table}" WHERE "{table}"."id" = "{model._meta.db_table}"."{link}")'


def version_of_tables(*tables: type[models.Model]) -> Hashable:
    """It differs after any write to one of them."""
    joined = "md5(string_agg({}, ''))" if connection.vendor == "postgresql" else "group_concat({})"
    parts = (
        f'(SELECT {joined.format(_version_of(model, connection.vendor))} FROM "{model._meta.db_table}")'
        for model in tables
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(parts)}")
        return tuple(cursor.fetchone())


def _stamps_of(stamped: models.QuerySet[Any]) -> set[str]:
    """As one text, since fetching them as rows would take longer than all the rest."""
    try:
        rows, values = stamped.values_list("row_stamp").query.sql_with_params()
    except EmptyResultSet:
        return set()
    joined = (
        "string_agg(row_stamp, chr(10))" if connection.vendor == "postgresql" else "group_concat(row_stamp, char(10))"
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {joined} FROM ({rows}) AS stamped", values)
        text = cursor.fetchone()[0]
    return set(text.split("\n") if text else ())


def _key_in(stamp: str) -> int:
    return int(stamp.partition(" ")[0])


class _Shelf(Generic[Value]):
    """A stamp is a row's primary key and its version."""

    def __init__(self) -> None:
        self.values: dict[int, Value] = {}
        self.stamps: set[str] = set()
        self.given: dict[Any, Any] = {}
        self.lock = threading.Lock()
        self._stamp_of: dict[int, str] = {}

    def put(self, stamp: str, value: Value) -> None:
        pk = _key_in(stamp)
        self.stamps.add(stamp)
        self.values[pk], self._stamp_of[pk] = value, stamp

    def drop(self, keys: Iterable[int]) -> None:
        for pk in [pk for pk in keys if pk in self.values]:
            self.stamps.remove(self._stamp_of.pop(pk))
            del self.values[pk]


class RowCache(Generic[Row, Value]):
    """What has been worked out from each row of a query. Threads share the values, so nobody may change one."""

    def __init__(self, table: type[Row], *related: type[models.Model]) -> None:
        """The rows' own table, and any that they point to and the values come from too."""
        self._table, self._related = table, related
        self._shelves: dict[Hashable, _Shelf[Value]] = {}

    def read(
        self,
        query: Hashable,
        rows: models.QuerySet[Row],
        derive: Callable[[Row], Value],
        given: Mapping[Any, Any] | None = None,
        some: models.Q | None = None,
    ) -> dict[int, Value]:
        """By primary key, in its order. `query` names these rows, and `given` is all else that `derive` goes by.

        With `some`, only those are read, and what is known of the others is kept for the next whole reading.
        """
        shelf = self._shelves.setdefault(query, _Shelf())
        stamped = self._stamped(rows.filter(some or models.Q()))
        with shelf.lock:
            if any(shelf.given.get(name, value) != value for name, value in (given or {}).items()):
                shelf.drop(list(shelf.values))
            shelf.given.update(given or {})
            stamps = _stamps_of(stamped)
            changed = sorted(map(_key_in, stamps - shelf.stamps))
            shelf.drop(map(_key_in, shelf.stamps - stamps) if some is None else changed)
            for first in range(0, len(changed), ROWS_A_QUERY):
                for row in stamped.filter(pk__in=changed[first : first + ROWS_A_QUERY]).iterator(ROWS_IN_MEMORY):
                    shelf.put(vars(row).pop("row_stamp"), derive(row))
            keys = shelf.values.keys() if some is None else filter(shelf.values.__contains__, map(_key_in, stamps))
            return {pk: shelf.values[pk] for pk in sorted(keys)}

    def note_written(self, query: Hashable, row: models.QuerySet[Row], value: Value) -> None:
        """Spares reading back the one row that the caller's open transaction has just written."""
        shelf = self._shelves.setdefault(query, _Shelf())
        (stamp,) = _stamps_of(self._stamped(row))
        with shelf.lock:
            shelf.drop([_key_in(stamp)])
            shelf.put(stamp, value)

    def _stamped(self, rows: models.QuerySet[Row]) -> Any:
        return rows.order_by().annotate(row_stamp=RawSQL(self._stamp_sql(), (), models.TextField()))

    def _stamp_sql(self) -> str:
        meta = self._table._meta
        versions = [
            _version_of(self._table, connection.vendor),
            *(_version_beyond(self._table, to) for to in self._related),
        ]
        return " || ".join([f'"{meta.db_table}"."{meta.pk.column}"', "' '", *versions])
