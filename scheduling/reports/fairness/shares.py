"""What each tenant held, against what it was entitled to out of what it asked for.

The period is cut into slots. In each, the GPUs that a pool had in use are divided again by the rules: guarantees first,
then by weight down the tree, and to no tenant more than it was asking for. That is its entitlement. Idle GPUs go to
nobody, so the figures measure fairness between tenants and not how full the pool was. The tree and the quotas are those
of each slot's time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil, inf
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scheduling.reports.history import load_guarantees
from scheduling.reports.intervals import compute_mean_gpus
from scheduling.reports.period import Period
from scheduling.reports.scope import EPOCH, ReportScope
from tenants.models import Grant, PastQuota, Pool, Quota, Tenant
from tenants.models.history import terms_without_quota
from tenants.queries.effective_quotas import QuotaKey
from tenants.queries.tree_history import TreeHistory

SLOTS = 336  # an hour each, over two weeks
TOLERANCE = 0.2
MIN_GAP_HOURS = 1  # a smaller difference is never flagged

PerSlot = NDArray[np.float64]  # a value for each slot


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
        """Whether the entitlement is so small that a gap of 20% would not be flagged."""
        return self.verdict == "fair" and TOLERANCE * self.entitled < MIN_GAP_HOURS

    @property
    def verdict(self) -> str:
        if abs(self.held - self.entitled) <= max(TOLERANCE * self.entitled, MIN_GAP_HOURS):
            return "fair"
        return "over" if self.held > self.entitled else "under"


def measure_shares(scope: ReportScope, runs: pl.DataFrame) -> list[Share]:
    """Returns the share of each tenant that asked for GPUs, with the furthest from its entitlement first.

    It is for admins only, since every tenant's use enters each entitlement.
    """
    scope.actor.require_admin()
    period, tree = scope.period, TreeHistory()
    pools = {pool.pk: pool for pool in ([scope.pool] if scope.pool else Pool.objects.all())}
    stretches = list(_split_at_moves(period, tree))
    edges = [0.0, *(end for slots in stretches for end in slots.list_ends(period.start))]
    held, asked, guaranteed = (
        _index_by_pool_and_tenant(compute_mean_gpus(table, period.start, edges), pools)
        for table in (runs.lazy(), scope.selection.read_demands(), load_guarantees(period).lazy())
    )
    quotas = _QuotaHistory(period, tree.tenants)
    totals: dict[QuotaKey, _Totals] = defaultdict(_Totals)
    pool_held: dict[int, float] = defaultdict(float)
    for slots in stretches:
        parents = tree.parents_at(slots.start)
        for pool in pools:
            gpus = (slots.select(series[pool]) for series in (held, asked, guaranteed))
            pool_held[pool] += _PoolTree(pool, slots, parents, quotas, *gpus).add_to(totals)
    shares = [
        Share(tree.tenants[pk], pools[pool], total.asked, total.entitled, total.held, pool_held[pool])
        for (pk, pool), total in totals.items()
        if total.asked
    ]
    return sorted(shares, key=_furthest_first)


def divide_gpus(gpus: PerSlot, demands: PerSlot, guarantees: PerSlot, weights: PerSlot) -> PerSlot:
    """Divides each slot's GPUs between siblings. But for `gpus`, the arrays have a row for each sibling.

    Guarantees come first, and shrink in proportion if they do not fit. The rest goes by weight, up to each demand.
    """
    given = np.minimum(demands, guarantees)
    owed, slots = given.sum(axis=0), np.arange(len(gpus))
    spare, weight_left = np.maximum(gpus - owed, 0), weights.sum(axis=0)
    # The soonest satisfied go first, so that what they leave passes to the others.
    for siblings in np.argsort((demands - given) / weights, axis=0):
        weight, unmet = weights[siblings, slots], demands[siblings, slots] - given[siblings, slots]
        more = np.minimum(unmet, spare * weight / np.maximum(weight_left, weight))
        given[siblings, slots] += more
        spare, weight_left = spare - more, weight_left - weight
    shrunk: PerSlot = given * np.divide(gpus, owed, out=np.ones(len(gpus)), where=owed > gpus)
    return shrunk


@dataclass(frozen=True)
class _Slots:
    """A stretch of the period in which no tenant was moved, cut into `count` equal slots."""

    start: datetime
    end: datetime
    first: int  # the index of its first slot among all the period's
    count: int

    def list_ends(self, zero: datetime) -> PerSlot:
        """Returns the end of each slot, in microseconds after `zero`."""
        start, end = ((moment - zero) / timedelta.resolution for moment in (self.start, self.end))
        return np.linspace(start, end, self.count + 1)[1:]

    @property
    def sample_times(self) -> PerSlot:
        """The times at which quotas are read: the start of each slot, and then the last instant of the last."""
        return np.linspace(_to_microseconds(self.start), _to_microseconds(self.end) - 1, self.count + 1)

    def select(self, series: Mapping[int, PerSlot]) -> dict[int, PerSlot]:
        """Returns this stretch's part of each tenant's series, where that is not all zero."""
        parts = {pk: gpus[self.first : self.first + self.count] for pk, gpus in series.items()}
        return {pk: gpus for pk, gpus in parts.items() if gpus.any()}

    def to_gpu_hours(self, gpus: PerSlot) -> float:
        return float(gpus.sum()) * ((self.end - self.start) / timedelta(hours=1)) / self.count


class _QuotaHistory:
    """The limits and weights that tenants had during a period."""

    def __init__(self, period: Period, tenants: Mapping[int, Tenant]) -> None:
        self._tenants = tenants
        self._current = {(quota.tenant_id, quota.pool_id): (quota.limit, quota.weight) for quota in Quota.objects.all()}
        self._past: dict[QuotaKey, list[tuple[float, int | None, float]]] = defaultdict(list)
        for past in PastQuota.objects.filter(until__gt=period.start).order_by("until", "pk"):
            self._past[past.tenant_id, past.pool_id].append((_to_microseconds(past.until), past.limit, past.weight))
        self._grants: dict[QuotaKey, list[Grant]] = defaultdict(list)
        for grant in Grant.objects.unexpired(period.start):
            self._grants[grant.tenant_id, grant.pool_id].append(grant)

    def read(self, key: QuotaKey, times: PerSlot) -> tuple[PerSlot, PerSlot]:
        """Returns a tenant's limit in a pool, with its grants, and its weight, at each of these times."""
        current = self._current.get(key) or terms_without_quota(self._tenants[key[0]])
        versions = (*self._past[key], (inf, *current))
        ends, limits, weights = np.array([(end, inf if limit is None else limit, w) for end, limit, w in versions]).T
        in_force = np.searchsorted(ends, times, "right")
        limits = limits[in_force]
        for grant in self._grants[key]:
            is_active = (_to_microseconds(grant.starts_at) <= times) & (times < _to_microseconds(grant.ends_at))
            limits += grant.limit * is_active
        return limits, weights[in_force]


class _TenantSeries(NamedTuple):
    """The inputs of `divide_gpus` for one tenant, including all the tenants below it."""

    held: PerSlot
    demand: PerSlot
    guarantee: PerSlot
    weight: PerSlot


@dataclass
class _Totals:
    """Running totals of a tenant's GPU-hours in one pool."""

    asked: float = 0
    entitled: float = 0
    held: float = 0


@dataclass
class _PoolTree:
    """The tenant tree of one pool during one stretch. The last three fields have each tenant's own mean GPUs."""

    pool: int
    slots: _Slots
    parents: Mapping[int, int | None]
    quotas: _QuotaHistory
    held: Mapping[int, PerSlot]
    asked: Mapping[int, PerSlot]
    guaranteed: Mapping[int, PerSlot]

    def __post_init__(self) -> None:
        self._zeros, self._sample_times = np.zeros(self.slots.count), self.slots.sample_times
        self._series: dict[int, _TenantSeries] = {}
        self._children: dict[int | None, list[int]] = defaultdict(list)
        for pk, parent in self.parents.items():
            self._children[parent].append(pk)

    def add_to(self, totals: dict[QuotaKey, _Totals]) -> float:
        """Adds each tenant's GPU-hours to `totals`, and returns those that all tenants held together."""
        in_use = sum((series.held for series in self._build_series_below(None)), self._zeros)
        for pk, entitled in self._divide_below(None, in_use):
            total, series = totals[pk, self.pool], self._series[pk]
            total.asked += self.slots.to_gpu_hours(series.demand)
            total.entitled += self.slots.to_gpu_hours(entitled)
            total.held += self.slots.to_gpu_hours(series.held)
        return self.slots.to_gpu_hours(in_use)

    def _build_series_below(self, parent: int | None) -> list[_TenantSeries]:
        """Records the series of each tenant below `parent` that held or asked for GPUs, and returns its children's."""
        for pk in self._children[parent]:
            below = self._build_series_below(pk)
            if not (below or pk in self.held or pk in self.asked):
                continue
            held = sum((series.held for series in below), self.held.get(pk, self._zeros))
            demand = sum((series.demand for series in below), self.asked.get(pk, self._zeros))
            limits, weights = self.quotas.read((pk, self.pool), self._sample_times)
            # A limit that changes inside a slot counts at its higher value, so that no demand under it is cut off.
            limit, guarantee = np.maximum(limits[:-1], limits[1:]), self._compute_guarantee(pk)
            demand = np.maximum(held, np.minimum(demand, np.maximum(limit, guarantee)))
            self._series[pk] = _TenantSeries(held, demand, guarantee, weights[1:])
        return [self._series[pk] for pk in self._children[parent] if pk in self._series]

    def _compute_guarantee(self, pk: int) -> PerSlot:
        """Returns a tenant's guarantee, which for a department is at least the sum of all its children's."""
        below = sum(map(self._compute_guarantee, self._children[pk]), self._zeros)
        return np.maximum(below, self.guaranteed.get(pk, self._zeros))

    def _divide_below(self, parent: int | None, gpus: PerSlot) -> Iterator[tuple[int, PerSlot]]:
        """Yields each tenant below `parent` that has series, with its entitlement out of the parent's `gpus`."""
        if children := [pk for pk in self._children[parent] if pk in self._series]:
            _, demands, guarantees, weights = np.stack([self._series[pk] for pk in children], axis=1)
            for pk, entitled in zip(children, divide_gpus(gpus, demands, guarantees, weights), strict=True):
                yield pk, entitled
                yield from self._divide_below(pk, entitled)


def _split_at_moves(period: Period, tree: TreeHistory) -> Iterator[_Slots]:
    """Yields each stretch of the period between two moves of a tenant, with its proportion of the slots."""
    moves, first = [at for at in tree.moved_at if period.start < at < period.end], 0
    for start, end in pairwise([period.start, *moves, period.end]):
        count = ceil(SLOTS * ((end - start) / (period.end - period.start)))
        yield _Slots(start, end, first, count)
        first += count


def _index_by_pool_and_tenant(means: pl.DataFrame, pools: Mapping[int, Pool]) -> dict[int, dict[int, PerSlot]]:
    by_pool: dict[str, dict[int, PerSlot]] = defaultdict(dict)
    for tenant, pool, gpus in zip(means["team"], means["pool"], means["mean_gpus"].to_numpy(), strict=True):
        by_pool[pool][tenant] = gpus
    return {pk: by_pool[pool.name] for pk, pool in pools.items()}


def _to_microseconds(moment: datetime | None) -> float:
    return inf if moment is None else (moment - EPOCH) / timedelta.resolution


def _furthest_first(share: Share) -> tuple[bool, float, str, str]:
    # What one tenant gains another lacks, so equal gaps are common, and rounding errors must not order them.
    return share.verdict == "fair", -round(abs(share.held - share.entitled), 6), share.tenant.name, share.pool.name
