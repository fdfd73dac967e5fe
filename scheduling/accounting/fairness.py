"""What each tenant held against what it was entitled to, of what it asked for.

The period is cut into slots. In each, the GPUs that a pool had in use are dealt out again by the rules: guarantees
first, then by weight down the tree, and to nobody more than it was asking for. That is its entitlement. GPUs that stood
idle are dealt to nobody, so the figures measure fairness between tenants and not how full the pool was.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import inf
from typing import NamedTuple

import numpy as np

from scheduling.accounting.columns import selection
from scheduling.accounting.evictions import runs_in
from scheduling.accounting.period import Period
from scheduling.accounting.scope import Scope
from scheduling.archive.table import Column, Table, instant, mean_gpus_by
from tenants.entitlements import Entitlement, Key, entitlements
from tenants.models import Grant, GuaranteeChange, Pool, Tenant

SLOTS = 336  # an hour each, over two weeks
TOLERANCE = 0.2
LEAST_GAP_HOURS = 1  # a smaller difference is never flagged

Span = tuple[int, int, float, datetime, datetime | None]  # tenant, pool, GPUs, from, until


@dataclass(frozen=True)
class Share:
    """In GPU-hours. A department's figures include its teams'."""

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
    given: list[float] = _deal_slots(np.array([gpus]), wanted[:, None], guaranteed[:, None], weights)[:, 0].tolist()
    return given


def _deal_slots(gpus: Column, wanted: Column, guaranteed: Column, weights: Column) -> Column:
    """`deal` in every slot at once. A claim is a row, and a slot a column."""
    given = np.minimum(wanted, guaranteed)
    owed, slots = given.sum(axis=0), np.arange(len(gpus))
    spare, weight_left = np.maximum(gpus - owed, 0), weights.sum()
    for claims in np.argsort((wanted - given) / weights[:, None], axis=0):
        weight = weights[claims]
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
    period, tenants = scope.period, Tenant.objects.in_bulk()
    pools = [scope.pool] if scope.pool else list(Pool.objects.all())
    held, asked = (
        _by_slot(table, period, pools)
        for table in (runs_in(scope) if runs is None else runs, selection(scope).demands())
    )
    guaranteed, quotas = _by_slot(_guarantees(period), period, pools), entitlements(period.end)
    slot_hours = (period.end - period.start).total_seconds() / 3600 / SLOTS
    shares = []
    for pool in pools:
        dealer = _Dealer(pool.pk, tenants, quotas, held, asked, guaranteed)
        totals = dealer.totals()
        everyone = sum(totals[pk].held for pk in dealer.children[None])
        shares += [
            Share(
                tenants[pk], pool, *(slots * slot_hours for slots in (sums.asked, sums.entitled, sums.held, everyone))
            )
            for pk, sums in totals.items()
            if sums.asked
        ]
    return sorted(shares, key=lambda share: (share.verdict == "fair", -abs(share.held - share.entitled)))


_NONE = np.zeros(SLOTS)


class _Claims(NamedTuple):
    """One tenant's, in each slot."""

    wanted: Column
    guaranteed: Column
    weight: float


@dataclass
class _Sums:
    """Of GPUs, over the slots."""

    asked: float = 0
    entitled: float = 0
    held: float = 0


@dataclass
class _Dealer:
    """One pool's tree, of the tenants that asked for anything there."""

    pool: int
    tenants: Mapping[int, Tenant]
    quotas: Mapping[Key, Entitlement]
    held: Mapping[Key, Column]
    asked: Mapping[Key, Column]
    guaranteed: Mapping[Key, Column]

    def __post_init__(self) -> None:
        self.children: dict[int | None, set[int]] = defaultdict(set)
        self.promised: dict[int | None, list[int]] = defaultdict(list)  # all children, asking or not
        for tenant in self.tenants.values():
            self.promised[tenant.parent_id].append(tenant.pk)
        below = {tenant for tenant, pool in (*self.held, *self.asked) if pool == self.pool}
        while below:
            for pk in below:
                self.children[self.tenants[pk].parent_id].add(pk)
            below = {parent for pk in below if (parent := self.tenants[pk].parent_id)}

    def totals(self) -> dict[int, _Sums]:
        totals: dict[int, _Sums] = defaultdict(_Sums)
        claims: dict[int, _Claims] = {}
        in_use = sum((self._gather(pk, claims, totals) for pk in self.children[None]), _NONE)
        self._deal_below(None, in_use, claims, totals)
        return totals

    def _gather(self, pk: int, claims: dict[int, _Claims], totals: dict[int, _Sums]) -> Column:
        """Makes the claims of a branch, and returns what it held."""
        held, wanted = (series.get((pk, self.pool), _NONE) for series in (self.held, self.asked))
        for child in self.children[pk]:
            held = held + self._gather(child, claims, totals)
            wanted = wanted + claims[child].wanted
        quota, guaranteed = self.quotas.get((pk, self.pool), Entitlement(limit=None)), self._guarantee(pk)
        # Past limits are not kept, but none was below the guarantee or what was held.
        limit = inf if quota.limit is None else np.maximum(quota.limit, guaranteed)
        claims[pk] = _Claims(np.maximum(held, np.minimum(wanted, limit)), guaranteed, quota.weight)
        totals[pk].asked, totals[pk].held = float(claims[pk].wanted.sum()), float(held.sum())
        return held

    def _guarantee(self, pk: int) -> Column:
        """A department is guaranteed at least what its children are."""
        below = sum(map(self._guarantee, self.promised[pk]), _NONE)
        return np.maximum(below, self.guaranteed.get((pk, self.pool), _NONE))

    def _deal_below(self, pk: int | None, gpus: Column, claims: dict[int, _Claims], totals: dict[int, _Sums]) -> None:
        if children := list(self.children[pk]):
            columns = (np.array(column, float) for column in zip(*(claims[child] for child in children), strict=True))
            for child, part in zip(children, _deal_slots(gpus, *columns), strict=True):
                totals[child].entitled = float(part.sum())
                self._deal_below(child, part, claims, totals)


def _by_slot(spans: Table, period: Period, pools: Sequence[Pool]) -> dict[Key, Column]:
    """The mean GPUs in each slot."""
    ids = {pool.name: pool.pk for pool in pools}
    keys, places = spans.teams_and_pools()
    means = mean_gpus_by(places, len(keys), spans, period.start, period.end, SLOTS)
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
