"""What each tenant held against what it was entitled to, of what it asked for.

The period is cut into slots. In each, the GPUs that a pool had in use are dealt out again by the rules: guarantees
first, then by weight down the tree, and to nobody more than it was asking for. That is its entitlement. GPUs that stood
idle are dealt to nobody, so the figures measure fairness between tenants and not how full the pool was.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from math import inf
from typing import NamedTuple

from django.db.models import OuterRef, Q, Subquery
from django.db.models.functions import Coalesce

from scheduling.accounting.period import Period
from scheduling.accounting.scope import Scope
from scheduling.models import Attempt, Job
from scheduling.models.attempt import CHARGED_GPUS
from tenants.devices import WHOLE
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
    given = [min(claim.wanted, claim.guaranteed) for claim in claims]
    if (owed := sum(given)) > gpus:
        return [part * gpus / owed for part in given]
    spare, weights = gpus - owed, sum(claim.weight for claim in claims)
    for index in sorted(range(len(claims)), key=lambda i: (claims[i].wanted - given[i]) / claims[i].weight):
        claim = claims[index]
        more = min(claim.wanted - given[index], spare * claim.weight / max(weights, claim.weight))
        given[index] += more
        spare, weights = spare - more, weights - claim.weight
    return given


def measure_shares(scope: Scope) -> list[Share]:
    """For admins, as it takes every tenant's use. The furthest from its entitlement comes first."""
    scope.actor.require_admin()
    period, tenants = scope.period, Tenant.objects.in_bulk()
    pools = [scope.pool] if scope.pool else list(Pool.objects.all())
    held, asked = _by_slot(_holdings(period), period), _by_slot(_demands(period), period)
    guaranteed, quotas = _by_slot(_guarantees(period), period), entitlements(period.end)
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
    held: Mapping[Key, Sequence[float]]
    asked: Mapping[Key, Sequence[float]]
    guaranteed: Mapping[Key, Sequence[float]]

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
        for slot in range(SLOTS):
            claims: dict[int, Claim] = {}
            in_use = sum(self._gather(pk, slot, claims, totals) for pk in self.children[None])
            self._deal_below(None, in_use, claims, totals)
        return totals

    def _gather(self, pk: int, slot: int, claims: dict[int, Claim], totals: dict[int, _Sums]) -> float:
        """Makes the claims of a branch, and returns what it held."""
        held, wanted = self._at(self.held, pk, slot), self._at(self.asked, pk, slot)
        for child in self.children[pk]:
            held += self._gather(child, slot, claims, totals)
            wanted += claims[child].wanted
        quota, guaranteed = self.quotas.get((pk, self.pool), Entitlement(limit=None)), self._guarantee(pk, slot)
        # Past limits are not kept, but none was below the guarantee or what was held.
        limit = inf if quota.limit is None else max(quota.limit, guaranteed)
        claims[pk] = Claim(max(held, min(wanted, limit)), guaranteed, quota.weight)
        totals[pk].asked += claims[pk].wanted
        totals[pk].held += held
        return held

    def _guarantee(self, pk: int, slot: int) -> float:
        """A department is guaranteed at least what its children are."""
        below = sum(self._guarantee(child, slot) for child in self.promised[pk])
        return max(below, self._at(self.guaranteed, pk, slot))

    def _at(self, series: Mapping[Key, Sequence[float]], pk: int, slot: int) -> float:
        return series[pk, self.pool][slot] if (pk, self.pool) in series else 0

    def _deal_below(self, pk: int | None, gpus: float, claims: dict[int, Claim], totals: dict[int, _Sums]) -> None:
        children = list(self.children[pk])
        for child, part in zip(children, deal(gpus, [claims[child] for child in children]), strict=True):
            totals[child].entitled += part
            if self.children[child]:
                self._deal_below(child, part, claims, totals)


def _by_slot(spans: Iterable[Span], period: Period) -> dict[Key, list[float]]:
    """The mean GPUs in each slot."""
    length = period.end - period.start
    steps: dict[Key, list[float]] = defaultdict(lambda: [0] * (SLOTS + 2))
    for tenant, pool, gpus, start, end in spans:
        for moment, change in ((start, gpus), (end or period.end, -gpus)):
            slot, part = divmod(min(max((moment - period.start) / length, 0), 1) * SLOTS, 1)
            steps[tenant, pool][int(slot)] += change * (1 - part)
            steps[tenant, pool][int(slot) + 1] += change * part
    return {key: [max(0, round(gpus, 9)) for gpus in accumulate(changes)] for key, changes in steps.items()}


def _holdings(period: Period) -> Iterable[Span]:
    attempts = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=period.start), started_at__lt=period.end)
    return attempts.order_by().values_list("tenant", "pool", CHARGED_GPUS, "started_at", "ended_at")


def _demands(period: Period) -> Iterator[Span]:
    """A job asks from joining the queue to its end, in the pool where it last ran or else in its first choice."""
    pool_ids = dict(Pool.objects.values_list("name", "pk"))
    last_pool = Attempt.objects.filter(job=OuterRef("pk")).order_by("-number").values("pool")[:1]
    jobs = Job.objects.filter(Q(finished_at=None) | Q(finished_at__gt=period.start)).annotate(last=Subquery(last_pool))
    queued = jobs.filter(throttled=False).annotate(since=Coalesce("released_at", "submitted_at")).order_by()
    for tenant, last, wanted, workers, gpus, units, start, end in queued.values_list(
        "tenant", "last", "pools", "workers", "gpus", "device_units", "since", "finished_at"
    ):
        if pool := last or pool_ids.get(wanted[0]):
            yield tenant, pool, workers * gpus * units / WHOLE, start, end


def _guarantees(period: Period) -> Iterator[Span]:
    before: dict[Key, int] = defaultdict(int)
    history = GuaranteeChange.objects.filter(at__lt=period.end).order_by("at", "pk")
    for tenant, pool, at, guaranteed in history.values_list("tenant", "pool", "at", "guaranteed"):
        yield tenant, pool, guaranteed - before[tenant, pool], at, None
        before[tenant, pool] = guaranteed
    yield from Grant.objects.unexpired(period.start).values_list("tenant", "pool", "guaranteed", "starts_at", "ends_at")
