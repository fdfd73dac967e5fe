"""Computes the quotas in force at a moment, grants included, and checks whether their guarantees fit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from operator import attrgetter

from tenants.formats.time_zones import local_time
from tenants.models import Grant, Pool, Quota, Tenant
from tenants.models.quota import WEEK_S

QuotaKey = tuple[int, int]  # tenant id, pool id


@dataclass(frozen=True)
class Budget:
    """A limit on GPU-hours in a rolling window: a number of them, or a share of the pool's capacity."""

    hours: float | None = None
    percent: float | None = None
    window_s: int = WEEK_S
    hard: bool = False

    def gpu_hours(self, pool: Pool) -> float | None:
        """Returns the budget in GPU-hours, or None if there is none or it is a share of a pool of unknown size."""
        if self.percent is None or pool.gpus is None:
            return self.hours
        return self.percent / 100 * pool.gpus * self.window_s / 3600

    def is_spent(self, pool: Pool, spent_hours: float) -> bool:
        allowed = self.gpu_hours(pool)
        return allowed is not None and spent_hours >= allowed


@dataclass(frozen=True)
class EffectiveQuota:
    """A tenant's quota in force in one pool: its standing quota plus its active grants."""

    guaranteed: int = 0
    limit: int | None = 0  # None: no cap
    weight: float = 1
    lend_limit: int | None = None
    budget: Budget = Budget()
    granted: int = 0  # the part of `guaranteed` that comes from grants

    def at_least(self, other: "EffectiveQuota") -> "EffectiveQuota":
        limit = None if self.limit is None or other.limit is None else max(self.limit, other.limit)
        return replace(self, guaranteed=max(self.guaranteed, other.guaranteed), limit=limit)


def get_effective_quotas(
    now: datetime,
    pools: Iterable[Pool] | None = None,
    *,
    with_grants: bool = True,
    tenants: Mapping[int, Tenant] | None = None,
) -> dict[QuotaKey, EffectiveQuota]:
    """Returns the effective quota of each tenant that has a quota or a grant, and of each department above one.

    A department with no quota of its own is guaranteed what its children are, and has no cap. A caller that has just
    read all `tenants` passes them.
    """
    quotas, grants = Quota.objects.all(), Grant.objects.active(now) if with_grants else Grant.objects.none()
    if pools is not None:
        pools = list(pools)
        quotas, grants = quotas.filter(pool__in=pools), grants.filter(pool__in=pools)
    return _combine(quotas, grants, _Tree(tenants))


@dataclass(frozen=True)
class Overcommitment:
    """A pool or a department in which guarantees add up to more than it has."""

    pool: str
    department: str | None  # None: the pool itself is too small
    promised: int
    available: int

    @property
    def excess(self) -> int:
        return self.promised - self.available

    def describe(self, starting: datetime | None) -> str:
        when = f" from {local_time(starting):%Y-%m-%d %H:%M %Z}" if starting else ""
        if self.department is None:
            return f"Guarantees in {self.pool} would add up to {self.promised} GPUs{when}, but it has {self.available}."
        return (
            f"Guarantees under {self.department} in {self.pool} would add up to {self.promised} GPUs{when}, "
            f"but {self.department} is guaranteed {self.available}."
        )


class GuaranteeSchedule:
    """A snapshot of all quotas and unexpired grants, which gives the guarantees at any moment from `now` on."""

    def __init__(self, now: datetime) -> None:
        self._tree, self._quotas = _Tree(), list(Quota.objects.all())
        self._grants = list(Grant.objects.unexpired(now))
        self._pools = Pool.objects.select_related("cluster").in_bulk()

    def change_times(self, now: datetime) -> list[datetime]:
        """Returns `now`, and each later time at which a grant begins or ends."""
        edges = (moment for grant in self._grants for moment in (grant.starts_at, grant.ends_at))
        return sorted({now, *(moment for moment in edges if moment and moment > now)})

    def of_pool(self, pool_id: int) -> "GuaranteeSchedule":
        """Returns a copy that holds only this pool's quotas and grants."""
        narrowed = copy(self)
        narrowed._quotas = [quota for quota in self._quotas if quota.pool_id == pool_id]
        narrowed._grants = [grant for grant in self._grants if grant.pool_id == pool_id]
        return narrowed

    def size_of(self, pool_id: int) -> int | None:
        return self._pools[pool_id].gpus

    def quotas_at(self, moment: datetime, added: Iterable[Grant] = ()) -> dict[QuotaKey, EffectiveQuota]:
        """Returns the effective quotas at a moment. `added` are hypothetical grants, counted whatever their dates."""
        return _combine(self._quotas, [*(grant for grant in self._grants if grant.covers(moment)), *added], self._tree)

    def total(self, moment: datetime, added: Iterable[Grant] = ()) -> int:
        """Returns the sum of the guarantees of the top-level tenants at a moment."""
        in_force = self.quotas_at(moment, added).items()
        return sum(quota.guaranteed for (tenant_id, _), quota in in_force if self._tree.parents[tenant_id] is None)

    def overcommitments(
        self, moment: datetime, added: Iterable[Grant] = ()
    ) -> dict[tuple[int | None, int], Overcommitment]:
        """Returns where guarantees exceed a department's or a pool's size, by department id and pool id."""
        in_force = self.quotas_at(moment, added)
        promised: dict[tuple[int | None, int], int] = defaultdict(int)
        for (tenant_id, pool_id), effective in in_force.items():
            promised[self._tree.parents[tenant_id], pool_id] += effective.guaranteed
        found = {}
        for (parent_id, pool_id), total in promised.items():
            pool = self._pools[pool_id]
            available = pool.gpus if parent_id is None else in_force[parent_id, pool_id].guaranteed
            if available is not None and total > available:
                department = None if parent_id is None else self._tree.names[parent_id]
                found[parent_id, pool_id] = Overcommitment(pool.name, department, total, available)
        return found


class _Tree:
    def __init__(self, tenants: Mapping[int, Tenant] | None = None) -> None:
        columns = ("pk", "parent_id", "name", "kind")
        rows = list(map(attrgetter(*columns), tenants.values()) if tenants else Tenant.objects.values_list(*columns))
        self.parents: dict[int, int | None] = {pk: parent for pk, parent, _, _ in rows}
        self.names = {pk: name for pk, _, name, _ in rows}
        self.departments = {pk for pk, _, _, kind in rows if kind == Tenant.Kind.DEPARTMENT}


def _from_standing_quota(quota: Quota) -> EffectiveQuota:
    budget = Budget(quota.budget_hours, quota.budget_percent, quota.budget_window_s, quota.budget_hard)
    return EffectiveQuota(quota.guaranteed, quota.limit, quota.weight, quota.lend_limit, budget)


def _combine(quotas: Iterable[Quota], grants: Iterable[Grant], tree: _Tree) -> dict[QuotaKey, EffectiveQuota]:
    """Adds grants to quotas, and sums the guarantees under each department that has no quota of its own."""
    own = {(q.tenant_id, q.pool_id): _from_standing_quota(q) for q in quotas}
    capped = set(own)
    for grant in grants:
        key = (grant.tenant_id, grant.pool_id)
        before = own.get(key) or EffectiveQuota(limit=None if grant.tenant_id in tree.departments else 0)
        own[key] = replace(
            before,
            guaranteed=before.guaranteed + grant.guaranteed,
            limit=None if before.limit is None else before.limit + grant.limit,
            granted=before.granted + grant.guaranteed,
        )
    in_force = dict(own)
    for (tenant_id, pool_id), effective in own.items():
        above = tree.parents[tenant_id]
        while above is not None and (above, pool_id) not in capped:
            before = in_force.get((above, pool_id)) or EffectiveQuota(limit=None)
            in_force[above, pool_id] = replace(before, guaranteed=before.guaranteed + effective.guaranteed)
            above = tree.parents[above]
    return in_force
