"""Collects the rows that transitions insert, update and delete, so that those of many jobs are written together."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from types import TracebackType
from typing import Any, Self

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model


class Changes:
    """Pending writes, which take a few statements however many rows they touch.

    Use it as a context manager, inside the transaction that holds the jobs' locks. It writes when its block ends,
    unless the block raises. Model instances change at once, but queries see nothing until then, so a transition that
    has to query such rows calls `write` first.
    """

    def __init__(self) -> None:
        self._inserts: dict[type[Model], list[Model]] = defaultdict(list)
        self._updates: dict[int, tuple[Model, set[str]]] = {}  # by id(), as two instances of one row are equal
        self._deletes: dict[tuple[type[Model], str, tuple[tuple[str, Any], ...]], set[Any]] = defaultdict(set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None:
            self.write()

    def insert(self, row: Model) -> None:
        """Schedules the insert of a new row, which gets its primary key when it is written."""
        self._inserts[type(row)].append(row)

    def update(self, row: Model, **values: Any) -> None:
        """Sets these fields on the instance, and schedules an update of those columns alone."""
        for name, value in values.items():
            setattr(row, name, value)
        if row.pk is not None:  # otherwise its pending insert stores them
            self._updates.setdefault(id(row), (row, set()))[1].update(values)

    def delete(self, model: type[Model], **values: Any) -> None:
        """Schedules the deletion of the rows that have these values, and drops any pending insert of such a row.

        Deletions that differ only in their first value share a statement.
        """
        (name, value), *others = values.items()
        self._deletes[model, name, tuple(others)].add(value)
        if pending := self._inserts.get(model):
            pending[:] = [row for row in pending if any(getattr(row, key) != each for key, each in values.items())]

    def write(self) -> None:
        """Writes everything that is pending. Inserts come last, since one may take the place of a deleted row."""
        by_columns = defaultdict(list)
        for row, names in self._updates.values():
            by_columns[type(row), frozenset(names)].append(row)
        for (_, columns), rows in by_columns.items():
            _update_rows(rows, columns)
        for (model, name, others), values in self._deletes.items():
            model._default_manager.filter(**{f"{name}__in": values}, **dict(others)).delete()
        for model, rows in self._inserts.items():
            model._default_manager.bulk_create(rows)
        for pending in (self._updates, self._deletes, self._inserts):
            pending.clear()


def _update_rows(rows: Sequence[Model], names: Collection[str]) -> None:
    """Stores the named fields of these rows of one model, with one `executemany`.

    `bulk_update` builds a CASE expression for each value, which makes a short job cost a quarter more.
    """
    database, meta = connections[DEFAULT_DB_ALIAS], rows[0]._meta
    quote = database.ops.quote_name
    fields: list[Any] = [*map(meta.get_field, sorted(names)), meta.pk]
    *assignments, condition = (f"{quote(field.column)} = %s" for field in fields)
    values = [[field.get_db_prep_save(getattr(row, field.attname), database) for field in fields] for row in rows]
    with database.cursor() as cursor:
        cursor.executemany(f"UPDATE {quote(meta.db_table)} SET {', '.join(assignments)} WHERE {condition}", values)
