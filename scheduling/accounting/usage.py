"""GPU-hours and their cost. Each figure is a sum of the same parts of attempts, so a total and its jobs agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduling.accounting.columns import (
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
)
from scheduling.accounting.labels import Labels
from scheduling.accounting.ledger import borrowed_time, priced_time
from scheduling.accounting.scope import Scope
from scheduling.archive.table import HOUR, SECOND, Column, Table, names, numbered
from tenants.models import Tenant

PLACES = 8  # what lies beyond is the error of floats
Figures = tuple[float, ...]  # those of GpuHours, in order: there are too many parts to make an object of each
FIGURES = ("guaranteed", "borrowed", "lost", "priced", "cost")


@dataclass(frozen=True)
class GpuHours:
    guaranteed: float = 0
    borrowed: float = 0
    lost: float = 0  # to stops; a part of the two above
    priced: float = 0  # the billed ones for which their pool had a rate
    cost: float = 0

    def __add__(self, other: "GpuHours") -> "GpuHours":
        return GpuHours(*(round(getattr(self, name) + getattr(other, name), PLACES) for name in FIGURES))

    @property
    def held(self) -> float:
        return self.guaranteed + self.borrowed

    @property
    def billed(self) -> float:
        return max(0.0, round(self.held - self.lost, PLACES))

    @property
    def unpriced(self) -> float:
        return max(0.0, round(self.billed - self.priced, PLACES - 2))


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
    over_time: Sequence[GpuHours]  # one for each of the period's buckets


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
    """Those of one job are next to each other."""

    def __init__(self, scope: Scope, table: Table) -> None:
        self.scope, self.table = scope, table

    @classmethod
    def of(cls, scope: Scope, parts: Iterable[Part]) -> "Parts":
        layout = {"job": int, "bucket": int, **LABELS, **dict.fromkeys(FIGURES, float)}
        rows = sorted((part.job_id, part.bucket, *label_row(part.labels, scope), *part.figures) for part in parts)
        return cls(scope, Table.of_rows(layout, rows))

    def __len__(self) -> int:
        return len(self.table)

    def _at(self, first: int, end: int) -> list[Part]:
        some = self.table.take(np.arange(first, end))
        figures = zip(*(some[name].tolist() for name in FIGURES), strict=True)
        labels = labels_of(some, self.scope, some["stop"])
        return list(map(Part, some["job"].tolist(), labels, some["bucket"].tolist(), figures))


class Jobs(Listing[JobUsage]):
    def __init__(self, scope: Scope, parts: Table) -> None:
        self._scope, self._parts = scope, parts
        is_first = _differs(parts["job"])
        self._bounds = np.append(np.flatnonzero(is_first), len(parts))  # each job's first part
        job_of_part = np.cumsum(is_first) - 1

        def summed(column: Column) -> Column:
            return np.bincount(job_of_part, column).round(PLACES - 2)  # so that equals go by their ids

        losses = [-summed(parts["lost"])] if "stop" in scope.filters else []
        held = summed(parts["guaranteed"] + parts["borrowed"])
        self._ranking = Ranking(*losses, -held, parts["job"].take(self._bounds[:-1]))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _at(self, first: int, end: int) -> list[JobUsage]:
        jobs = self._ranking.rows(first, end)
        starts, ends = self._bounds[jobs], self._bounds[jobs + 1]
        heads = self._parts.take(starts)
        parts = self._parts.take(np.concatenate(list(map(np.arange, starts, ends))))
        job_of_part = np.repeat(np.arange(len(jobs)), ends - starts)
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
        return _sums(self._table, self._table["bucket"], len(self.scope.period.buckets))

    @cached_property
    def teams(self) -> list[TeamUsage]:
        """The heaviest user first; idle teams too."""
        parts, buckets = self._table, len(self.scope.period.buckets)
        busy, places = numbered(parts["team"])
        totals, series = (
            _sums(parts, places, len(busy)),
            _sums(parts, places * buckets + parts["bucket"], len(busy) * buckets),
        )
        found = {pk: TeamUsage(team, GpuHours(), [GpuHours()] * buckets) for pk, team in self.scope.teams.items()}
        for place, pk in enumerate(busy):
            found[pk] = TeamUsage(found[pk].team, totals[place], series[place * buckets : (place + 1) * buckets])
        return sorted(found.values(), key=lambda usage: (-usage.total.held, usage.team.name))

    def by(self, *dimensions: str) -> list[Group]:
        """The heaviest first. Under `stop`, only attempts that were stopped, and the greatest loss first."""
        parts = self._table.where(self._table["stop"] != names.code("")) if "stop" in dimensions else self._table
        found: list[tuple[str, ...]] = [()] if len(parts) else []
        places = np.zeros(len(parts), int)
        for dimension in dimensions:
            own = codes(parts, dimension)
            span = int(own.max(initial=0)) + 1
            pairs, places = numbered(places * span + own if len(found) > 1 else own)
            found = [(*found[pair // span], label(self.scope, dimension, pair % span)) for pair in pairs]
        groups = map(Group, found, _sums(parts, places, len(found)), _jobs_in(parts["job"], places, len(found)))
        if "stop" in dimensions:
            return sorted(groups, key=lambda group: (-group.total.lost, group.names))
        return sorted(groups, key=lambda group: (-group.total.held, group.names))

    @cached_property
    def jobs(self) -> list[JobUsage]:
        return list(self.ranked_jobs)

    @cached_property
    def ranked_jobs(self) -> Sequence[JobUsage]:
        """The heaviest first or, among stopped attempts, the greatest loss. Only those that are read are made."""
        return Jobs(self.scope, self._table)

    @cached_property
    def _table(self) -> Table:
        return (self.parts if isinstance(self.parts, Parts) else Parts.of(self.scope, self.parts)).table


def measure_usage(scope: Scope) -> Usage:
    """A team's borrowing at each instant falls on the jobs that it then ran, in proportion to their GPUs."""
    runs = selection(scope).runs()
    is_stopped = runs["stop"] != names.code("")
    kept_until = runs["until"] - np.rint(runs["lost_s"] * SECOND) * is_stopped  # a stop threw away the rest
    parts = cut(runs.having(kept_until=kept_until), scope.period)
    parts = parts.having(borrowed=borrowed_time(scope, parts))
    parts = parts.where(matching(parts, scope) & (parts["since"] < parts["until"]))
    since, until, gpus = parts["since"], parts["until"], parts["gpus"] / HOUR
    length, kept_until = until - since, np.clip(parts["kept_until"], since, until)
    borrowed = np.minimum(length, parts["borrowed"])
    times = (
        length - borrowed,
        borrowed,
        until - kept_until,
        *priced_time(scope.period, parts["pool"], since, kept_until),
    )
    for time in times:
        time *= gpus
    return Usage(scope, Parts(scope, parts.having(**dict(zip(FIGURES, times, strict=True)))))


def _sums(parts: Table, groups: Column, count: int) -> list[GpuHours]:
    columns = (np.bincount(groups, parts[name], count).astype(float).round(PLACES).tolist() for name in FIGURES)
    return list(map(GpuHours, *columns))


def _jobs_in(jobs: Column, groups: Column, count: int) -> list[int]:
    """How many each group has. Few have parts in several, and only those need a closer look."""
    is_first = _differs(jobs)
    strays = np.flatnonzero(_differs(groups) & ~is_first)
    counts = np.bincount(groups[is_first], minlength=count)
    if len(strays):
        firsts = np.flatnonzero(is_first)
        own_first = firsts[np.searchsorted(firsts, strays) - 1]
        elsewhere = np.unique((own_first * count + groups[strays])[groups[strays] != groups[own_first]])
        counts += np.bincount(elsewhere % count, minlength=count)
    found: list[int] = counts.tolist()
    return found


def _differs(column: Column) -> Column:
    """From the row before."""
    differs = np.ones(len(column), bool)
    differs[1:] = column[1:] != column[:-1]
    return differs
