"""A process's cache of values that are worked out from rows. The change log keeps it up to date.

Every read first asks the log what has changed, in one query, so a value is as fresh as a query for it would be. Threads
share the values: never change one, but copy it.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet

from scheduling.snapshot.change_log import Changes, Cursor, read_changes

Row = TypeVar("Row", bound=Model)
Key = TypeVar("Key")
Value = TypeVar("Value")

IDS_PER_QUERY = 2000


class CachedRows(Generic[Row, Value]):
    """One value for each row of a query. A row is read again only after it has been written."""

    def __init__(self, rows: QuerySet[Row], related: Mapping[type[Model], str] = MappingProxyType({})) -> None:
        """`related` has the other tables that values come from, each with the field of a row that the log names it by.

        Whether a row is in the query must depend only on the row itself.
        """
        self._rows, self._related = rows.order_by(), related
        self._values: MappingProxyType[int, Value] = MappingProxyType({})
        self._cursor: Cursor | None = None
        self._lock = threading.Lock()

    def read(self, load: Callable[[QuerySet[Row]], Iterable[tuple[int, Value]]]) -> Mapping[int, Value]:
        """Returns the values in order of primary key, as the same mapping for as long as no row changes.

        `load` is given the rows that have to be read, and returns the primary key and the value of each.
        """
        with self._lock:
            cursor, changes = read_changes([self._rows.model, *self._related], self._cursor)
            if changes is None:
                self._replace(self._values.keys(), dict(load(self._rows.all())))
            elif changes:
                stale = self._find_stale(changes)
                self._replace(stale, {pk: value for rows in self._select("pk", stale) for pk, value in load(rows)})
            self._cursor = cursor
            return self._values

    def _find_stale(self, changes: Changes) -> set[int]:
        stale = set(changes.get(self._rows.model, ()))
        for model, name in self._related.items():
            for rows in self._select(name, changes.get(model, ())):
                stale.update(rows.values_list("pk", flat=True))
        return stale

    def _select(self, name: str, ids: Collection[int]) -> Iterator[QuerySet[Row]]:
        ordered = sorted(ids)
        for first in range(0, len(ordered), IDS_PER_QUERY):
            yield self._rows.filter(**{f"{name}__in": ordered[first : first + IDS_PER_QUERY]})

    def _replace(self, stale: Iterable[int], loaded: dict[int, Value]) -> None:
        gone = [pk for pk in stale if pk in self._values and pk not in loaded]
        if gone or loaded:
            values = self._values | loaded
            for pk in gone:
                del values[pk]
            self._values = MappingProxyType({pk: values[pk] for pk in sorted(values)})


def find_changed_keys(old: Mapping[Key, object], new: Mapping[Key, object]) -> set[Key]:
    """Returns the keys that only one mapping has, or under which they have different objects.

    A cache hands out the same object until its row changes, so no two values need be compared.
    """
    if old is new:
        return set()
    return {key for key, value in new.items() if old.get(key) is not value} | (old.keys() - new.keys())
