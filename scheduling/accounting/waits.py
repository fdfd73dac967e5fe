"""How long jobs wait.

A stretch of time counts every wait that overlaps it, at the length that the wait had reached by the stretch's end. So
a job that is stuck shows in each hour for which it is stuck, and the figures of a past hour never change.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import F, FilteredRelation, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce

from scheduling.accounting.scope import Scope
from scheduling.models import Attempt, Job
from scheduling.percentiles import percentile
from tenants.models import Tenant


class Wait(NamedTuple):
    team_id: int
    since: datetime
    until: datetime | None  # None: it goes on
    started: bool  # False: it goes on, or the job was cancelled


@dataclass(frozen=True)
class WaitFigures:
    count: int
    still_waiting: int
    cancelled: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None


@dataclass(frozen=True)
class TeamWaits:
    team: Tenant
    to_start: WaitFigures
    to_resume: WaitFigures


@dataclass(frozen=True)
class Waits:
    to_start: WaitFigures  # from submission to the first attempt
    to_resume: WaitFigures  # from a stop that was not the job's doing to the next attempt
    over_time: Sequence[WaitFigures]  # to start, for each of the period's buckets
    teams: Sequence[TeamWaits]  # the longest 95th percentile first


def measure_waits(scope: Scope) -> Waits:
    end, edges = scope.period.end, scope.period.edges
    first, later = list(_waits_to_start(scope)), list(_waits_to_resume(scope))
    first_by_team, later_by_team = _by_team(first, scope), _by_team(later, scope)
    teams = [
        TeamWaits(team, _figures(first_by_team[pk], end), _figures(later_by_team[pk], end))
        for pk, team in scope.teams.items()
    ]
    teams.sort(key=lambda waits: (-(waits.to_start.p95_s or 0), waits.team.name))
    over_time = [_figures(waits, edge) for waits, edge in zip(_by_bucket(first, edges), edges[1:], strict=True)]
    return Waits(_figures(first, end), _figures(later, end), over_time, teams)


def _waits_to_start(scope: Scope) -> Iterator[Wait]:
    jobs = (
        Job.objects.visible_to(scope.actor)
        .filter(tenant__in=list(scope.teams), submitted_at__lte=scope.period.end)
        .annotate(first=FilteredRelation("attempts", condition=Q(attempts__number=1)))
        .annotate(until=Coalesce("first__started_at", "finished_at"), given_pool=F("first__pool__name"))
        .filter(Q(until=None) | Q(until__gte=scope.period.start))
    )
    return _in_pool(jobs.order_by().values_list("tenant", "submitted_at", "until", "given_pool", "pools__0"), scope)


def _waits_to_resume(scope: Scope) -> Iterator[Wait]:
    following = Attempt.objects.filter(job=OuterRef("job"), number=OuterRef("number") + 1)
    stops = (
        Attempt.objects.visible_to(scope.actor)
        .filter(tenant__in=list(scope.teams), outcome__in=Attempt.INTERRUPTIONS, ended_at__lte=scope.period.end)
        .annotate(
            until=Coalesce(Subquery(following.values("started_at")), "job__finished_at"),
            given_pool=Subquery(following.values("pool__name")),
        )
        .filter(Q(until=None) | Q(until__gte=scope.period.start))
    )
    return _in_pool(stops.order_by().values_list("tenant", "ended_at", "until", "given_pool", "pool__name"), scope)


def _in_pool(rows: Iterable[tuple[Any, ...]], scope: Scope) -> Iterator[Wait]:
    """A wait belongs to the pool in which the job then started or, failing that, to the one that it wanted."""
    for team_id, since, until, given_pool, wanted_pool in rows:
        if scope.pool is None or scope.pool.name == (given_pool or wanted_pool):
            yield Wait(team_id, since, until, started=given_pool is not None)


def _by_team(waits: Iterable[Wait], scope: Scope) -> dict[int, list[Wait]]:
    by_team: dict[int, list[Wait]] = {pk: [] for pk in scope.teams}
    for wait in waits:
        by_team[wait.team_id].append(wait)
    return by_team


def _by_bucket(waits: Iterable[Wait], edges: Sequence[datetime]) -> list[list[Wait]]:
    inner = edges[1:-1]
    buckets: list[list[Wait]] = [[] for _ in edges[1:]]
    for wait in waits:
        for index in range(bisect_right(inner, wait.since), bisect_right(inner, wait.until or edges[-1]) + 1):
            buckets[index].append(wait)
    return buckets


def _figures(waits: Sequence[Wait], end: datetime) -> WaitFigures:
    seconds = sorted((min(wait.until or end, end) - wait.since).total_seconds() for wait in waits)
    over = [wait for wait in waits if wait.until and wait.until <= end]
    return WaitFigures(
        count=len(waits),
        still_waiting=len(waits) - len(over),
        cancelled=sum(not wait.started for wait in over),
        median_s=percentile(seconds, 50),
        p95_s=percentile(seconds, 95),
        longest_s=percentile(seconds, 100),
    )
