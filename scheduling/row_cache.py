"""Reading many rows again and again, of which few change in between.

Each reading asks the database for every row's version, so nothing here is ever stale and no writer has to say what it
has changed.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from django.db import connection, models
from django.db.models.expressions import RawSQL

Row = TypeVar("Row", bound=models.Model)
Value = TypeVar("Value")

ROWS_A_QUERY = 2000


@cache
def _version_of(model: type[models.Model], vendor: str) -> str:
    table = f'"{model._meta.db_table}"'
    if vendor == "postgresql":  # every write makes a new tuple: this is which transaction did, and where
        return f"{table}.xmin::text || {table}.ctid::text"
    columns = ", ".join(f'{table}."{column.column}"' for column in model._meta.concrete_fields)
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


@dataclass
class _Shelf(Generic[Value]):
    entries: dict[int, tuple[str, Value]] = field(default_factory=dict)
    given: dict[Any, Any] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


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
        versions_sql = " || ".join(
            [_version_of(self._table, connection.vendor), *(_version_beyond(self._table, to) for to in self._related)]
        )
        versioned: Any = (
            rows.filter(some or models.Q())
            .order_by()
            .annotate(row_version=RawSQL(versions_sql, (), models.TextField()))
        )
        with shelf.lock:
            if any(shelf.given.get(name, value) != value for name, value in (given or {}).items()):
                shelf.entries = {}
            shelf.given.update(given or {})
            versions = dict(versioned.values_list("pk", "row_version"))
            known = shelf.entries.get
            kept = {pk: entry for pk, version in versions.items() if (entry := known(pk)) and entry[0] == version}
            missing = sorted(versions.keys() - kept.keys())
            for first in range(0, len(missing), ROWS_A_QUERY):
                for row in versioned.filter(pk__in=missing[first : first + ROWS_A_QUERY]):
                    kept[row.pk] = vars(row).pop("row_version"), derive(row)
            shelf.entries = kept if some is None else shelf.entries | kept
        return {pk: kept[pk][1] for pk in sorted(kept)}
