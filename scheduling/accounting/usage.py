"""GPU-hours and their cost. Each figure is a sum of the same parts of attempts, so a total and its jobs agree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import fsum
from typing import NamedTuple

from scheduling.accounting.labels import Labels
from scheduling.accounting.ledger import Curve, Holding, Tariff, borrowed_shares, holdings, tariffs
from scheduling.accounting.period import HOUR_S
from scheduling.accounting.scope import Scope
from tenants.models import Tenant

PLACES = 8  # what lies beyond is the error of floats
Figures = tuple[float, ...]  # those of GpuHours, in order: there are too many parts to make an object of each


@dataclass(frozen=True)
class GpuHours:
    guaranteed: float = 0
    borrowed: float = 0
    lost: float = 0  # to stops; a part of the two above
    priced: float = 0  # the billed ones for which their pool had a rate
    cost: float = 0

    def __add__(self, other: "GpuHours") -> "GpuHours":
        return _summed([tuple(vars(self).values()), tuple(vars(other).values())])

    @property
    def held(self) -> float:
        return self.guaranteed + self.borrowed

    @property
    def billed(self) -> float:
        return max(0, round(self.held - self.lost, PLACES))

    @property
    def unpriced(self) -> float:
        return max(0, round(self.billed - self.priced, PLACES - 2))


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


@dataclass(frozen=True)
class Usage:
    scope: Scope
    parts: Sequence[Part]

    @cached_property
    def total(self) -> GpuHours:
        return _total(self.parts)

    @cached_property
    def over_time(self) -> list[GpuHours]:
        return self._over_time(self.parts)

    @cached_property
    def teams(self) -> list[TeamUsage]:
        """The heaviest user first; idle teams too."""
        parts = self._split(["tenant"])
        found = [
            TeamUsage(team, _total(parts[team.name,]), self._over_time(parts[team.name,]))
            for team in self.scope.teams.values()
        ]
        return sorted(found, key=lambda usage: (-usage.total.held, usage.team.name))

    def by(self, *dimensions: str) -> list[Group]:
        """The heaviest first. Under `stop`, only attempts that were stopped, and the greatest loss first."""
        groups = [
            Group(names, _total(parts), len({part.job_id for part in parts}))
            for names, parts in self._split(dimensions).items()
        ]
        if "stop" in dimensions:
            return sorted((group for group in groups if all(group.names)), key=lambda g: (-g.total.lost, g.names))
        return sorted(groups, key=lambda group: (-group.total.held, group.names))

    @cached_property
    def jobs(self) -> list[JobUsage]:
        """The heaviest first or, among stopped attempts, the greatest loss."""
        by_job: dict[int, list[Part]] = defaultdict(list)
        for part in self.parts:
            by_job[part.job_id].append(part)
        found = [
            JobUsage(job_id, parts[0].labels, sorted({part.labels.pool for part in parts}), _total(parts))
            for job_id, parts in by_job.items()
        ]
        by_loss = "stop" in self.scope.filters
        return sorted(found, key=lambda job: (-job.total.lost * by_loss, -job.total.held, job.job_id))

    def _split(self, dimensions: Sequence[str]) -> dict[tuple[str, ...], list[Part]]:
        split: dict[tuple[str, ...], list[Part]] = defaultdict(list)
        for labels, parts in self._by_labels.items():
            split[tuple(getattr(labels, name) for name in dimensions)] += parts
        return split

    @cached_property
    def _by_labels(self) -> dict[Labels, list[Part]]:
        found: dict[Labels, list[Part]] = defaultdict(list)
        for part in self.parts:
            found[part.labels].append(part)
        return found

    def _over_time(self, parts: Iterable[Part]) -> list[GpuHours]:
        buckets: list[list[Figures]] = [[] for _ in self.scope.period.edges[1:]]
        for part in parts:
            buckets[part.bucket].append(part.figures)
        return [_summed(figures) for figures in buckets]


def measure_usage(scope: Scope) -> Usage:
    return Usage(scope, list(_parts(scope)))


def _parts(scope: Scope) -> Iterator[Part]:
    held = holdings(scope)
    shares, prices = borrowed_shares(scope, held), tariffs()
    for holding in held:
        if holding.labels.match(scope.filters):
            share, tariff = shares[holding.key], prices.get(holding.key[1])
            for bucket, start, end in scope.period.cut(holding.start, holding.end):
                yield Part(holding.job_id, holding.labels, bucket, _figures(holding, start, end, share, tariff))


def _figures(holding: Holding, start: datetime, end: datetime, share: Curve, tariff: Tariff | None) -> Figures:
    """A team's borrowing at each instant falls on the jobs that it then ran, in proportion to their GPUs."""
    hours, kept_until = (end - start).total_seconds() / HOUR_S, max(start, min(end, holding.kept_until))
    borrowed, lost = min(hours, share.hours(start, end)), (end - kept_until).total_seconds() / HOUR_S
    priced = tariff.is_priced.hours(start, kept_until) if tariff else 0
    cost = tariff.rate.hours(start, kept_until) if tariff else 0
    gpus = holding.gpus
    return gpus * (hours - borrowed), gpus * borrowed, gpus * lost, gpus * priced, gpus * cost


def _total(parts: Iterable[Part]) -> GpuHours:
    return _summed([part.figures for part in parts])


def _summed(figures: Sequence[Figures]) -> GpuHours:
    return GpuHours(*(round(fsum(column), PLACES) for column in zip(*figures, strict=True)))
