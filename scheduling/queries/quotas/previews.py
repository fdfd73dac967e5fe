"""Previews a change to quotas or to the tenant tree, by making it in a transaction that is rolled back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from django.db import transaction
from django.utils import timezone

from scheduling.queries.quotas.exposure import Exposure, ExposureFinder
from scheduling.queries.quotas.quota_usage import list_quota_usage, with_ancestors
from scheduling.reports.consumption import Consumption, measure_consumption
from scheduling.snapshot.quotas import load_tenants
from tenants.actor import Actor
from tenants.hardware.accelerators import round_gpus
from tenants.models import Pool, Tenant
from tenants.models.history import terms_without_quota
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas


@dataclass(frozen=True)
class QuotaChange:
    """A tenant's quota in one pool before and after a change, including the grants in force."""

    tenant: Tenant
    pool: Pool
    old: EffectiveQuota
    new: EffectiveQuota
    used: float

    @property
    def is_past_limit(self) -> bool:
        return self.new.limit is not None and self.used > self.new.limit


@dataclass(frozen=True)
class BudgetChange:
    """A GPU-hour budget that is set, changed or removed, or that a team moves under.

    `spent_hours` is measured over the new budget's window.
    """

    tenant: Tenant
    pool: Pool
    old_hours: float | None
    new_hours: float | None
    hard: bool
    spent_hours: float
    waiting: float  # GPUs

    @property
    def is_spent(self) -> bool:
        return self.new_hours is not None and self.spent_hours >= self.new_hours

    def __str__(self) -> str:
        if self.new_hours is None:
            return f"{self.tenant} would have no budget in {self.pool}."
        budget = f"{'hard ' * self.hard}budget of {_format_hours(self.new_hours)} GPU-hours"
        spent = f"{self.tenant} has spent {_format_hours(self.spent_hours)} of this {budget} in {self.pool}"
        if not self.is_spent:
            return f"{spent}."
        barred = "none of its jobs would start there" if self.hard else "it could not borrow there"
        return f"{spent}, so {barred}{' until enough use has left the window' * bool(self.new_hours)}."


@dataclass(frozen=True)
class Preview:
    """What a change would do to quotas, budgets and running jobs."""

    quotas: Sequence[QuotaChange]
    exposed: Sequence[Exposure]  # jobs that become exposed, and those of a team that loses more of its guarantee
    drained: Sequence[int] = field(default_factory=list)  # the ids of those among them that get notice at once
    budgets: Sequence[BudgetChange] = field(default_factory=list)

    @property
    def newly_exposed(self) -> int:
        return sum(exposure.is_new for exposure in self.exposed)

    @property
    def hinders_jobs(self) -> bool:
        """Returns whether the change could get a running job preempted, or keep a team's next job from starting."""
        is_barred = any(each.is_spent for each in self.budgets) or any(each.is_past_limit for each in self.quotas)
        return bool(self.exposed) or is_barred


def preview_change(change: Callable[[], object], *, actor: Actor) -> Preview:
    """Returns the effects of calling `change`, which is rolled back.

    It calls the real actions, so their errors are raised.
    """
    actor.require_admin()
    pools, parents = list(Pool.objects.all()), dict(Tenant.objects.values_list("pk", "parent"))
    with transaction.atomic():  # the clusters are loaded afterwards, to keep this transaction short
        old = get_effective_quotas(timezone.now())
        change()
        new = get_effective_quotas(now := timezone.now())
        tenants, all_pools, tree = Tenant.objects.in_bulk(), Pool.objects.in_bulk(), load_tenants(pools, now)
        transaction.set_rollback(True)
    new_parents = {pk: tenant.parent_id for pk, tenant in tenants.items()}
    used: dict[QuotaKey, float] = defaultdict(float)
    waiting: dict[QuotaKey, float] = defaultdict(float)
    joined: set[QuotaKey] = set()  # the departments that gain a team with quota in the pool
    for usage in list_quota_usage(actor, now):
        if usage.tenant.is_team:
            earlier = set(with_ancestors(usage.tenant.pk, parents))
            for pk in with_ancestors(usage.tenant.pk, new_parents):
                used[key := (pk, usage.pool.pk)] += usage.used
                waiting[key] += usage.waiting
                if pk not in earlier:
                    joined.add(key)
    quotas, budgets = [], []
    spent = cache(lambda: measure_consumption(list(all_pools.values()), now, new))
    for key in sorted(old.keys() | new.keys()):
        tenant, pool = tenants[key[0]], all_pools[key[1]]
        no_quota = EffectiveQuota(limit=terms_without_quota(tenant)[0])
        before, after = old.get(key, no_quota), new.get(key, no_quota)
        quota = QuotaChange(tenant, pool, before, after, round_gpus(used[key]))
        if (before.guaranteed, before.limit) != (after.guaranteed, after.limit) or (
            key in joined and quota.is_past_limit
        ):
            quotas.append(quota)
        old_hours, new_hours = before.budget.gpu_hours(pool), after.budget.gpu_hours(pool)
        if (before.budget != after.budget or key in joined) and (old_hours, new_hours) != (None, None):
            hours = spent().get(key, Consumption()).spent_hours
            budgets.append(
                BudgetChange(tenant, pool, old_hours, new_hours, after.budget.hard, hours, round_gpus(waiting[key]))
            )
    if all(new_parents[pk] == parent for pk, parent in parents.items()):
        pools = [pool for pool in pools if any(each.pool == pool for each in quotas)]
    losing = {(each.tenant.pk, each.pool.name) for each in quotas if each.new.guaranteed < each.old.guaranteed}
    exposed = ExposureFinder(actor, now, pools).among(tree) if pools else []
    exposed = [each for each in exposed if each.is_new or (each.job.tenant_id, each.pool) in losing]
    return Preview(quotas, exposed, budgets=budgets)


def _format_hours(hours: float) -> str:
    return f"{hours:,.1f}".removesuffix(".0")
