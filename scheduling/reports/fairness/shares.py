"""What each tenant held against what it was entitled to, of what it asked for.

The period is cut into slots. In each, the GPUs that a pool had in use are dealt out again by the rules: guarantees
first, then by weight down the tree, and to nobody more than it was asking for. That is its entitlement. GPUs that stood
idle are dealt to nobody, so the figures measure fairness between tenants and not how full the pool was. The tree and
the quotas are those of each slot's time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from scheduling.reports.archive.sorting import Column
from scheduling.reports.archive.table import HOUR, Table, instant, mean_gpus_by
from scheduling.reports.columns import selection
from scheduling.reports.fairness.preemptions import runs_in
from scheduling.reports.period import Period
from scheduling.reports.scope import Scope
from tenants.models import Grant, GuaranteeChange, PastQuota, Pool, Quota, Tenant
from tenants.models.history import terms_without_quota
from tenants.queries.entitlements import Key
from tenants.queries.tree_history import TreeHistory

SLOTS = 336  # an hour each, over two weeks
TOLERANCE = 0.2
LEAST_GAP_HOURS = 1  # a smaller difference is never flagged


@dataclass(frozen=True)
class Share:
    """The GPU-hours that a tenant asked for, was entitled to and held in one pool.

    A department's figures include each team's, for the time that the team was under it.
    """

    tenant: Tenant
    pool: Pool
    asked: float
    entitled: float
    held: float
    pool_held: float  # by all tenants

    @property
    def deviation(self) -> float | None:
        return self.held / self.entitled - 1 if self.entitled else None

    @property
    def is_slight(self) -> bool:
        """So small that a gap of 20% would not be flagged."""
        return self.verdict == "fair" and TOLERANCE * self.entitled < LEAST_GAP_HOURS

    @property
    def verdict(self) -> str:
        if abs(self.held - self.entitled) <= max(TOLERANCE * self.entitled, LEAST_GAP_HOURS):
            return "fair"
        return "over" if self.held > self.entitled else "under"


class Claim(NamedTuple):
    wanted: float
    guaranteed: float
    weight: float


def deal(gpus: float, claims: Sequence[Claim]) -> list[float]:
    """Guarantees first, shrunk in proportion if they do not fit; then by weight, up to what each wants."""
    wanted, guaranteed, weights = np.array(claims, float).reshape(-1, 3).T
    given: list[float] = _deal_slots(np.array([gpus]), wanted[:, None], guaranteed[:, None], weights[:, None])[
        :, 0
    ].tolist()
    return given


def _deal_slots(gpus: Column, wanted: Column, guaranteed: Column, weights: Column) -> Column:
    """`deal` in every slot at once. A claim is a row, and a slot a column."""
    given = np.minimum(wanted, guaranteed)
    owed, slots = given.sum(axis=0), np.arange(len(gpus))
    spare, weight_left = np.maximum(gpus - owed, 0), weights.sum(axis=0)
    for claims in np.argsort((wanted - given) / weights, axis=0):
        weight = weights[claims, slots]
        more = np.minimum(
            wanted[claims, slots] - given[claims, slots], spare * weight / np.maximum(weight_left, weight)
        )
        given[claims, slots] += more
        spare, weight_left = spare - more, weight_left - weight
    shrunk: Column = given * np.divide(gpus, owed, out=np.ones(len(gpus)), where=owed > gpus)
    return shrunk


def measure_shares(scope: Scope, runs: Table | None = None) -> list[Share]:
    """For admins, as it takes every tenant's use. The furthest from its entitlement comes first."""
    scope.actor.require_admin()
    period, tree = scope.period, TreeHistory()
    pools = {pool.pk: pool for pool in ([scope.pool] if scope.pool else Pool.objects.all())}
    tables = runs_in(scope) if runs is None else runs, selection(scope).demands(), _guarantees(period)
    terms, totals, everyone = (
        _Terms(period, tree.tenants),
        defaultdict[Key, _Sums](_Sums),
        defaultdict[int, float](float),
    )
    moves = [at for at in tree.moved_at if period.start < at < period.end]
    for start, end in pairwise([period.start, *moves, period.end]):
        slots = _Slots(start, end, ceil(SLOTS * ((end - start) / (period.end - period.start))))
        parents, series = tree.parents_at(start), [_by_slot(table, slots, pools) for table in tables]
        for pool in pools:
            everyone[pool] += _Dealer(pool, slots, parents, terms, totals, *series).deal()
    shares = [
        Share(tree.tenants[pk], pools[pool], sums.asked, sums.entitled, sums.held, everyone[pool])
        for (pk, pool), sums in totals.items()
        if sums.asked
    ]
    return sorted(shares, key=_furthest_first)


def _furthest_first(share: Share) -> tuple[bool, float, str, str]:
    # What one tenant gains another lacks, so equal gaps are common, and rounding errors must not order them.
    return share.verdict == "fair", -round(abs(share.held - share.entitled), 6), share.tenant.name, share.pool.name


@dataclass(frozen=True)
class _Slots:
    """A part of the period in which no tenant was moved, cut into `count` equal slots."""

    start: datetime
    end: datetime
    count: int

    @cached_property
    def edges(self) -> Column:
        """Returns the start of each slot, and then the last instant of the last."""
        return np.linspace(instant(self.start), instant(self.end) - 1, self.count + 1)

    @cached_property
    def _length(self) -> float:
        return (instant(self.end) - instant(self.start)) / self.count

    def gpu_hours(self, gpus: Column) -> float:
        return float(gpus.sum()) * self._length / HOUR


class _Terms:
    """The limits and weights that tenants had during a period."""

    def __init__(self, period: Period, tenants: Mapping[int, Tenant]) -> None:
        self._tenants = tenants
        self._now = {(quota.tenant_id, quota.pool_id): (quota.limit, quota.weight) for quota in Quota.objects.all()}
        self._past: dict[Key, list[tuple[float, int | None, float]]] = defaultdict(list)
        for past in PastQuota.objects.filter(until__gt=period.start).order_by("until", "pk"):
            self._past[past.tenant_id, past.pool_id].append((instant(past.until), past.limit, past.weight))
        self._grants: dict[Key, list[Grant]] = defaultdict(list)
        for grant in Grant.objects.unexpired(period.start):
            self._grants[grant.tenant_id, grant.pool_id].append(grant)

    def at(self, key: Key, times: Column) -> tuple[Column, Column]:
        """Returns the limit, with its grants, and the weight at each time."""
        now = self._now.get(key) or terms_without_quota(self._tenants[key[0]])
        steps = [
            (until, inf if limit is None else limit, weight) for until, limit, weight in (*self._past[key], (inf, *now))
        ]
        ends, limits, weights = np.array(steps).T
        places = np.searchsorted(ends, times, "right")
        limits = limits[places]
        for grant in self._grants[key]:
            limits += grant.limit * ((instant(grant.starts_at) <= times) & (times < instant(grant.ends_at)))
        return limits, weights[places]


class _Claims(NamedTuple):
    """One tenant's, in each slot."""

    wanted: Column
    guaranteed: Column
    weight: Column


@dataclass
class _Sums:
    """Running totals of a tenant's GPU-hours in one pool."""

    asked: float = 0
    entitled: float = 0
    held: float = 0


@dataclass
class _Dealer:
    """One pool's tree during some slots, of the tenants that asked for anything there."""

    pool: int
    slots: _Slots
    parents: Mapping[int, int | None]
    terms: _Terms
    totals: dict[Key, _Sums]
    held: Mapping[Key, Column]
    asked: Mapping[Key, Column]
    guaranteed: Mapping[Key, Column]

    def __post_init__(self) -> None:
        self.none = np.zeros(self.slots.count)
        self.claims: dict[int, _Claims] = {}
        self.children: dict[int | None, set[int]] = defaultdict(set)
        self.promised: dict[int | None, list[int]] = defaultdict(list)  # all children, asking or not
        for pk, parent in self.parents.items():
            self.promised[parent].append(pk)
        below = {tenant for tenant, pool in (*self.held, *self.asked) if pool == self.pool}
        while below:
            for pk in below:
                self.children[self.parents[pk]].add(pk)
            below = {parent for pk in below if (parent := self.parents[pk])}

    def deal(self) -> float:
        """Adds each tenant's figures to `totals`, and returns the GPU-hours that all of them held."""
        in_use = sum(map(self._gather, self.children[None]), self.none)
        self._deal_below(None, in_use)
        return self.slots.gpu_hours(in_use)

    def _gather(self, pk: int) -> Column:
        """Makes the claims of a branch, and returns what it held."""
        key = pk, self.pool
        held, wanted = (series.get(key, self.none) for series in (self.held, self.asked))
        for child in self.children[pk]:
            held = held + self._gather(child)
            wanted = wanted + self.claims[child].wanted
        (limits, weights), guaranteed = self.terms.at(key, self.slots.edges), self._guarantee(pk)
        # A limit that changes inside a slot counts at its higher value, or what was asked under that would be cut off.
        limit, weight = np.maximum(limits[:-1], limits[1:]), weights[1:]
        wanted = np.maximum(held, np.minimum(wanted, np.maximum(limit, guaranteed)))
        self.claims[pk] = _Claims(wanted, guaranteed, weight)
        self.totals[key].asked += self.slots.gpu_hours(wanted)
        self.totals[key].held += self.slots.gpu_hours(held)
        return held

    def _guarantee(self, pk: int) -> Column:
        """A department is guaranteed at least what its children are."""
        below = sum(map(self._guarantee, self.promised[pk]), self.none)
        return np.maximum(below, self.guaranteed.get((pk, self.pool), self.none))

    def _deal_below(self, pk: int | None, gpus: Column) -> None:
        if children := list(self.children[pk]):
            columns = (np.array(column, float) for column in zip(*map(self.claims.__getitem__, children), strict=True))
            for child, part in zip(children, _deal_slots(gpus, *columns), strict=True):
                self.totals[child, self.pool].entitled += self.slots.gpu_hours(part)
                self._deal_below(child, part)


def _by_slot(spans: Table, slots: _Slots, pools: Mapping[int, Pool]) -> dict[Key, Column]:
    """The mean GPUs in each slot."""
    ids = {pool.name: pk for pk, pool in pools.items()}
    if slots.count < SLOTS:  # so that a period with many moves costs little more than one with none
        spans = spans.where((spans["until"] >= instant(slots.start)) & (spans["since"] <= instant(slots.end)))
    keys, places = spans.teams_and_pools()
    means = mean_gpus_by(places, len(keys), spans, slots.start, slots.end, slots.count)
    return {(tenant, ids[pool]): own for (tenant, pool), own in zip(keys, means, strict=True) if pool in ids}


def _guarantees(period: Period) -> Table:
    def changes() -> Iterator[tuple[int, str, float, datetime, datetime | None]]:
        before: dict[tuple[int, str], int] = defaultdict(int)
        history = GuaranteeChange.objects.filter(at__lt=period.end).order_by("at", "pk")
        for tenant, pool, at, guaranteed in history.values_list("tenant", "pool__name", "at", "guaranteed"):
            yield tenant, pool, guaranteed - before[tenant, pool], at, None
            before[tenant, pool] = guaranteed
        grants = Grant.objects.unexpired(period.start)
        yield from grants.values_list("tenant", "pool__name", "guaranteed", "starts_at", "ends_at")

    rows = [(*promise, instant(since), instant(until)) for *promise, since, until in changes()]
    return Table.of_rows({"team": int, "pool": str, "gpus": float, "since": float, "until": float}, rows)
