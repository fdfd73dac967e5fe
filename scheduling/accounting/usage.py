"""GPU-hours by team and over time, guaranteed against borrowed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from scheduling.accounting.ledger import Change, ledger
from scheduling.accounting.scope import Scope
from tenants.models import Tenant

HOUR_S = 3_600


@dataclass(frozen=True)
class GpuHours:
    guaranteed: float = 0
    borrowed: float = 0
    lost: float = 0  # to stops; a part of the two above

    def __add__(self, other: "GpuHours") -> "GpuHours":
        return GpuHours(self.guaranteed + other.guaranteed, self.borrowed + other.borrowed, self.lost + other.lost)

    @property
    def held(self) -> float:
        return self.guaranteed + self.borrowed

    @property
    def billed(self) -> float:
        return self.held - self.lost


@dataclass(frozen=True)
class TeamUsage:
    team: Tenant
    total: GpuHours
    over_time: Sequence[GpuHours]  # one for each of the period's buckets


@dataclass(frozen=True)
class Usage:
    total: GpuHours
    over_time: Sequence[GpuHours]
    teams: Sequence[TeamUsage]  # the heaviest user first; idle teams too


def measure_usage(scope: Scope) -> Usage:
    edges = scope.period.edges
    nothing = [GpuHours()] * (len(edges) - 1)
    by_team, overall = dict.fromkeys(scope.teams, nothing), nothing
    for (team_id, _), changes in ledger(scope).items():
        in_pool = list(_integrate(changes, edges))
        by_team[team_id], overall = _added(by_team[team_id], in_pool), _added(overall, in_pool)
    teams = [TeamUsage(scope.teams[pk], sum(hours, GpuHours()), hours) for pk, hours in by_team.items()]
    teams.sort(key=lambda usage: (-usage.total.held, usage.team.name))
    return Usage(sum(overall, GpuHours()), overall, teams)


def _added(first: Sequence[GpuHours], second: Sequence[GpuHours]) -> list[GpuHours]:
    return [one + other for one, other in zip(first, second, strict=True)]


def _integrate(changes: Sequence[Change], edges: Sequence[datetime]) -> Iterator[GpuHours]:
    """At each instant, GPUs held up to the guarantee of that instant are guaranteed, and the rest borrowed."""
    held = losing = 0.0
    guarantee = position = 0
    for moment, end in pairwise(edges):
        guaranteed = borrowed = lost = 0.0
        while moment < end:
            while position < len(changes) and (change := changes[position]).at <= moment:
                held, guarantee, losing = held + change.held, guarantee + change.guarantee, losing + change.lost
                position += 1
            until = min(changes[position].at, end) if position < len(changes) else end
            seconds, moment = (until - moment).total_seconds(), until
            guaranteed += min(held, guarantee) * seconds
            borrowed += max(0, held - guarantee) * seconds
            lost += losing * seconds
        yield GpuHours(guaranteed / HOUR_S, borrowed / HOUR_S, lost / HOUR_S)
