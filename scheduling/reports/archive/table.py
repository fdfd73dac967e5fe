"""Columns of equal length. Every value is a number: a time is in microseconds, and a name has a code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import inf
from threading import Lock
from typing import Any

import numpy as np

from scheduling.reports.archive.sorting import Column, combined, grouped

Layout = Mapping[str, type]  # each column's kind: int, float, bool or, for names, str

SECOND, HOUR = 1e6, 3.6e9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def instant(moment: datetime | None) -> float:
    """A float holds it exactly. What has not happened yet is infinitely late."""
    return inf if moment is None else (moment - _EPOCH) / timedelta.resolution


def moment_of(microseconds: float) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


class Names:
    """Codes last as long as the process, and are never stored."""

    def __init__(self) -> None:
        self._names, self._codes, self._lock = [""], {"": 0}, Lock()

    def code(self, name: str) -> int:
        if name not in self._codes:
            with self._lock:
                if name not in self._codes:
                    self._names.append(name)
                    self._codes[name] = len(self._names) - 1
        return self._codes[name]

    def find(self, name: str) -> int:
        """For what a reader types, which must not be kept. No row has the code of an unknown name."""
        return self._codes.get(name, -1)

    def __getitem__(self, code: int) -> str:
        return self._names[code]


names = Names()


class Table:
    """A column is worked out when it is first asked for, so those that a report does not need cost it nothing.

    It is kept in the fewest bytes, since fresh memory costs a long report more than arithmetic does.
    """

    def __init__(self, length: int, read: Callable[[str], Column]) -> None:
        self._length, self._read = length, read
        self._columns: dict[str, Column] = {}

    @classmethod
    def of_rows(cls, layout: Layout, rows: Sequence[Sequence[Any]]) -> "Table":
        def read(name: str) -> Column:
            index, kind = list(layout).index(name), layout[name]
            values = [row[index] for row in rows]
            return narrowed(np.array(list(map(names.code, values)), int) if kind is str else np.array(values, kind))

        return cls(len(rows), read)

    @classmethod
    def joined(cls, layout: Layout, tables: Sequence["Table"]) -> "Table":
        tables = tables or [cls.of_rows(layout, [])]
        return cls(sum(map(len, tables)), lambda name: np.concatenate([table.narrow(name) for table in tables]))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Column:
        """It may be a new copy each time."""
        return widened(self.narrow(name))

    def narrow(self, name: str) -> Column:
        """To compare or to copy. Arithmetic on it may overflow."""
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def take(self, rows: Column) -> "Table":
        return Table(len(rows), lambda name: self.narrow(name).take(rows))

    def where(self, is_kept: Column) -> "Table":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def having(self, **columns: Column) -> "Table":
        """With these columns too, or in place of its own."""
        return Table(len(self), lambda name: columns[name] if name in columns else self.narrow(name))

    def by_team_and_pool(self) -> Iterator[tuple[int, str, Column]]:
        """The rows of each."""
        keys, places = self.teams_and_pools()
        return ((*keys[place], rows) for place, rows in grouped(places))

    def teams_and_pools(self) -> tuple[list[tuple[int, str]], Column]:
        """The pairs that there are, and the place of each row's among them."""
        (teams, pools), places = combined([self.narrow("team"), self.narrow("pool")], len(self))
        return [(team, names[pool]) for team, pool in zip(teams.tolist(), pools.tolist(), strict=True)], places


def narrowed(column: Column) -> Column:
    """In the fewest bytes that lose nothing."""
    if column.dtype == float:
        narrow = column.astype(np.float32)
        return narrow if (narrow == column).all() else column
    if column.dtype == bool or column.min(initial=0) < 0:
        return column
    kind = np.min_scalar_type(column.max(initial=0))
    return column.astype(int if kind == np.uint64 else kind, copy=False)  # with an int64, a uint64 would make floats


def widened(column: Column) -> Column:
    return column.astype({"u": int, "f": float}.get(column.dtype.kind, column.dtype), copy=False)


def mean_gpus(spans: Table, start: datetime, end: datetime, slots: int) -> Column:
    """In each of so many equal slots, for rows that have `gpus` from `since` to `until`."""
    means: Column = mean_gpus_by(np.zeros(len(spans), int), 1, spans, start, end, slots)[0]
    return means


def mean_gpus_by(groups: Column, count: int, spans: Table, start: datetime, end: datetime, slots: int) -> Column:
    """As `mean_gpus`, with a row for each of so many groups."""
    width, gpus, zero = slots + 2, spans["gpus"], instant(start)
    changes, firsts = np.zeros(count * width), groups * width
    for edge, sign in (("since", 1), ("until", -1)):
        places = spans[edge] - zero
        places *= slots / (instant(end) - zero)
        cells = np.clip(places, 0, slots, out=places).astype(int)
        places -= cells
        places *= gpus
        cells += firsts
        later = np.bincount(cells, places, len(changes))
        changes += sign * (np.bincount(cells, gpus, len(changes)) - later)
        changes[1:] += sign * later[:-1]
    return np.maximum(0, np.cumsum(changes.reshape(count, width)[:, :slots], axis=1).round(9))
