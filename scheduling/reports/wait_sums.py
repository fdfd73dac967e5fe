"""The figures of all the groups of some waits, worked out together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from scheduling.reports.archive.blocks import in_blocks
from scheduling.reports.archive.selecting import Ranks
from scheduling.reports.archive.sorting import Column
from scheduling.reports.archive.table import HOUR, SECOND, Table, narrowed
from scheduling.reports.scope import CAUSES, UNRECORDED, Scope
from scheduling.simulator.percentiles import place_of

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
    """Waits, and their parts in each bucket. Both the parts and the `reasons` name their wait's `row`.

    Waits and parts have the time `inside` the period or the bucket, and the `length` that was reached there.
    """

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
        self._scope, self._table, self._groups, self._count = waits.scope, waits.table, narrowed(groups), count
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
        cells = _cells(self._groups, self._table["is_resume"], self._count, 2)
        return _Percentiles(cells, self._table["length"], self._table["state"], 2 * self._count)

    @cached_property
    def _over_time(self) -> "_Percentiles":
        parts, count = self._waits.parts, self._count * self._buckets
        cells = np.where(parts["is_resume"], count, self._cells_of_parts)  # one that nobody reads
        return _Percentiles(cells, parts["length"], parts["state"], count + 1)

    @cached_property
    def _causes(self) -> Column:
        waited = np.bincount(self._groups, self._table["inside"], self._count)
        return self._by_cause(self._groups_of_reasons, waited)

    @cached_property
    def _causes_over_time(self) -> Column:
        cells = _cells(self._groups_of_reasons, self._waits.reasons.narrow("bucket"), self._count, self._buckets)
        waited = np.bincount(self._cells_of_parts, self._waits.parts["inside"], self._count * self._buckets)
        return self._by_cause(cells, waited)

    @cached_property
    def _groups_of_reasons(self) -> Column:
        return self._groups.take(self._waits.reasons["row"])

    @cached_property
    def _cells_of_parts(self) -> Column:
        parts = self._waits.parts
        groups = in_blocks(self._groups.dtype, self._groups.take, parts.narrow("row"))
        return _cells(groups, parts.narrow("bucket"), self._count, self._buckets)

    def _by_cause(self, cells: Column, waited: Column) -> Column:
        """A row of hours for each cell, of which `waited` has the whole time."""
        reasons, width = self._waits.reasons, len(RECORDED)
        cells = _cells(cells, reasons.narrow("cause"), len(waited), width)
        recorded = np.bincount(cells, reasons["length"], len(waited) * width).reshape(-1, width)
        return np.column_stack([recorded, np.maximum(waited - recorded.sum(axis=1), 0)]) / HOUR


class _Percentiles:
    def __init__(self, cells: Column, lengths: Column, states: Column, count: int) -> None:
        ranks, unstarted = Ranks(cells, lengths, count), np.flatnonzero(states != STARTED)
        counts = ranks.counts
        others = np.bincount(_cells(cells[unstarted], states[unstarted], count, len(STATES)), None, count * len(STATES))
        self._counts = np.column_stack([counts, others.reshape(count, -1)[:, [WAITING, CANCELLED]]])
        self._seconds, used = np.zeros((count, len(RANKS))), np.flatnonzero(counts)
        places = (np.cumsum(counts) - counts)[used, None] + place_of(np.array(RANKS), counts[used, None])
        self._seconds[used] = ranks.at(places) / SECOND

    def at(self, cell: int) -> WaitFigures:
        counts = self._counts[cell].tolist()
        return WaitFigures(*counts, *self._seconds[cell].tolist()) if counts[0] else NO_WAITS


def _cells(rows: Column, columns: Column, height: int, width: int) -> Column:
    """Places in a grid, as narrow numbers with room for one more."""
    kind = np.min_scalar_type((height + 1) * width)
    cells: Column = rows.astype(kind) * width + columns.astype(kind, copy=False)
    return cells


def _named(hours: list[float]) -> dict[str, float]:
    return dict(zip([*RECORDED, UNRECORDED], hours, strict=True))
