"""The figures of all the groups of some waits, worked out together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from scheduling.accounting.scope import CAUSES, UNRECORDED, Scope
from scheduling.archive.sorting import at_places
from scheduling.archive.table import HOUR, SECOND, Column, Table, instant
from scheduling.percentiles import place_of

KINDS, STATES = ("start", "resume"), ("waiting", "started", "cancelled")
WAITING, STARTED, CANCELLED = range(3)
RECORDED = [cause for cause in CAUSES if cause != UNRECORDED]
RANKS = (50, 95, 100)


@dataclass(frozen=True)
class WaitFigures:
    count: int
    still_waiting: int
    cancelled: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None


NO_WAITS = WaitFigures(0, 0, 0, None, None, None)


class Measured(Protocol):
    """Waits, and their parts in each bucket. Both the parts and the `reasons` name their wait's `row`."""

    @property
    def scope(self) -> Scope: ...
    @property
    def table(self) -> Table: ...
    @property
    def parts(self) -> Table: ...
    @property
    def reasons(self) -> Table: ...


class WaitSums:
    def __init__(self, waits: Measured, groups: Column, count: int) -> None:
        """`groups` has each wait's, from 0 up to `count`."""
        self._scope, self._table, self._groups, self._count = waits.scope, waits.table, groups, count
        self._waits, self._buckets = waits, len(waits.scope.period.edges) - 1

    def whole(self, group: int, is_resume: bool) -> WaitFigures:
        return self._whole.at(2 * group + is_resume)

    def over_time(self, group: int) -> list[WaitFigures]:
        return [self._over_time.at(group * self._buckets + bucket) for bucket in range(self._buckets)]

    def causes(self, group: int) -> dict[str, float]:
        return _named(self._causes[group].tolist())

    def causes_over_time(self, group: int) -> list[dict[str, float]]:
        return list(map(_named, self._causes_over_time[group * self._buckets : (group + 1) * self._buckets].tolist()))

    @cached_property
    def _whole(self) -> "_Percentiles":
        cells = 2 * self._groups
        cells += self._table["is_resume"]
        return _Percentiles(cells, self._table["length"], self._table["state"], 2 * self._count)

    @cached_property
    def _over_time(self) -> "_Percentiles":
        parts, count = self._waits.parts, self._count * self._buckets
        cells = self._cells_of_parts()
        cells[parts["is_resume"]] = count  # one that nobody reads
        return _Percentiles(cells, parts["length"], parts["state"], count + 1)

    @cached_property
    def _causes(self) -> Column:
        inside = self._table["until"] - np.maximum(self._table["since"], instant(self._scope.period.start))
        return self._by_cause(self._groups_of_reasons, np.bincount(self._groups, inside, self._count))

    @cached_property
    def _causes_over_time(self) -> Column:
        parts, cells = self._waits.parts, self._groups_of_reasons * self._buckets + self._waits.reasons["bucket"]
        waited = np.bincount(self._cells_of_parts(), parts["until"] - parts["since"], self._count * self._buckets)
        return self._by_cause(cells, waited)

    @cached_property
    def _groups_of_reasons(self) -> Column:
        return self._groups.take(self._waits.reasons["row"])

    def _cells_of_parts(self) -> Column:
        cells = self._groups.take(self._waits.parts["row"])
        cells *= self._buckets
        cells += self._waits.parts["bucket"]
        return cells

    def _by_cause(self, cells: Column, waited: Column) -> Column:
        """A row of hours for each cell, of which `waited` has the whole time."""
        reasons, width = self._waits.reasons, len(RECORDED)
        recorded = np.bincount(cells * width + reasons["cause"], reasons["length"], len(waited) * width)
        recorded = recorded.reshape(-1, width)
        return np.column_stack([recorded, np.maximum(waited - recorded.sum(axis=1), 0)]) / HOUR


class _Percentiles:
    def __init__(self, cells: Column, lengths: Column, states: Column, count: int) -> None:
        counts, unstarted = np.bincount(cells, minlength=count), np.flatnonzero(states != STARTED)
        others = np.bincount(cells[unstarted] * len(STATES) + states[unstarted], minlength=count * len(STATES))
        self._counts = np.column_stack([counts, others.reshape(count, -1)[:, [WAITING, CANCELLED]]])
        self._seconds, used = np.zeros((count, len(RANKS))), np.flatnonzero(counts)
        places = (np.cumsum(counts) - counts)[used, None] + place_of(np.array(RANKS), counts[used, None])
        self._seconds[used] = at_places(cells, lengths, places) / SECOND

    def at(self, cell: int) -> WaitFigures:
        counts = self._counts[cell].tolist()
        return WaitFigures(*counts, *self._seconds[cell].tolist()) if counts[0] else NO_WAITS


def _named(hours: list[float]) -> dict[str, float]:
    return dict(zip([*RECORDED, UNRECORDED], hours, strict=True))
