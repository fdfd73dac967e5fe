"""Columns of equal length. Every value is a number: a time is in microseconds, and a name has a code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import inf
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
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
    """A column is worked out when it is first asked for, so those that a report does not need cost it nothing."""

    def __init__(self, length: int, read: Callable[[str], Column]) -> None:
        self._length, self._read = length, read
        self._columns: dict[str, Column] = {}

    @classmethod
    def of_rows(cls, layout: Layout, rows: Sequence[Sequence[Any]]) -> "Table":
        def read(name: str) -> Column:
            index, kind = list(layout).index(name), layout[name]
            values = [row[index] for row in rows]
            return np.array(list(map(names.code, values)), int) if kind is str else np.array(values, kind)

        return cls(len(rows), read)

    @classmethod
    def joined(cls, layout: Layout, tables: Sequence["Table"]) -> "Table":
        def read(name: str) -> Column:
            kind = int if layout[name] is str else layout[name]
            return np.concatenate([np.empty(0, kind), *(table[name] for table in tables)], dtype=kind)

        return cls(sum(map(len, tables)), read)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def take(self, rows: Column) -> "Table":
        return Table(len(rows), lambda name: self[name].take(rows))

    def where(self, is_kept: Column) -> "Table":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def having(self, **columns: Column) -> "Table":
        """With these columns too, or in place of its own."""
        return Table(len(self), lambda name: columns[name] if name in columns else self[name])

    def by_team_and_pool(self) -> Iterator[tuple[int, str, Column]]:
        """The rows of each."""
        pools, places = numbered(self["pool"])
        for key, rows in grouped(self["team"] * len(pools) + places):
            yield key // len(pools), names[pools[key % len(pools)]], rows


def numbered(codes: Column) -> tuple[list[int], Column]:
    """The distinct codes, and the place of each row's among them."""
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used).tolist(), (np.cumsum(is_used) - 1).take(codes)


def grouped(codes: Column) -> Iterator[tuple[int, Column]]:
    """Each distinct code with its rows, both in order."""
    counts = np.bincount(codes)
    # Integers of up to 16 bits are sorted by radix, in linear time.
    order, used = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable"), np.flatnonzero(counts)
    ends = np.cumsum(counts[used]).tolist()
    for code, first, end in zip(used.tolist(), [0, *ends], ends, strict=False):
        yield code, order[first:end]


def mean_gpus(spans: Table, start: datetime, end: datetime, slots: int) -> Column:
    """In each of so many equal slots, for rows that have `gpus` from `since` to `until`."""
    changes, gpus, zero = np.zeros(slots + 2), spans["gpus"], instant(start)
    for edge, sign in (("since", 1), ("until", -1)):
        places = np.clip((spans[edge] - zero) / (instant(end) - zero), 0, 1) * slots
        whole = places.astype(int)
        later = np.bincount(whole, gpus * (places - whole), slots + 1)
        changes[:-1] += sign * (np.bincount(whole, gpus, slots + 1) - later)
        changes[1:] += sign * later
    return np.maximum(0, np.cumsum(changes[:slots]).round(9))
