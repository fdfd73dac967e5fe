"""Checks that no start takes a tenant or its ancestors past a limit, a cap or its namespace's ResourceQuota."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from scheduling.engine.types import Job, Overspent, Quota, Run, Tenant
from scheduling.engine.verify.inputs import ClusterState, Placed, runs_and_holds


class UsageKey(NamedTuple):
    """Selects one sum over a tenant's jobs: a resource, and the jobs that count."""

    resource: str = "gpus"  # as charged, so that a slice is a part of one
    pool: str | None = None  # with its flavors; None: all
    owner: str | None = None  # None: all
    only_non_borrowing: bool = False  # of tiers that cannot borrow
    in_namespace: bool = False  # as a ResourceQuota counts it


class TenantUsage:
    """Each tenant's usage. A sum is computed on first use, and then kept up to date."""

    def __init__(self, cluster: ClusterState) -> None:
        self.cluster, self.tenants, self.pools = cluster, cluster.tenants, cluster.pools
        # Slices add up inexactly, so a sum that is this near to a bound may be on either side of it.
        self.slack = 1e-6 if any(pool.flavor_of for pool in self.pools.values()) else 0
        self._placed: dict[str, list[Placed]] = defaultdict(list)  # by team
        for placed in runs_and_holds(cluster):
            self._placed[placed.job.tenant].append(placed)
        self._sums: dict[str, dict[UsageKey, list[float]]] = defaultdict(dict)  # of those running, stopping and held
        self._committed: dict[str | None, dict[str, float]] = defaultdict(dict)  # by tenant, then pool
        self._widest: dict[str, int] = {}
        self._sizes: dict[str, tuple[int, int]] = {}

    def add(self, placed: Placed, sign: int = 1) -> None:
        """Counts (+1) or stops counting (-1) a run or a hold."""
        mine = self._placed[placed.job.tenant]
        if sign > 0:
            mine.append(placed)
        else:
            del mine[next(index for index, each in enumerate(mine) if each is placed)]
        self._committed.pop(None, None)
        for tenant in self.lineage(placed.job.tenant):
            self._committed.pop(tenant.name, None)
            for key, sums in self._sums[tenant.name].items():
                sums[_state(placed)] += sign * self.amount(placed.job, placed.pool, key)

    def lineage(self, team: str) -> list[Tenant]:
        """Returns the team and the departments above it, the nearest first."""
        found = [self.tenants[team]]
        while found[-1].parent:
            found.append(self.tenants[found[-1].parent])
        return found

    def quota_pool(self, pool: str) -> str:
        """Returns the pool whose quotas hold for this pool or flavor."""
        return self.pools[pool].flavor_of or pool

    def amount(self, job: Job, pool: str, key: UsageKey) -> float:
        """Returns what the job, in this pool or flavor, adds to a sum."""
        resource, quota_pool, owner, only_non_borrowing, in_namespace = key
        flavor = self.pools[pool]
        if (quota_pool and quota_pool != (flavor.flavor_of or pool)) or (owner and owner != job.owner):
            return 0
        if (only_non_borrowing and job.tier.can_borrow) or (in_namespace and job.has_pods):
            return 0
        if in_namespace and resource in ("gpus", flavor.gpu_resource):
            is_counted = resource == flavor.gpu_resource and not flavor.flavor_of
            return job.total_gpus * is_counted
        if resource != "gpus":
            return sum(
                [role.count * (1 if resource == "pods" else role.resources[resource]) for role in job.roles[pool]]
            )
        if job.exclusive:
            return job.gpu_workers * self._widest_node(pool) * flavor.cost
        return job.total_gpus * flavor.cost

    def held(self, tenant: str, key: UsageKey, *, stopping: bool = False, holds: bool = True) -> float:
        """Returns a tenant's sum over its running jobs, optionally with its terminating jobs and its holds."""
        running, terminating, promised = self._sums_of(tenant, key)
        return running + terminating * stopping + promised * holds

    def used(self, tenant: str, pool: str) -> float:
        """Returns the GPUs of a tenant's running jobs and holds in a pool."""
        return self.held(tenant, UsageKey(pool=self.quota_pool(pool)))

    def quota(self, tenant: str, pool: str) -> Quota:
        own = self.tenants[tenant].quotas.get(self.quota_pool(pool))
        return own or Quota(limit=None if self._children[tenant] else 0)

    def guarantee(self, tenant: str, pool: str) -> int:
        """Returns a tenant's guarantee, shrunk in proportion if the pool's guarantees exceed its GPUs in service."""
        size, promised = self._size_and_promises(quota_pool := self.quota_pool(pool))
        own = self._promised(tenant, quota_pool)
        return own * size // promised if promised > size else own

    def is_over_budget(self, tenant: str, pool: str) -> bool:
        """Returns whether the tenant, or a department above it, has spent a hard budget in the pool."""
        return any(self.quota(each.name, pool).overspent is Overspent.HARD for each in self.lineage(tenant))

    def excesses(self, job: Job, pool: str, *, stopping: bool, holds: bool) -> Iterator[tuple[float, str]]:
        """Yields the amount by which the job would exceed each quota rule that applies to it, and the rule's name."""
        for tenant, key, most, rule in self._bounds(job, pool):
            if (more := self.amount(job, pool, key)) or most < 0:
                counts_stopping = stopping and not key.only_non_borrowing
                yield (
                    self.held(tenant, key, stopping=counts_stopping, holds=holds) + more - most,
                    f"{rule} of {tenant}",
                )
        if holds and self.quota_pool(pool) in self._pools_with_lend_limits:
            yield from self._past_what_is_lent(job, pool)

    def _bounds(self, job: Job, pool: str) -> Iterator[tuple[str, UsageKey, float, str]]:
        """Yields each bound's tenant, the sum that it bounds, the most that it allows (-1: no start), and its name."""
        gpus = UsageKey(pool=self.quota_pool(pool))
        has_gpus = self.amount(job, pool, gpus) > 0
        if self.quota(job.tenant, pool).limit == 0:
            yield job.tenant, gpus, -1, "the lack of quota"
        if not job.tier.can_borrow:
            yield job.tenant, gpus._replace(only_non_borrowing=True), self.guarantee(job.tenant, pool), "the guarantee"
        for tenant in self.lineage(job.tenant):
            name, quota = tenant.name, self.quota(tenant.name, pool)
            if quota.limit is not None:
                yield name, gpus, quota.limit, "the limit"
            if has_gpus and (quota.overspent or quota.idling):
                most = -1 if quota.overspent is Overspent.HARD else self.guarantee(name, pool)
                yield name, gpus, most, "the budget" if quota.overspent else "the idle GPUs"
            for resource, limit in (("cpu", tenant.cpu_limit), ("memory", tenant.memory_limit)):
                if limit is not None:
                    yield name, UsageKey(resource), limit, f"the cap on {resource}"
            for cap in (tenant.person_limit, tenant.lead_caps.get(job.owner, tenant.lead_caps.get(None))):
                if cap is not None and job.owner:
                    yield name, UsageKey(owner=job.owner), cap, "the cap per person"
            for resource, room in tenant.namespace_room.items():
                yield name, UsageKey(resource, in_namespace=True), max(0, room), f"the namespace's room for {resource}"

    def _past_what_is_lent(self, job: Job, pool: str) -> Iterator[tuple[float, str]]:
        """Yields the job's excess over each limit, with idle GPUs that tenants do not lend counted as used."""
        quota_pool = self.quota_pool(pool)
        more = wanted = self.amount(job, pool, UsageKey())
        for tenant in self.lineage(job.tenant):
            before, limit = self._committed_by(tenant.name, quota_pool), self.quota(tenant.name, pool).limit
            if limit is not None and more > self.slack:
                yield before + more - limit, f"what is not lent in {tenant.name}"
            kept = self._unlendable(tenant.name, quota_pool)
            more = max(kept, before + more) - max(kept, before)
        used = sum(self.used(top, quota_pool) for top in self._children[None])
        if more > self.slack and (after := self._committed_by(None, quota_pool) + more) > used + wanted + self.slack:
            yield after - self._size_and_promises(quota_pool)[0], f"what is not lent in {quota_pool}"

    def _committed_by(self, tenant: str | None, quota_pool: str) -> float:
        """Returns the GPUs that a tenant uses, plus the idle ones that tenants below it do not lend."""
        if quota_pool not in self._committed[tenant]:
            below = [
                max(self._unlendable(each, quota_pool), self._committed_by(each, quota_pool))
                for each in self._children[tenant]
            ]
            own = (
                self.used(tenant, quota_pool) - sum(self.used(each, quota_pool) for each in self._children[tenant])
                if tenant
                else 0
            )
            self._committed[tenant][quota_pool] = own + sum(below)
        return self._committed[tenant][quota_pool]

    def _unlendable(self, tenant: str, quota_pool: str) -> int:
        lend_limit = self.quota(tenant, quota_pool).lend_limit
        return 0 if lend_limit is None else max(0, self.guarantee(tenant, quota_pool) - lend_limit)

    def _sums_of(self, tenant: str, key: UsageKey) -> list[float]:
        if key not in self._sums[tenant]:
            sums = [0.0, 0.0, 0.0]
            for placed in self._placed[tenant]:
                sums[_state(placed)] += self.amount(placed.job, placed.pool, key)
            for child in self._children[tenant]:
                sums = [mine + theirs for mine, theirs in zip(sums, self._sums_of(child, key), strict=True)]
            self._sums[tenant][key] = sums
        return self._sums[tenant][key]

    def _promised(self, tenant: str, quota_pool: str) -> int:
        if self.is_over_budget(tenant, quota_pool):
            return 0
        own = self.tenants[tenant].quotas.get(quota_pool)
        return own.guaranteed if own else sum(self._promised(child, quota_pool) for child in self._children[tenant])

    def _size_and_promises(self, quota_pool: str) -> tuple[int, int]:
        """Returns the pool's GPUs in service, and the sum of its guarantees."""
        if quota_pool not in self._sizes:
            now = self.cluster.quotas_at
            size = sum(
                max(0, node.capacity.gpus - node.external.gpus) + node.split
                for node in self.cluster.nodes_of(quota_pool)
                if node.schedulable
                and not (node.maintenance and any(w.start - 1 < now < w.end for w in node.maintenance))
            )
            self._sizes[quota_pool] = size, sum(self._promised(top, quota_pool) for top in self._children[None])
        return self._sizes[quota_pool]

    def _widest_node(self, pool: str) -> int:
        if pool not in self._widest:
            self._widest[pool] = max((node.capacity.gpus for node in self.cluster.nodes_of(pool)), default=0)
        return self._widest[pool]

    @cached_property
    def _children(self) -> dict[str | None, list[str]]:
        children = defaultdict(list)
        for tenant in self.tenants.values():
            children[tenant.parent].append(tenant.name)
        return children

    @cached_property
    def _pools_with_lend_limits(self) -> set[str]:
        quotas = (each for tenant in self.tenants.values() for each in tenant.quotas.items())
        return {pool for pool, quota in quotas if quota.lend_limit is not None}


def _state(placed: Placed) -> int:
    """Returns 0 for a running job, 1 for a stopping one and 2 for a hold."""
    return int(placed.stopping) if isinstance(placed, Run) else 2
