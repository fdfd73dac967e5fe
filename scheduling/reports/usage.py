"""GPU-hours and their cost. Each figure is a sum of the same parts of attempts, so a total and its jobs agree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduling.reports.archive.blocks import blocks
from scheduling.reports.archive.extract import RUNS
from scheduling.reports.archive.sorting import Column, combined, numbered, order_of
from scheduling.reports.archive.table import HOUR, SECOND, Table, instant, names, widened
from scheduling.reports.columns import (
    LABELS,
    Listing,
    Ranking,
    codes,
    is_stopped,
    label,
    label_row,
    labels_of,
    matching,
    selection,
    spread,
)
from scheduling.reports.gpu_hours import FIGURES, PLACES, Figures, GpuHours, HoursSeries
from scheduling.reports.labels import Labels
from scheduling.reports.ledger import borrowed_time, priced_time
from scheduling.reports.scope import Scope
from tenants.models import Tenant


class Part(NamedTuple):
    """Of one attempt, in one of the period's buckets."""

    job_id: int
    labels: Labels
    bucket: int
    figures: Figures


@dataclass(frozen=True)
class TeamUsage:
    team: Tenant
    total: GpuHours
    over_time: HoursSeries  # one for each of the period's buckets


@dataclass(frozen=True)
class Group:
    names: tuple[str, ...]  # one for each dimension
    total: GpuHours
    jobs: int


@dataclass(frozen=True)
class JobUsage:
    job_id: int
    labels: Labels  # of one of its attempts
    pools: Sequence[str]
    total: GpuHours


class Parts(Listing[Part]):
    """Those of one job are listed next to each other.

    So they are in the table, as far as its `leading` rows. Each row after those continues the `row` that it names.
    """

    def __init__(self, scope: Scope, table: Table, leading: int | None = None) -> None:
        self.scope, self.table, self.leading = scope, table, len(table) if leading is None else leading

    @classmethod
    def of(cls, scope: Scope, parts: Iterable[Part]) -> "Parts":
        layout = {"job": int, "bucket": int, **LABELS, **dict.fromkeys(FIGURES, float)}
        rows = sorted((part.job_id, part.bucket, *label_row(part.labels, scope), *part.figures) for part in parts)
        return cls(scope, Table.of_rows(layout, rows))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def _order(self) -> Column:
        return order_of(self.table["row"]) if self.leading < len(self) else np.arange(len(self))

    def _at(self, first: int, end: int) -> list[Part]:
        some = self.table.take(self._order[first:end])
        figures = zip(*(some[name].tolist() for name in FIGURES), strict=True)
        labels = labels_of(some, self.scope, some["stop"])
        return list(map(Part, some["job"].tolist(), labels, some["bucket"].tolist(), figures))


class Jobs(Listing[JobUsage]):
    def __init__(self, scope: Scope, parts: Table, leading: int | None = None) -> None:
        self._scope, self._parts = scope, parts
        is_first = _differs(parts.narrow("job")[:leading])
        self._firsts, self._job_of_part = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        if len(is_first) < len(parts):
            self._job_of_part = self._job_of_part.take(parts["row"])

        def summed(column: Column) -> Column:
            return np.bincount(self._job_of_part, column).round(PLACES - 2)  # so that equals go by their ids

        losses = [-summed(parts["lost"])] if "stop" in scope.filters else []
        held = summed(parts["guaranteed"] + parts["borrowed"])
        self._ranking = Ranking(*losses, -held, parts["job"].take(self._firsts))

    def __len__(self) -> int:
        return len(self._firsts)

    def _at(self, first: int, end: int) -> list[JobUsage]:
        jobs, places = self._ranking.rows(first, end), np.full(len(self), -1, np.int32)
        places[jobs] = np.arange(len(jobs))
        rows = np.flatnonzero((places := places.take(self._job_of_part)) >= 0)
        heads, parts, job_of_part = self._parts.take(self._firsts[jobs]), self._parts.take(rows), places[rows]
        pools: list[set[str]] = [set() for _ in jobs]
        for job, pool in zip(job_of_part.tolist(), parts["pool"].tolist(), strict=True):
            pools[job].add(names[pool])
        labels, totals = labels_of(heads, self._scope, heads["stop"]), _sums(parts, job_of_part, len(jobs))
        return list(map(JobUsage, heads["job"].tolist(), labels, map(sorted, pools), totals))


@dataclass(frozen=True)
class Usage:
    scope: Scope
    parts: Sequence[Part]

    @cached_property
    def total(self) -> GpuHours:
        return GpuHours(*(round(float(self._table[name].sum()), PLACES) for name in FIGURES))

    @cached_property
    def over_time(self) -> list[GpuHours]:
        (_, cells), buckets = self._by_team_and_bucket, len(self.scope.period.buckets)
        return _sums(cells, np.arange(len(cells)) % buckets, buckets)

    @cached_property
    def teams(self) -> list[TeamUsage]:
        """The heaviest user first; idle teams too."""
        (busy, cells), buckets = self._by_team_and_bucket, len(self.scope.period.buckets)
        totals = _sums(cells, np.arange(len(cells)) // buckets, len(busy))
        idle = HoursSeries(Table(buckets, lambda _: np.zeros(buckets)))
        found = {pk: TeamUsage(team, GpuHours(), idle) for pk, team in self.scope.teams.items()}
        series = Table(len(cells), lambda name: cells[name].round(PLACES))
        for place, pk in enumerate(busy):
            own = series.take(np.arange(place * buckets, (place + 1) * buckets))
            found[pk] = TeamUsage(found[pk].team, totals[place], HoursSeries(own))
        return sorted(found.values(), key=lambda usage: (-usage.total.held, usage.team.name))

    def by(self, *dimensions: str) -> list[Group]:
        """The heaviest first. Under `stop`, only attempts that were stopped, and the greatest loss first."""
        return self.by_each([dimensions])[0]

    def by_each(self, groupings: Sequence[Sequence[str]]) -> list[list[Group]]:
        """As `by` for each, with the parts added up only once."""
        parts, leading = self._table, self._parts.leading
        if all("stop" in grouping for grouping in groupings):
            is_kept = is_stopped(parts)
            parts, leading = parts.where(is_kept), int(np.count_nonzero(is_kept[:leading]))
        dimensions = list(dict.fromkeys(dimension for grouping in groupings for dimension in grouping))
        labels, kinds = combined([codes(parts, dimension) for dimension in dimensions], len(parts))
        sums = {name: np.bincount(kinds, parts[name]) for name in FIGURES}
        tally = _Tally(sums, dict(zip(dimensions, labels, strict=True)), parts.narrow("job")[:leading], kinds[:leading])
        return [tally.groups(self.scope, grouping) for grouping in groupings]

    @cached_property
    def jobs(self) -> list[JobUsage]:
        return list(self.ranked_jobs)

    @cached_property
    def ranked_jobs(self) -> Sequence[JobUsage]:
        """The heaviest first or, among stopped attempts, the greatest loss. Only those that are read are made."""
        return Jobs(self.scope, self._table, self._parts.leading)

    @cached_property
    def _by_team_and_bucket(self) -> tuple[list[int], Table]:
        parts, buckets = self._table, len(self.scope.period.buckets)
        busy, cells = numbered(parts.narrow("team"))
        cells *= buckets
        cells += parts.narrow("bucket")
        return busy, Table(len(busy) * buckets, lambda name: np.bincount(cells, parts[name], len(busy) * buckets))

    @cached_property
    def _parts(self) -> Parts:
        return self.parts if isinstance(self.parts, Parts) else Parts.of(self.scope, self.parts)

    @property
    def _table(self) -> Table:
        return self._parts.table


class _Tally:
    """Parts are of one kind if they have the same labels. This has the sums and the labels of each kind."""

    def __init__(self, sums: Mapping[str, Column], labels: Mapping[str, Column], jobs: Column, kinds: Column) -> None:
        self._sums, self._labels = Table(len(sums["cost"]), sums.__getitem__), labels
        is_first = _differs(jobs)
        self._jobs = np.bincount(kinds, is_first, len(self._sums))  # by the kind of their first part
        # Few jobs have parts of a second kind, and only those need a closer look.
        strays, firsts = np.flatnonzero(_differs(kinds) & ~is_first), np.flatnonzero(is_first)
        own_firsts = firsts[np.searchsorted(firsts, strays) - 1]
        self._strays = own_firsts, kinds[own_firsts], kinds[strays]

    def groups(self, scope: Scope, dimensions: Sequence[str]) -> list[Group]:
        labels, groups = combined([self._labels[dimension] for dimension in dimensions], len(self._sums))
        count, (jobs, first_kinds, kinds) = int(groups.max(initial=-1)) + 1, self._strays
        elsewhere = np.sort((jobs * count + groups[kinds])[groups[kinds] != groups[first_kinds]])
        elsewhere = elsewhere[_differs(elsewhere)]  # np.unique takes ten times as long
        counts = np.bincount(groups, self._jobs, count) + np.bincount(elsewhere % max(1, count), minlength=count)
        named = [
            tuple(label(scope, dimension, int(own[place])) for dimension, own in zip(dimensions, labels, strict=True))
            for place in range(count)
        ]
        found = map(Group, named, _sums(self._sums, groups, count), map(int, counts))
        if "stop" not in dimensions:
            return sorted(found, key=lambda group: (-group.total.held, group.names))
        stopped = (group for group in found if group.names[dimensions.index("stop")])
        return sorted(stopped, key=lambda group: (-group.total.lost, group.names))


def measure_usage(scope: Scope) -> Usage:
    """A team's borrowing at each instant falls on the jobs that it then ran, in proportion to their GPUs."""
    start, end = instant(scope.period.start), instant(scope.period.end)
    runs = selection(scope).runs(lambda runs: np.maximum(runs["since"], start) < np.minimum(runs["until"], end))
    is_asked = matching(runs, scope)
    asked = runs.where(is_asked)
    parts = spread(asked, scope.period)
    borrowed = _borrowed(scope, parts, runs.where(~is_asked))
    since, until, kept_until = parts["since"], parts["until"], parts["until"].copy()
    stopped = np.flatnonzero(is_stopped(parts))  # a stop threw away the end of the attempt
    ends = asked.take(parts.take(stopped)["row"])
    kept_until[stopped] = (ends["until"] - np.rint(ends["lost_s"] * SECOND)).clip(since[stopped], until[stopped])
    priced, length = priced_time(scope.period, parts["pool"], since, kept_until), until - since
    has_length, lost = length > 0, np.subtract(until, kept_until, out=kept_until)
    length -= np.minimum(length, borrowed, out=borrowed)
    times = length, borrowed, lost, *priced
    for block in blocks(len(parts)):
        gpus = widened(parts.narrow("gpus")[block]) / HOUR
        for time in times:
            time[block] *= gpus
    measured = parts.having(**dict(zip(FIGURES, times, strict=True))).where(has_length)
    return Usage(scope, Parts(scope, measured, len(asked)))


def _borrowed(scope: Scope, parts: Table, others: Table) -> Column:
    """What the same teams held beside these parts counts against their guarantees too."""
    if not others:
        return borrowed_time(scope, parts)
    others = others.where(np.isin(others["team"], np.flatnonzero(np.bincount(parts["team"])), kind="table"))
    return borrowed_time(scope, Table.joined(RUNS, [parts, others]))[: len(parts)]


def _sums(parts: Table, groups: Column, count: int) -> list[GpuHours]:
    columns = (np.bincount(groups, parts[name], count).astype(float).round(PLACES).tolist() for name in FIGURES)
    return list(map(GpuHours, *columns))


def _differs(column: Column) -> Column:
    """From the row before."""
    differs = np.ones(len(column), bool)
    differs[1:] = column[1:] != column[:-1]
    return differs
