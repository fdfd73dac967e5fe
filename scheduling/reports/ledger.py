"""Who held how many GPUs when, how many of those were guaranteed, and at what rate.

Reports use `borrowed_time` and `priced_time`, on the archive's columns. `holdings`, `borrowed_shares` and `tariffs` do
the same one attempt at a time, from the rows that are still kept, and tests check the two ways against each other.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Q, QuerySet

from scheduling.models import Attempt
from scheduling.models.attempt import CHARGED_GPUS
from scheduling.reports.archive.blocks import count_blocks, in_blocks
from scheduling.reports.archive.extract import job_label_columns
from scheduling.reports.archive.sorting import Column, grouped, order_of
from scheduling.reports.archive.table import Table, instant, names, narrowed
from scheduling.reports.labels import Labels, size_of
from scheduling.reports.period import HOUR_S, Period
from scheduling.reports.scope import Scope
from tenants.hardware.accelerators import WHOLE
from tenants.models import Grant, GuaranteeChange, Pool, RateChange
from tenants.queries.entitlements import Key


class Holding(NamedTuple):
    """One attempt. It may reach outside the period."""

    job_id: int
    key: Key
    labels: Labels
    gpus: float
    start: datetime
    kept_until: datetime  # a stop threw away its work from here to its end
    end: datetime


class Curve:
    """A value that changes in steps, and is zero before the first."""

    def __init__(self, steps: Iterable[tuple[datetime, float]]) -> None:
        self._times: list[datetime] = []
        self._values: list[float] = []
        self._areas: list[float] = []
        for at, value in steps:
            self._areas.append(self._area_until(at))
            self._times.append(at)
            self._values.append(value)

    def hours(self, start: datetime, end: datetime) -> float:
        """The area under it."""
        return (self._area_until(end) - self._area_until(start)) / HOUR_S

    def _area_until(self, moment: datetime) -> float:
        index = bisect_right(self._times, moment) - 1
        if index < 0:
            return 0
        return self._areas[index] + self._values[index] * (moment - self._times[index]).total_seconds()


def lasting_into(period: Period, rows: QuerySet[Any], end: str) -> QuerySet[Any]:
    """The ids of rows not over before the period. As a plain filter, SQLite would read each team's whole past."""
    return rows.filter(Q(**{end: None}) | Q(**{f"{end}__gte": period.start})).order_by().values("pk")


def holdings(scope: Scope) -> list[Holding]:
    """All that the teams held in the pools, whatever the other filters: each counts against the guarantee."""
    period, found = scope.period, []
    attempts = Attempt.objects.visible_to(scope.actor).filter(
        _within(scope), pk__in=lasting_into(period, Attempt.objects.all(), "ended_at"), started_at__lt=period.end
    )
    rows = attempts.order_by().values_list(
        *("job", "tenant", "pool", "pool__name", CHARGED_GPUS, "started_at", "ended_at", "outcome", "reason", "lost_s"),
        *job_label_columns("job__"),
    )
    for job, team, pool, pool_name, gpus, start, end, outcome, reason, lost_s, person, tier, units in rows.iterator():
        stop = (reason or outcome) if end and outcome in Attempt.INTERRUPTIONS else ""
        labels = Labels(scope.teams[team].name, pool_name, person, tier, size_of(units), stop)
        until = end or period.end
        kept_until = max(start, until - timedelta(seconds=lost_s)) if stop else until
        found.append(Holding(job, (team, pool), labels, gpus, start, kept_until, until))
    return found


def borrowed_shares(scope: Scope, held: Iterable[Holding]) -> dict[Key, Curve]:
    """For each team and pool, the part of the GPUs that it held at each instant that lay beyond its guarantee."""
    changes: dict[Key, list[tuple[datetime, float, int]]] = defaultdict(list)
    for holding in held:
        changes[holding.key] += [(holding.start, holding.gpus, 0), (holding.end, -holding.gpus, 0)]
    for key, at, more in (*_standing_guarantees(scope), *_grants(scope)):
        if key in changes:
            changes[key].append((at, 0, more))
    return {key: Curve(_shares(sorted(found))) for key, found in changes.items()}


class Tariff(NamedTuple):
    rate: Curve
    is_priced: Curve


def tariffs() -> dict[int, Tariff]:
    """By id, for the pools that have ever had a rate."""
    history: dict[int, list[tuple[datetime, float | None]]] = defaultdict(list)
    for pool, at, rate in RateChange.objects.order_by("at", "pk").values_list("pool", "at", "rate"):
        history[pool].append((at, rate))
    return {
        pool: Tariff(Curve((at, rate or 0) for at, rate in rates), Curve((at, rate is not None) for at, rate in rates))
        for pool, rates in history.items()
    }


def borrowed_time(scope: Scope, held: Table) -> Column:
    """Each row's length, weighted by the part of its team's GPUs in its pool that lay beyond the guarantee.

    `held` must be all that the teams held in the period, whatever the other filters.
    """
    (pairs, places), borrowed = held.teams_and_pools(), np.zeros(len(held))
    held, promised = held.having(place=narrowed(places)), _promises(scope, pairs)
    for rows, start, end in _stretches(held, scope.period):
        standing = promised.where((promised["since"] < end) & (promised["until"] > start))
        borrowed[rows] += _borrowed_between(start, end, held.take(rows), standing)
    return borrowed


def _promises(scope: Scope, pairs: Sequence[tuple[int, str]]) -> Table:
    """The guarantees of these teams in these pools, each with its pair's `place`."""
    pools = dict(Pool.objects.values_list("name", "pk"))
    steps: dict[Key, list[tuple[float, int]]] = defaultdict(list)
    for key, at, more in (*_standing_guarantees(scope), *_grants(scope)):
        steps[key].append((instant(at), more))
    rows = []
    for place, (team, pool) in enumerate(pairs):
        guarantee = 0
        for (since, more), (until, _) in pairwise([*sorted(steps[team, pools[pool]]), (inf, 0)]):
            guarantee += more
            rows.append((place, since, until, guarantee))
    return Table.of_rows({"place": int, "since": float, "until": float, "gpus": float}, rows)


def _stretches(held: Table, period: Period) -> Iterator[tuple[Column, float, float]]:
    """The period in pieces of about a block of rows, each with the rows that last into it."""
    start, end = instant(period.start), instant(period.end)
    length = ceil((end - start) / count_blocks(len(held)))
    numbers = in_blocks(np.uint32, lambda since: (since.clip(start, end - 1) - start) / length, held["since"])
    beginning_in = dict(grouped(numbers))
    edges = [*(start + number * length for number in beginning_in), end]
    rows, until = np.empty(0, int), held["until"]
    for (first, last), more in zip(pairwise(edges), beginning_in.values(), strict=True):
        rows = np.concatenate([rows[until.take(rows) > first], more])
        yield rows, first, last


def _borrowed_between(start: float, end: float, held: Table, promised: Table) -> Column:
    """The pairs of team and pool are laid end to end on one line of time. Between two of them nothing is held."""
    span, count = int(end - start) + 1, len(held)
    times = [
        (table[edge].clip(start, end) - start).astype(int) + table["place"] * span
        for table in (held, promised)
        for edge in ("since", "until")
    ]
    order = order_of(line := np.concatenate(times))
    units, guarantees = (np.rint(table["gpus"] * WHOLE).astype(int) for table in (held, promised))
    in_use = np.concatenate([units, -units, np.zeros(2 * len(promised), int)]).take(order).cumsum()
    beyond = np.concatenate([units, -units, -guarantees, guarantees]).take(order).cumsum()
    share = np.maximum(beyond, 0) / np.maximum(in_use, 1)
    areas = np.zeros(len(line))
    areas[order[1:]] = np.cumsum(share[:-1] * np.diff(line.take(order)))
    return areas[count : 2 * count] - areas[:count]


def priced_time(period: Period, pools: Column, since: Column, until: Column) -> tuple[Column, Column]:
    """For each of these stretches, the time for which its pool had a rate, and that time weighted by the rate."""
    history: dict[int, dict[float, float | None]] = defaultdict(dict)
    changes = RateChange.objects.filter(at__lt=period.end).order_by("at", "pk")
    for name, at, rate in changes.values_list("pool__name", "at", "rate"):
        history[names.code(name)][instant(max(at, period.start))] = rate
    first_rates = np.full(max([pools.max(initial=0), *history]) + 1, np.nan)
    for pool, rates in history.items():
        first_rates[pool] = rates.get(instant(period.start))
    length = until - since
    priced, cost = length * np.isfinite(first_rates).take(pools), np.nan_to_num(first_rates).take(pools)
    cost *= length
    for pool, rates in history.items():
        if max(rates) > instant(period.start):
            rows, times = np.flatnonzero(pools == pool), np.array([*rates, instant(period.end)])
            starts, ends, values = since.take(rows), until.take(rows), np.array(list(rates.values()), float)
            for found, weights in ((priced, np.isfinite(values)), (cost, np.nan_to_num(values))):
                area = np.concatenate([[0], np.cumsum(np.diff(times) * weights)])
                found[rows] = np.interp(ends, times, area) - np.interp(starts, times, area)
    return priced, cost


def _shares(changes: Sequence[tuple[datetime, float, int]]) -> Iterator[tuple[datetime, float]]:
    held, guarantee = 0.0, 0
    for at, more_held, more_guaranteed in changes:
        held, guarantee = held + more_held, guarantee + more_guaranteed
        yield at, max(0, held - guarantee) / held if held > 0 else 0


def _within(scope: Scope) -> Q:
    return Q(tenant__in=list(scope.teams)) & (Q(pool=scope.pool) if scope.pool else Q())


def _standing_guarantees(scope: Scope) -> Iterator[tuple[Key, datetime, int]]:
    before: dict[Key, int] = defaultdict(int)
    history = GuaranteeChange.objects.filter(_within(scope), at__lt=scope.period.end).order_by("at", "pk")
    for tenant, pool, at, guaranteed in history.values_list("tenant", "pool", "at", "guaranteed"):
        yield (tenant, pool), at, guaranteed - before[tenant, pool]
        before[tenant, pool] = guaranteed


def _grants(scope: Scope) -> Iterator[tuple[Key, datetime, int]]:
    for grant in Grant.objects.unexpired(scope.period.start).filter(_within(scope)):
        yield (grant.tenant_id, grant.pool_id), grant.starts_at, grant.guaranteed
        if grant.ends_at:
            yield (grant.tenant_id, grant.pool_id), grant.ends_at, -grant.guaranteed
