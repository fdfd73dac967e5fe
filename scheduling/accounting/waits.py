"""How long jobs wait, and for what.

A stretch of time counts every wait that overlaps it, at the length that the wait had reached by the stretch's end. So
a job that is stuck shows in each hour for which it is stuck, and the figures of a past hour never change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduling.accounting.columns import (
    LABELS,
    Listing,
    Ranking,
    codes,
    cut,
    edges_of,
    label,
    label_row,
    labels_of,
    matching,
    selection,
)
from scheduling.accounting.labels import Labels
from scheduling.accounting.scope import CAUSES, UNRECORDED, Scope
from scheduling.archive.reading import kept_waits
from scheduling.archive.table import HOUR, SECOND, Column, Table, grouped, instant, moment_of, names
from scheduling.percentiles import place_of
from tenants.models import Tenant

KINDS, STATES = ("start", "resume"), ("waiting", "started", "cancelled")
WAITING, STARTED, CANCELLED = range(3)
RECORDED = [cause for cause in CAUSES if cause != UNRECORDED]


class Wait(NamedTuple):
    """As it stood at the period's end."""

    job_id: int
    labels: Labels
    kind: str  # to "start", from submission; or to "resume", from a stop that was not the job's doing
    state: str  # waiting, started or cancelled
    since: datetime
    until: datetime
    split: Sequence[tuple[int, Mapping[str, float]]]  # for each bucket that it overlaps, hours by cause

    @property
    def seconds(self) -> float:
        return (self.until - self.since).total_seconds()

    @property
    def causes(self) -> dict[str, float]:
        return _added(hours for _, hours in self.split)


@dataclass(frozen=True)
class WaitFigures:
    count: int
    still_waiting: int
    cancelled: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None


class WaitList(Listing[Wait]):
    """Some of the waits that were measured together, the longest first.

    Those are numbered by `wait`. `explained` says for how long each waited in each bucket for each recorded cause.
    """

    def __init__(self, scope: Scope, table: Table, explained: Table) -> None:
        self.scope, self.table, self._explained = scope, table, explained

    @classmethod
    def of(cls, scope: Scope, waits: Iterable[Wait]) -> "WaitList":
        rows, explained = [], []
        for number, (job, labels, kind, state, since, until, split) in enumerate(waits):
            stood = kind == "resume", STATES.index(state), instant(since), instant(until)
            rows.append((job, *label_row(labels, scope), *stood))
            explained += [
                (number, bucket, place, round(hours[cause] * HOUR))
                for bucket, hours in split
                for place, cause in enumerate(RECORDED)
                if cause in hours
            ]
        layout = {"job": int, **LABELS, "is_resume": bool, "state": int, "since": float, "until": float}
        causes = {"wait": int, "bucket": int, "cause": int, "length": float}
        return cls.numbering(scope, Table.of_rows(layout, rows), Table.of_rows(causes, explained))

    @classmethod
    def numbering(cls, scope: Scope, waits: Table, explained: Table) -> "WaitList":
        """Also adds a column for each cause, with the time inside the period."""
        cells = np.bincount(
            explained["cause"] * len(waits) + explained["wait"], explained["length"], len(RECORDED) * len(waits)
        ).reshape(len(RECORDED), len(waits))
        inside = waits["until"] - np.maximum(waits["since"], instant(scope.period.start))
        causes = dict(zip(RECORDED, cells, strict=True)) | {UNRECORDED: np.maximum(inside - cells.sum(axis=0), 0)}
        length = waits["until"] - waits["since"]
        return cls(scope, waits.having(wait=np.arange(len(waits)), length=length, **causes), explained)

    def some(self, table: Table) -> "WaitList":
        return WaitList(self.scope, table, self._explained)

    @cached_property
    def parts(self) -> Table:
        return cut(self.table, self.scope.period)

    def explained(self) -> Table:
        return self._explained.where(np.isin(self._explained["wait"], self.table["wait"], kind="table"))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(-self.table["length"], self.table["job"], self.table["since"])

    def _at(self, first: int, end: int) -> list[Wait]:
        waits = self.table.take(self._ranking.rows(first, end))
        columns = (waits[name].tolist() for name in ("job", "is_resume", "state", "since", "until"))
        return [
            Wait(job, labels, KINDS[is_resume], STATES[state], moment_of(since), moment_of(until), split)
            for job, is_resume, state, since, until, labels, split in zip(
                *columns, labels_of(waits, self.scope), self._splits(waits), strict=True
            )
        ]

    def _splits(self, waits: Table) -> list[list[tuple[int, Mapping[str, float]]]]:
        parts = cut(waits, self.scope.period)
        lengths = (parts["until"] - parts["since"]).tolist()
        found: list[dict[int, dict[str, float]]] = [{} for _ in range(len(waits))]
        for row, bucket, length in zip(parts["row"].tolist(), parts["bucket"].tolist(), lengths, strict=True):
            if length:
                found[row][bucket] = {UNRECORDED: length}
        explained = self._explained
        bounds = (np.searchsorted(explained["wait"], waits["wait"], side).tolist() for side in ("left", "right"))
        for split, first, end in zip(found, *bounds, strict=True):
            for index in range(first, end):
                if length := float(explained["length"][index]):
                    times, cause = split[explained["bucket"][index]], RECORDED[explained["cause"][index]]
                    times[cause], times[UNRECORDED] = times.get(cause, 0) + length, times[UNRECORDED] - length
        return [
            [
                (bucket, {cause: time / HOUR for cause, time in times.items() if time > 0})
                for bucket, times in split.items()
            ]
            for split in found
        ]


@dataclass(frozen=True)
class Waits:
    scope: Scope
    each: Sequence[Wait]  # the longest first
    name: str = ""  # of a group

    @cached_property
    def to_start(self) -> WaitFigures:
        return self._figures(~self._list.table["is_resume"])

    @cached_property
    def to_resume(self) -> WaitFigures:
        return self._figures(self._list.table["is_resume"])

    @cached_property
    def over_time(self) -> list[WaitFigures]:
        """To start, for each of the period's buckets."""
        waits, parts, buckets = self._list.table, self._list.parts, len(self.scope.period.buckets)
        lengths = parts["until"] - waits["since"].take(parts["row"])
        is_over = waits["until"].take(parts["row"]) <= edges_of(self.scope.period)[1:].take(parts["bucket"])
        states = np.where(is_over, parts["state"], WAITING)
        found = [_figures(lengths[:0], states[:0])] * (buckets + 1)  # waits to resume are put in one more
        for bucket, rows in grouped(np.where(parts["is_resume"], buckets, parts["bucket"])):
            found[bucket] = _figures(lengths.take(rows), states.take(rows))
        return found[:buckets]

    @cached_property
    def causes(self) -> dict[str, float]:
        """The hours that jobs waited inside the period, to start or to resume."""
        return {cause: float(self._list.table[cause].sum()) / HOUR for cause in CAUSES}

    @property
    def hours(self) -> float:
        return sum(self.causes.values())

    @cached_property
    def causes_over_time(self) -> list[dict[str, float]]:
        parts, explained, buckets = self._list.parts, self._list.explained(), len(self.scope.period.buckets)
        cells = explained["bucket"] * len(RECORDED) + explained["cause"]
        recorded = np.bincount(cells, explained["length"], buckets * len(RECORDED)).reshape(buckets, -1)
        rest = np.bincount(parts["bucket"], parts["until"] - parts["since"], buckets) - recorded.sum(axis=1)
        hours = np.column_stack([recorded, np.maximum(rest, 0)]) / HOUR
        return [dict(zip([*RECORDED, UNRECORDED], row, strict=True)) for row in hours.tolist()]

    @cached_property
    def teams(self) -> list["TeamWaits"]:
        """Those with no waits too."""
        split, none = self._split("tenant"), self._list.some(self._list.table.take(np.empty(0, int)))
        teams = self.scope.teams.values()
        return sorted(
            (TeamWaits(self.scope, split.get(team.name, none), team.name, team=team) for team in teams),
            key=_longest_first,
        )

    def by(self, dimension: str) -> list["Waits"]:
        """Sizes in their order, and others with the longest 95th percentile first."""
        groups = [Waits(self.scope, waits, name) for name, waits in self._split(dimension).items()]
        return groups if dimension == "size" else sorted(groups, key=_longest_first)

    @cached_property
    def _list(self) -> WaitList:
        return self.each if isinstance(self.each, WaitList) else WaitList.of(self.scope, self.each)

    def _split(self, dimension: str) -> dict[str, WaitList]:
        waits = self._list.table
        return {
            label(self.scope, dimension, code): self._list.some(waits.take(rows))
            for code, rows in grouped(codes(waits, dimension))
        }

    def _figures(self, is_counted: Column) -> WaitFigures:
        return _figures(self._list.table["length"][is_counted], self._list.table["state"][is_counted])


@dataclass(frozen=True, kw_only=True)
class TeamWaits(Waits):
    team: Tenant


def measure_waits(scope: Scope) -> Waits:
    (waits, causes), asked, end = selection(scope).waits(scope.now), scope.asked, instant(scope.period.end)
    states = np.where(waits["until"] > end, WAITING, np.where(waits["is_started"], STARTED, CANCELLED)).astype(np.int8)
    waits, is_kept = waits.having(state=states, until=np.minimum(waits["until"], end)), matching(waits, scope)
    if "kind" in asked:
        is_kept &= waits["is_resume"] == KINDS.index(asked["kind"])
    if "state" in asked:
        is_kept &= states == STATES.index(asked["state"])
    waits, causes = kept_waits(waits, causes, is_kept)
    parts = cut(causes, scope.period)
    places = np.select([parts["cause"] == names.code(cause) for cause in RECORDED], range(len(RECORDED)))
    found = WaitList.numbering(scope, waits, parts.having(cause=places, length=parts["until"] - parts["since"]))
    return Waits(scope, found.some(found.table.where(found.table[asked["cause"]] > 0)) if "cause" in asked else found)


def _longest_first(group: Waits) -> tuple[float, str]:
    return -(group.to_start.p95_s or 0), group.name


def _added(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total = dict.fromkeys(CAUSES, 0.0)
    for part in parts:
        for cause, hours in part.items():
            total[cause] += hours
    return total


def _figures(lengths: Column, states: Column) -> WaitFigures:
    """It reorders `lengths`."""
    if not (count := len(lengths)):
        return WaitFigures(0, 0, 0, None, None, None)
    lengths.sort()
    median, tail, longest = (lengths.item(place_of(rank, count)) / SECOND for rank in (50, 95, 100))
    waiting, cancelled = (int(np.count_nonzero(states == state)) for state in (WAITING, CANCELLED))
    return WaitFigures(count, waiting, cancelled, median, tail, longest)
