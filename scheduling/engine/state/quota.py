"""Tracks each tenant's usage against its quotas and caps, up the tenant tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf
from typing import Any

from scheduling.engine.state.pools import PoolState
from scheduling.engine.types import Hold, Job, Overspent, Quota, Run, Tenant


class Account:
    """One tenant's usage in one pool. It counts running jobs and holds, and a department's includes its teams'."""

    def __init__(self, tenant: str, quota: Quota, parent: "Account | None") -> None:
        self.tenant, self.quota, self.parent = tenant, quota, parent
        # The accounts from the top department down to this one, without the pool's root account.
        self.path: tuple[Account, ...] = (*parent.path, self) if parent else ()
        self.children: list[Account] = []
        # Past a hard budget, its own or a department's above it, a tenant has no guarantee.
        self.is_over_budget: bool = quota.overspent is Overspent.HARD or bool(parent and parent.is_over_budget)
        self.guaranteed = 0 if self.is_over_budget else quota.guaranteed  # or less, while the pool is short
        self.unlendable = 0  # the part of the guarantee that is not lent
        self.used: float = 0  # GPUs, in which a slice counts as a fraction
        self.cpu = self.memory = 0  # of workers that have GPUs
        self.non_borrowing: float = 0  # used by tiers that cannot borrow
        self.terminating: float = 0  # still held by stopping jobs
        self.committed: float = 0  # used, plus the idle GPUs that tenants below do not lend
        self.unlendable_below: float = 0  # what is committed when nothing runs
        self.runs: dict[int, Run] = {}  # only in a team's account, and without stopping runs
        self.holds: dict[int, Hold] = {}  # a team's
        self.by_priority: dict[int, float] = defaultdict(int)  # the GPUs of `runs`, by tier priority
        self.by_person: dict[str | None, float] = defaultdict(int)  # a team's `used`, by the jobs' owners

    @property
    def borrowed(self) -> float:
        return max(0, self.used - self.guaranteed)

    def recent_use(self, person: str | None) -> float:
        """Returns the GPUs that a member of this team holds now, plus the mean that they have held lately."""
        return self.by_person[person] + self.quota.past_use_by_person.get(person, 0)

    def subtree(self) -> list["Account"]:
        """Returns this account and all below it."""
        return [self, *(account for child in self.children for account in child.subtree())]

    def increase_for_parent(self, more: float) -> float:
        """Returns how much of a rise in `committed` reaches the parent.

        Use within the unlendable part of the guarantee is counted there already.
        """
        return max(self.unlendable, self.committed + more) - max(self.unlendable, self.committed)


class QuotaRule(StrEnum):
    """The quota rules that can keep a job from starting, even when GPUs are free."""

    LIMIT = "limit"
    NOT_LENT = "not_lent"
    TIER_CANNOT_BORROW = "tier_cannot_borrow"
    BUDGET = "budget"
    IDLE_GPUS = "idle_gpus"
    CPU_LIMIT = "cpu_limit"
    MEMORY_LIMIT = "memory_limit"
    PERSON_LIMIT = "person_limit"
    NAMESPACE_GPUS = "namespace_gpus"
    NAMESPACE_CPU = "namespace_cpu"
    NAMESPACE_MEMORY = "namespace_memory"
    NAMESPACE_PODS = "namespace_pods"
    NAMESPACE_RESOURCE = "namespace_resource"  # any other


IN_NAMESPACE = {
    "gpus": QuotaRule.NAMESPACE_GPUS,
    "cpu": QuotaRule.NAMESPACE_CPU,
    "memory": QuotaRule.NAMESPACE_MEMORY,
    "pods": QuotaRule.NAMESPACE_PODS,
}
TENANT_CAPS = (QuotaRule.PERSON_LIMIT, QuotaRule.CPU_LIMIT, QuotaRule.MEMORY_LIMIT)
# The rules that count a tenant's use in all pools together.
ACROSS_POOLS = (*TENANT_CAPS, *IN_NAMESPACE.values(), QuotaRule.NAMESPACE_RESOURCE)
Cap = tuple[str, QuotaRule, str, str | None]  # its tenant, rule and resource, and the person or kind of GPU


@dataclass(frozen=True, slots=True)
class QuotaViolation:
    """A quota rule that a job would break, with the tenant's usage, the job's request and the bound."""

    rule: QuotaRule
    tenant: str
    held: float
    wanted: float
    allowed: float
    resource: str = "gpus"


class Ledger:
    """The accounts of all tenants in all pools, and the planner's one statement of the quota rules."""

    def __init__(self, tenants: Iterable[Tenant], pool_states: Mapping[str, PoolState], now: float) -> None:
        self.tenants = {tenant.name: tenant for tenant in tenants}
        self.pool_states, self.now = pool_states, now
        self._sizes = {pool: pool_state.open_gpus(now) for pool, pool_state in pool_states.items()}
        self.roots: dict[str, Account] = {}
        self.accounts: dict[str, dict[str, Account]] = {}  # by pool, then tenant
        self.over_budget: dict[str, list[Account]] = defaultdict(list)  # by pool, those past a hard budget
        self._children: dict[str | None, list[Tenant]] = defaultdict(list)
        for tenant in self.tenants.values():
            self._children[tenant.parent].append(tenant)
        for pool in (name for name, pool_state in pool_states.items() if not pool_state.pool.flavor_of):
            root = self.roots[pool] = Account("", Quota(), None)
            self.accounts[pool] = {}
            promised = sum(self._add_account(tenant, pool, root).guaranteed for tenant in self._children[None])
            self._scale_guarantees(pool, promised, self._sizes[pool])
        for flavor in (pool_state for pool_state in pool_states.values() if pool_state.pool.flavor_of):
            self.share_accounts(flavor)
        self._capped = {
            name: [tenant for tenant in self._ancestors(name) if _has_caps(tenant) or tenant.lead_caps]
            for name in self.tenants
        }
        self._held: dict[Cap, float] = defaultdict(int)
        self._terminating: dict[Cap, float] = defaultdict(int)

    def share_accounts(self, flavor: PoolState) -> None:
        """Makes a flavor use the accounts of its pool."""
        self.roots[flavor.name], self.accounts[flavor.name] = (
            self.roots[flavor.quota_pool],
            self.accounts[flavor.quota_pool],
        )
        self._sizes[flavor.name] = self._sizes[flavor.quota_pool]
        self.over_budget[flavor.name] = self.over_budget[flavor.quota_pool]

    def account(self, job: Job, pool: str) -> Account:
        return self.accounts[pool][job.tenant]

    def record_use(self, name: str, pool: str, **figures: Any) -> None:
        """Sets fields of a tenant's `Quota` that say what it has used. `Snapshot.trial` does not undo this.

        Guarantees follow a change in a hard budget only once the ledger is built again.
        """
        account, tenant = self.accounts[pool][name], self.tenants[name]
        account.quota = replace(account.quota, **figures)
        if pool in tenant.quotas:
            self.tenants[name] = replace(tenant, quotas={**tenant.quotas, pool: account.quota})

    def charge(self, job: Job, pool: str, sign: int) -> None:
        """Charges (+1) or refunds (-1) a running job or a hold."""
        self.charge_accounts(job, pool, sign)
        for cap, wanted, _ in self._caps(job, pool) if self._capped[job.tenant] else ():
            self._held[cap] += sign * wanted

    @contextmanager
    def account_trial(self, pool: str) -> Iterator[None]:
        """Undoes all calls to `charge_accounts` in this pool when the block ends.

        It is quicker than `Snapshot.trial`.
        """
        accounts = (self.roots[pool], *self.accounts[pool].values())
        saved = [(each.used, each.cpu, each.memory, each.non_borrowing, each.committed) for each in accounts]
        by_person = {each: each.by_person.copy() for each in accounts}
        try:
            yield
        finally:
            for each, figures in zip(accounts, saved, strict=True):
                each.used, each.cpu, each.memory, each.non_borrowing, each.committed = figures
                each.by_person = by_person[each]

    def charge_accounts(self, job: Job, pool: str, sign: int) -> None:
        """Charges (+1) or refunds (-1) a job against guarantees, limits and shares, but not against caps."""
        gpus = committed = sign * self.pool_states[pool].charge(job)
        cpu = memory = 0
        for role in job.roles[pool]:
            if (requests := role.resources).gpus:  # workers without GPUs mostly run outside the pool
                cpu, memory = cpu + sign * role.count * requests.cpu, memory + sign * role.count * requests.memory
        team = self.accounts[pool][job.tenant]
        team.by_person[job.owner] = round(team.by_person[job.owner] + gpus, 9)  # slices add up inexactly
        account: Account | None = team
        while account:
            account.used += gpus
            account.cpu += cpu
            account.memory += memory
            if not job.tier.can_borrow:
                account.non_borrowing += gpus
            passed = account.increase_for_parent(committed) if account.unlendable else committed
            account.committed += committed
            account, committed = account.parent, passed

    def charge_stopping(self, job: Job, pool: str, sign: int) -> None:
        """Charges (+1) or refunds (-1) a terminating job, which blocks only jobs that would start at once."""
        for account in self.account(job, pool).path:
            account.terminating += sign * self.pool_states[pool].charge(job)
        for cap, wanted, _ in self._caps(job, pool):
            self._terminating[cap] += sign * wanted

    def within_guarantee(self, job: Job, pool: str) -> bool:
        """Returns whether the team's guarantee covers the job. A job without GPUs is never covered."""
        team = self.accounts[pool][job.tenant]
        held = team.used if job.tier.can_borrow else team.non_borrowing
        has_the_gpus = held + self.pool_states[pool].charge(job) <= team.guaranteed and job.total_gpus > 0
        return has_the_gpus and self.covers_requests(job, pool)

    def covers_requests(self, job: Job, pool: str) -> bool:
        """Returns whether the job keeps to its GPUs' share of a node, or the rest of the guarantee makes up for it.

        A guarantee is also a part of the pool's CPU and memory. Less than one GPU's share beyond it is overlooked.
        """
        pool_state, pod_sets = self.pool_states[pool], job.pod_sets(pool)
        if not any(map(pool_state.shares.exceeded_everywhere, pod_sets)):
            return True
        team, total = self.accounts[pool][job.tenant], pool_state.quota_pool_total
        for held, wanted, whole in (
            (team.cpu, sum(pods.count * pods.cpu for pods in pod_sets if pods.gpus), total.cpu),
            (team.memory, sum(pods.count * pods.memory for pods in pod_sets if pods.gpus), total.memory),
        ):
            gpus_per_unit = total.gpus / (whole or 1)
            before = held * gpus_per_unit if job.tier.can_borrow else team.non_borrowing
            if before + wanted * gpus_per_unit >= team.guaranteed + 1:
                return False
        return True

    def within_department_guarantee(self, job: Job, pool: str) -> bool:
        """Returns whether the guarantee of a department above the job's team covers the job."""
        wanted, above = self.pool_states[pool].charge(job), self.accounts[pool][job.tenant].parent
        while above and above.parent and job.total_gpus:
            if above.used + wanted <= above.guaranteed:
                return True
            above = above.parent
        return False

    def available(self, team: str, pool: str) -> float:
        """Returns the most GPUs that a job of this team could have without a `violation`, ignoring caps."""
        most, unlendable_idle = inf, 0.0  # its own unlendable GPUs are counted as committed above it already
        for account in reversed(self.accounts[pool][team].path):
            quota = account.quota
            if quota.overspent is Overspent.HARD:
                return 0
            if quota.overspent or quota.idling:
                most = min(most, account.guaranteed - account.used)
            if quota.limit is not None:
                most = min(most, quota.limit - account.used, unlendable_idle + max(0, quota.limit - account.committed))
            unlendable_idle += max(0, account.unlendable - account.committed)
        root = self.roots[pool]
        if root.committed - unlendable_idle > root.used:
            most = min(most, unlendable_idle + max(0, self._sizes[pool] - root.committed))
        return most

    def highest_limiting_account(self, team: str, pool: str) -> Account:
        """Returns the highest account whose limit or cap could block the team's jobs, or else the team's own."""
        root, path = self.roots[pool], self.accounts[pool][team].path
        if root.unlendable_below:
            return root
        capped = {tenant.name for tenant in self._capped[team]}
        return next((each for each in path if each.quota.limit is not None or each.tenant in capped), path[-1])

    def is_capped(self, team: str) -> bool:
        return bool(self._capped[team])

    def left_under_caps(self, job: Job, pool: str, *, at_once: bool = False) -> dict[str, float]:
        """Returns what the caps leave of each resource for the jobs of this one's owner. Slices are counted singly.

        `at_once` also counts stopping jobs.
        """
        left: dict[str, float] = defaultdict(lambda: inf)
        for cap, _, allowed in self._caps(job, pool):
            _, rule, resource, _ = cap
            each = self.pool_states[pool].pool.cost if rule is QuotaRule.PERSON_LIMIT else 1
            held = self._held[cap] + (self._terminating[cap] if at_once else 0)
            left[resource] = min(left[resource], max(0, allowed - held) / each)
        return left

    def is_bounded(self, job: Job, pool: str) -> bool:
        """Returns whether a limit or a cap, and not only the pool's size, could block the job.

        That earns a gang an earlier turn, so a cap that the team's own lead sets does not count.
        """
        size = self.pool_states[pool].quota_pool_total.gpus
        limits = (account.quota.limit for account in self.account(job, pool).path)
        is_capped = any(map(_has_caps, self._capped[job.tenant]))
        return is_capped or any(limit is not None and limit < size for limit in limits)

    def violation(self, job: Job, pool: str, *, at_once: bool = False) -> QuotaViolation | None:
        """Returns the quota rule that charging the job to this pool would break, or None.

        With `at_once`, terminating jobs count too.
        """
        team = self.accounts[pool][job.tenant]
        if job.total_gpus and (found := self._gpu_violation(job, pool, team, at_once)):
            return found
        if not job.total_gpus and team.quota.limit == 0:  # it may not use the pool at all
            return QuotaViolation(QuotaRule.LIMIT, team.tenant, team.used, 0, 0)
        for cap, more, allowed in self._caps(job, pool) if self._capped[job.tenant] else ():
            held = self._held[cap] + (self._terminating[cap] if at_once else 0)
            if more and held + more > allowed:
                return QuotaViolation(cap[1], cap[0], held, more, allowed, cap[2])
        return None

    def permanent_violations(self, job: Job, pool: str) -> list[QuotaViolation]:
        """Returns the limits and caps that the job would exceed even if nothing else ran, the team's own first."""
        team, pool_state = self.account(job, pool), self.pool_states[pool]
        gpus = max(pool_state.charge(job), job.total_gpus * pool_state.pool.cost)  # the pool may have no nodes yet
        caps = {cap[:2]: (wanted, allowed, cap[2]) for cap, wanted, allowed in self._caps(job, pool)}
        bounds = []
        for account in reversed(team.path):
            if account.quota.limit is not None:
                bounds.append(QuotaViolation(QuotaRule.LIMIT, account.tenant, 0, gpus, account.quota.limit))
            for rule in TENANT_CAPS:
                if cap := caps.get((account.tenant, rule)):
                    wanted, allowed, resource = cap
                    wanted = gpus if resource == "gpus" else wanted
                    bounds.append(QuotaViolation(rule, account.tenant, 0, wanted, allowed, resource))
        if not job.tier.can_borrow:
            bounds.append(QuotaViolation(QuotaRule.TIER_CANNOT_BORROW, team.tenant, 0, gpus, team.quota.guaranteed))
        return [bound for bound in bounds if bound.wanted > bound.allowed]

    def _gpu_violation(self, job: Job, pool: str, team: Account, at_once: bool) -> QuotaViolation | None:
        wanted = committed = self.pool_states[pool].charge(job)
        if not (job.tier.can_borrow or team.is_over_budget) and team.non_borrowing + wanted > team.guaranteed:
            return QuotaViolation(
                QuotaRule.TIER_CANNOT_BORROW, team.tenant, team.non_borrowing, wanted, team.guaranteed
            )
        for account in reversed(team.path):
            quota, held = account.quota, account.used + (account.terminating if at_once else 0)
            if quota.overspent is Overspent.HARD:
                return QuotaViolation(QuotaRule.BUDGET, account.tenant, held, wanted, -1)
            if quota.overspent and held + wanted > account.guaranteed:
                return QuotaViolation(QuotaRule.BUDGET, account.tenant, held, wanted, account.guaranteed)
            if quota.idling and held + wanted > account.guaranteed:
                return QuotaViolation(QuotaRule.IDLE_GPUS, account.tenant, held, wanted, account.guaranteed)
            if quota.limit is not None:
                if held + wanted > quota.limit:
                    return QuotaViolation(QuotaRule.LIMIT, account.tenant, held, wanted, quota.limit)
                if committed and account.committed + committed > quota.limit:
                    return QuotaViolation(QuotaRule.NOT_LENT, account.tenant, account.committed, committed, quota.limit)
            if account.unlendable:
                committed = account.increase_for_parent(committed)
        root, size = self.roots[pool], self._sizes[pool]
        # Without lending limits a full pool is a lack of capacity, and no quota violation.
        if committed and root.committed + committed > max(size, root.used + wanted):
            return QuotaViolation(QuotaRule.NOT_LENT, "", root.committed, committed, max(size, root.used + wanted))
        return None

    def _caps(self, job: Job, pool: str) -> list[tuple[Cap, float, int]]:
        """Returns each cap over the job, with what the job adds to it and the most that it allows."""
        caps: list[tuple[Cap, float, int]] = []
        settings = self.pool_states[pool].pool
        for tenant in self._capped[job.tenant]:
            name = tenant.name
            if tenant.cpu_limit is not None:
                caps.append(((name, QuotaRule.CPU_LIMIT, "cpu", None), job.total(pool, "cpu"), tenant.cpu_limit))
            if tenant.memory_limit is not None:
                memory = job.total(pool, "memory")
                caps.append(((name, QuotaRule.MEMORY_LIMIT, "memory", None), memory, tenant.memory_limit))
            if (most := tenant.cap_on(job.owner)) is not None:
                caps.append(
                    ((name, QuotaRule.PERSON_LIMIT, "gpus", job.owner), self.pool_states[pool].charge(job), most)
                )
            for key, room in () if job.has_pods else tenant.namespace_room.items():
                if key == settings.gpu_resource:
                    if not settings.flavor_of:  # a ResourceQuota counts slices under other names
                        caps.append(((name, QuotaRule.NAMESPACE_GPUS, "gpus", key), job.total_gpus, room))
                elif key != "gpus":
                    rule = IN_NAMESPACE.get(key, QuotaRule.NAMESPACE_RESOURCE)
                    caps.append(((name, rule, key, None), job.total(pool, key), room))
        return caps

    def _ancestors(self, name: str) -> list[Tenant]:
        tenant = self.tenants[name]
        return [tenant, *(self._ancestors(tenant.parent) if tenant.parent else [])]

    def _add_account(self, tenant: Tenant, pool: str, parent: Account) -> Account:
        """Adds the accounts of a tenant and of all below it, and returns the tenant's."""
        children = self._children[tenant.name]
        quota = tenant.quotas.get(pool) or Quota(limit=None if children else 0)
        account = self.accounts[pool][tenant.name] = Account(tenant.name, quota, parent)
        parent.children.append(account)
        if account.is_over_budget:
            self.over_budget[pool].append(account)
        below = sum(self._add_account(child, pool, account).guaranteed for child in children)
        if pool not in tenant.quotas:
            account.guaranteed = below
        return account

    def _scale_guarantees(self, pool: str, promised: int, size: int) -> None:
        """Shrinks guarantees in proportion if they exceed the GPUs in service, then sets aside what is not lent."""
        for account in reversed(self.accounts[pool].values()):  # children before parents
            if promised > size:
                account.guaranteed = account.guaranteed * size // promised
            if account.quota.lend_limit is not None:
                account.unlendable = max(0, account.guaranteed - account.quota.lend_limit)
            assert account.parent is not None
            account.parent.committed += max(account.unlendable, account.committed)
            account.parent.unlendable_below = account.parent.committed


def _has_caps(tenant: Tenant) -> bool:
    limits = tenant.cpu_limit, tenant.memory_limit, tenant.person_limit
    return limits != (None, None, None) or bool(tenant.namespace_room)
