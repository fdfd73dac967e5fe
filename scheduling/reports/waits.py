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

from scheduling.reports.archive.blocks import in_blocks
from scheduling.reports.archive.selection import kept_waits
from scheduling.reports.archive.sorting import Column, numbered, order_of
from scheduling.reports.archive.table import HOUR, Table, instant, moment_of, names, narrowed
from scheduling.reports.columns import (
    LABELS,
    Listing,
    Ranking,
    codes,
    cut,
    label,
    label_row,
    labels_of,
    matching,
    selection,
    spread,
)
from scheduling.reports.labels import Labels
from scheduling.reports.scope import CAUSES, UNRECORDED, Scope
from scheduling.reports.wait_sums import CANCELLED, KINDS, RECORDED, STARTED, STATES, WAITING, WaitFigures, WaitSums
from tenants.models import Tenant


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


class WaitList(Listing[Wait]):
    """Some of the waits that were measured together, the longest first.

    Those are numbered by `wait`. `explained` says for how long each waited in each bucket for each recorded cause.
    """

    def __init__(self, scope: Scope, table: Table, explained: Table, group: tuple[WaitSums, int] | None = None) -> None:
        self.scope, self.table, self._explained, self._group = scope, table, explained, group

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
        """Also adds the time `inside` the period, and a column for each cause with its part of that."""
        start, times = instant(scope.period.start), (waits["since"], waits["until"])
        inside = in_blocks(float, lambda since, until: until - np.maximum(since, start), *times)

        def read(name: str) -> Column:
            if name not in CAUSES:
                return np.arange(len(waits), dtype=np.uint32) if name == "wait" else waits.narrow(name)
            own = explained if name == UNRECORDED else explained.where(explained["cause"] == RECORDED.index(name))
            time = np.bincount(own["wait"], own["length"], len(waits))
            return np.maximum(inside - time, 0) if name == UNRECORDED else time

        return cls(scope, Table(len(waits), read).having(inside=inside, length=_lengths(*times)), explained)

    def some(self, table: Table) -> "WaitList":
        return WaitList(self.scope, table, self._explained)

    def split(self, dimension: str) -> dict[str, "WaitList"]:
        """By their labels. The groups' figures are worked out together, and their rows are found only if read."""
        used, places = numbered(codes(self.table, dimension))
        counts, places = np.bincount(places).tolist(), narrowed(places)
        sums = WaitSums(self, places, len(used))

        def group(place: int) -> WaitList:
            table = Table(counts[place], lambda name: self.table.narrow(name)[places == place])
            return WaitList(self.scope, table, self._explained, (sums, place))

        return {label(self.scope, dimension, code): group(place) for place, code in enumerate(used)}

    def as_group(self) -> tuple[WaitSums, int]:
        return self._group or (WaitSums(self, np.zeros(len(self), np.uint8), 1), 0)

    @cached_property
    def parts(self) -> Table:
        """Each with the `length` and the `state` that its wait had by the bucket's end."""
        parts = spread(self.table, self.scope.period)
        rows, until, began, ended = parts.narrow("row"), parts["until"], self.table["since"], self.table["until"]
        is_over = in_blocks(bool, lambda row, end: ended.take(row) <= end, rows, until)
        states = np.where(is_over, parts["state"], WAITING)
        lengths = in_blocks(int, lambda row, end: _lengths(began.take(row), end), rows, until)
        return parts.having(inside=until - parts["since"], length=lengths, state=states)

    @cached_property
    def reasons(self) -> Table:
        numbers, waits = self.table["wait"], self._explained["wait"]
        rows = np.full(max(numbers.max(initial=0), waits.max(initial=0)) + 1, -1)
        rows[numbers] = np.arange(len(numbers))
        return self._explained.having(row=(rows := rows.take(waits))).where(rows >= 0)

    def explained(self) -> Table:
        return self.reasons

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

    @cached_property
    def _explained_in_order(self) -> Table:
        return self._explained.take(order_of(self._explained["wait"]))

    def _splits(self, waits: Table) -> list[list[tuple[int, Mapping[str, float]]]]:
        parts = cut(waits, self.scope.period)
        lengths = (parts["until"] - parts["since"]).tolist()
        found: list[dict[int, dict[str, float]]] = [{} for _ in range(len(waits))]
        for row, bucket, length in zip(parts["row"].tolist(), parts["bucket"].tolist(), lengths, strict=True):
            if length:
                found[row][bucket] = {UNRECORDED: length}
        explained = self._explained_in_order
        buckets, causes, spent = (explained.narrow(name) for name in ("bucket", "cause", "length"))
        bounds = (np.searchsorted(explained["wait"], waits["wait"], side).tolist() for side in ("left", "right"))
        for split, first, end in zip(found, *bounds, strict=True):
            for index in range(first, end):
                if length := float(spent[index]):
                    times, cause = split[int(buckets[index])], RECORDED[causes[index]]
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
        return WaitSums.whole(*self._group, is_resume=False)

    @cached_property
    def to_resume(self) -> WaitFigures:
        return WaitSums.whole(*self._group, is_resume=True)

    @cached_property
    def over_time(self) -> list[WaitFigures]:
        """To start, for each of the period's buckets."""
        return WaitSums.over_time(*self._group)

    @cached_property
    def causes(self) -> dict[str, float]:
        """The hours that jobs waited inside the period, to start or to resume."""
        return WaitSums.causes(*self._group)

    @property
    def hours(self) -> float:
        return sum(self.causes.values())

    @cached_property
    def causes_over_time(self) -> list[dict[str, float]]:
        return WaitSums.causes_over_time(*self._group)

    @cached_property
    def teams(self) -> list["TeamWaits"]:
        """Those with no waits too."""
        split, none = self._list.split("tenant"), self._list.some(self._list.table.take(np.empty(0, int)))
        teams = self.scope.teams.values()
        return sorted(
            (TeamWaits(self.scope, split.get(team.name, none), team.name, team=team) for team in teams),
            key=_longest_first,
        )

    def by(self, dimension: str) -> list["Waits"]:
        """Sizes in their order, and others with the longest 95th percentile first."""
        groups = [Waits(self.scope, waits, name) for name, waits in self._list.split(dimension).items()]
        return groups if dimension == "size" else sorted(groups, key=_longest_first)

    @cached_property
    def _list(self) -> WaitList:
        return self.each if isinstance(self.each, WaitList) else WaitList.of(self.scope, self.each)

    @cached_property
    def _group(self) -> tuple[WaitSums, int]:
        return self._list.as_group()


@dataclass(frozen=True, kw_only=True)
class TeamWaits(Waits):
    team: Tenant


def measure_waits(scope: Scope) -> Waits:
    (waits, causes), asked, end = selection(scope).waits(scope.now), scope.parameters, instant(scope.period.end)
    states = np.where(waits["is_started"], np.int8(STARTED), np.int8(CANCELLED))
    states[waits["goes_on"]] = WAITING
    waits, is_kept = waits.having(state=states, until=np.minimum(waits["until"], end)), matching(waits, scope)
    if "kind" in asked:
        is_kept &= waits["is_resume"] == KINDS.index(asked["kind"])
    if "state" in asked:
        is_kept &= states == STATES.index(asked["state"])
    waits, causes = kept_waits(waits, causes, is_kept)
    parts = spread(causes, scope.period)
    places = sum(np.uint8(place) * (parts.narrow("cause") == names.code(cause)) for place, cause in enumerate(RECORDED))
    found = WaitList.numbering(
        scope, waits, parts.having(cause=np.asarray(places), length=parts["until"] - parts["since"])
    )
    return Waits(scope, found.some(found.table.where(found.table[asked["cause"]] > 0)) if "cause" in asked else found)


def _longest_first(group: Waits) -> tuple[float, str]:
    return -(group.to_start.p95_s or 0), group.name


def _added(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total = dict.fromkeys(CAUSES, 0.0)
    for part in parts:
        for cause, hours in part.items():
            total[cause] += hours
    return total


def _lengths(since: Column, until: Column) -> Column:
    return in_blocks(int, lambda start, end: np.maximum(end - start, 0), since, until)
