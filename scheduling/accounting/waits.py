"""How long jobs wait, and for what.

A stretch of time counts every wait that overlaps it, at the length that the wait had reached by the stretch's end. So
a job that is stuck shows in each hour for which it is stuck, and the figures of a past hour never change.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import F, FilteredRelation, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce

from scheduling.accounting.causes import RecordedCauses
from scheduling.accounting.labels import SIZES, Labels, job_columns, size_of
from scheduling.accounting.ledger import lasting_into
from scheduling.accounting.scope import CAUSES, Scope
from scheduling.models import Attempt, Job
from scheduling.models.wait_cause import SHAPE, shape_key
from scheduling.percentiles import percentile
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


@dataclass(frozen=True)
class WaitFigures:
    count: int
    still_waiting: int
    cancelled: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None


@dataclass(frozen=True)
class Waits:
    scope: Scope
    each: Sequence[Wait]  # the longest first
    name: str = ""  # of a group

    @cached_property
    def to_start(self) -> WaitFigures:
        return _figures([wait for wait in self.each if wait.kind == "start"], self.scope.period.end)

    @cached_property
    def to_resume(self) -> WaitFigures:
        return _figures([wait for wait in self.each if wait.kind == "resume"], self.scope.period.end)

    @cached_property
    def over_time(self) -> list[WaitFigures]:
        """To start, for each of the period's buckets."""
        edges = self.scope.period.edges
        inner = edges[1:-1]
        buckets: list[list[Wait]] = [[] for _ in edges[1:]]
        for wait in self.each:
            if wait.kind == "start":
                for index in range(bisect_right(inner, wait.since), bisect_right(inner, wait.until) + 1):
                    buckets[index].append(wait)
        return [_figures(waits, edge) for waits, edge in zip(buckets, edges[1:], strict=True)]

    @cached_property
    def causes(self) -> dict[str, float]:
        """The hours that jobs waited inside the period, to start or to resume."""
        return _added(self.causes_over_time)

    @property
    def hours(self) -> float:
        return sum(self.causes.values())

    @cached_property
    def causes_over_time(self) -> list[dict[str, float]]:
        buckets: list[list[Mapping[str, float]]] = [[] for _ in self.scope.period.edges[1:]]
        for wait in self.each:
            for bucket, hours in wait.split:
                buckets[bucket].append(hours)
        return [_added(hours) for hours in buckets]

    @cached_property
    def teams(self) -> list["TeamWaits"]:
        """Those with no waits too."""
        split = self._split("tenant")
        found = (TeamWaits(self.scope, split[team.name], team.name, team=team) for team in self.scope.teams.values())
        return sorted(found, key=_longest_first)

    def by(self, dimension: str) -> list["Waits"]:
        """Sizes in their order, and others with the longest 95th percentile first."""
        groups = [Waits(self.scope, waits, name) for name, waits in self._split(dimension).items()]
        if dimension == "size":
            return sorted(groups, key=lambda group: list(SIZES).index(group.name))
        return sorted(groups, key=_longest_first)

    def _split(self, dimension: str) -> dict[str, list[Wait]]:
        split: dict[str, list[Wait]] = defaultdict(list)
        for wait in self.each:
            split[getattr(wait.labels, dimension)].append(wait)
        return split


@dataclass(frozen=True, kw_only=True)
class TeamWaits(Waits):
    team: Tenant


def measure_waits(scope: Scope) -> Waits:
    recorded, asked = RecordedCauses(scope), scope.asked
    waits = [
        wait
        for kind, rows in (("start", _waits_to_start), ("resume", _waits_to_resume))
        if asked.get("kind", kind) == kind
        for wait in _read(kind, rows(scope), scope, recorded)
        if asked.get("state", wait.state) == wait.state and ("cause" not in asked or wait.causes[asked["cause"]])
    ]
    return Waits(scope, sorted(waits, key=lambda wait: (-wait.seconds, wait.job_id, wait.since)))


def _waits_to_start(scope: Scope) -> Iterator[tuple[Any, ...]]:
    jobs = (
        Job.objects.visible_to(scope.actor)
        .filter(tenant__in=list(scope.teams), submitted_at__lte=scope.period.end, throttled=False)
        .exclude(released_at__gt=scope.period.end)
        .annotate(eligible=Coalesce("released_at", "submitted_at"))  # a sweep's own cap is no wait for GPUs
        .filter(pk__in=lasting_into(scope.period, Job.objects.all(), "finished_at"))
        .annotate(first=FilteredRelation("attempts", condition=Q(attempts__number=1)))
        .annotate(until=Coalesce("first__started_at", "finished_at"), given_pool=F("first__pool__name"))
        .filter(Q(until=None) | Q(until__gte=scope.period.start))
    )
    columns = ("pk", "tenant", "eligible", "until", "given_pool", "pools__0")
    return jobs.order_by().values_list(*columns, *job_columns(), *SHAPE).iterator()


def _waits_to_resume(scope: Scope) -> Iterator[tuple[Any, ...]]:
    recent_jobs = lasting_into(scope.period, Job.objects.all(), "finished_at")
    following = Attempt.objects.filter(job=OuterRef("job"), number=OuterRef("number") + 1)
    stops = (
        Attempt.objects.visible_to(scope.actor)
        .filter(tenant__in=list(scope.teams), outcome__in=Attempt.INTERRUPTIONS, ended_at__lte=scope.period.end)
        .filter(pk__in=Attempt.objects.filter(job__in=recent_jobs).values("pk"))
        .annotate(
            until=Coalesce(Subquery(following.values("started_at")), "job__finished_at"),
            given_pool=Subquery(following.values("pool__name")),
        )
        .filter(Q(until=None) | Q(until__gte=scope.period.start))
    )
    columns = ("job", "tenant", "ended_at", "until", "given_pool", "pool__name")
    shape = (f"job__{column}" for column in SHAPE)
    return stops.order_by().values_list(*columns, *job_columns("job__"), *shape).iterator()


def _read(kind: str, rows: Iterable[tuple[Any, ...]], scope: Scope, recorded: RecordedCauses) -> Iterator[Wait]:
    """A wait belongs to the pool in which the job then started or, failing that, to the one that it wanted."""
    period = scope.period
    for job_id, team, since, until, given_pool, wanted_pool, person, tier, units, *shape in rows:
        labels = Labels(scope.teams[team].name, given_pool or wanted_pool, person, tier, size_of(units))
        if labels.match(scope.filters) and (scope.pool is None or scope.pool.name == labels.pool):
            is_over = until is not None and until <= period.end
            state = "waiting" if not is_over else "started" if given_pool else "cancelled"
            end, key = until if is_over else period.end, shape_key(shape)
            split = [(bucket, recorded.split(key, *stretch)) for bucket, *stretch in period.cut(since, end)]
            yield Wait(job_id, labels, kind, state, since, end, split)


def _longest_first(group: Waits) -> tuple[float, str]:
    return -(group.to_start.p95_s or 0), group.name


def _added(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total = dict.fromkeys(CAUSES, 0.0)
    for part in parts:
        for cause, hours in part.items():
            total[cause] += hours
    return total


def _figures(waits: Sequence[Wait], end: datetime) -> WaitFigures:
    seconds = sorted((min(wait.until, end) - wait.since).total_seconds() for wait in waits)
    over = [wait for wait in waits if wait.state != "waiting" and wait.until <= end]
    return WaitFigures(
        count=len(waits),
        still_waiting=len(waits) - len(over),
        cancelled=sum(wait.state == "cancelled" for wait in over),
        median_s=percentile(seconds, 50),
        p95_s=percentile(seconds, 95),
        longest_s=percentile(seconds, 100),
    )
