"""Each tenant's quota usage in each pool."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from django.db.models import BigIntegerField, F, Sum
from django.db.models.functions import Cast

from scheduling.models import AppliedQuota, Attempt, ClusterStatus, Job
from scheduling.models.job import TOTAL_UNITS
from scheduling.reports.consumption import Consumption, find_over_budget, load_consumption
from scheduling.snapshot.rows import get_tenants
from tenants.actor import Actor
from tenants.hardware.accelerators import WHOLE, round_gpus
from tenants.models import Pool, Tenant
from tenants.queries.effective_quotas import EffectiveQuota, QuotaKey, get_effective_quotas


@dataclass(frozen=True)
class QuotaUsage:
    """A tenant's quota in one pool, with the GPUs that it uses and waits for.

    A department's figures include its teams'.
    """

    tenant: Tenant
    pool: Pool
    quota: EffectiveQuota
    used: float
    waiting: float  # a job that accepts several pools counts in its first
    sync: Literal["pending", "applied", "failed"]
    sync_error: str
    consumption: Consumption
    over_budget: str = ""  # the tenant, this or one above it, whose spent hard budget leaves it no guarantee

    @property
    def sync_label(self) -> str:
        if self.sync != "pending":
            return self.sync.capitalize()
        return "Approved" if self.pool.cluster.is_managed else "Approved; cluster only observed"

    @property
    def budget_hours(self) -> float | None:
        return self.quota.budget.gpu_hours(self.pool)

    @property
    def overspent(self) -> bool:
        return self.quota.budget.is_spent(self.pool, self.consumption.spent_hours)

    @property
    def guarantee_in_force(self) -> int:
        return 0 if self.over_budget else self.quota.guaranteed

    @property
    def borrowed(self) -> float:
        return round_gpus(max(0, self.used - self.guarantee_in_force))

    @property
    def idle_guarantee(self) -> float:
        return round_gpus(max(0, self.guarantee_in_force - self.used))


def list_quota_usage(actor: Actor, now: datetime) -> list[QuotaUsage]:
    """Returns the usage of each quota that the actor may see, and any usage whose quota has been removed."""
    tenants = Tenant.objects.visible_to(actor).in_bulk()
    parents = {pk: tenant.parent_id for pk, tenant in tenants.items()}
    pools = Pool.objects.select_related("cluster").in_bulk()
    pool_ids = {pool.name: pk for pk, pool in pools.items()}
    used: Counter[QuotaKey] = Counter()  # both count in device units, of which a GPU has WHOLE
    waiting: Counter[QuotaKey] = Counter()

    def add(totals: Counter[QuotaKey], tenant_id: int, pool_id: int, units: int) -> None:
        for pk in with_ancestors(tenant_id, parents):
            totals[pk, pool_id] += units

    units = Cast("gpus", BigIntegerField()) * F("device_units")
    live = Attempt.objects.visible_to(actor).live().exclude(gpus=0).order_by()
    for tenant_id, pool_id, total in live.values_list("tenant", "pool").annotate(total=Sum(units)):
        add(used, tenant_id, pool_id, int(total))
    queued = Job.objects.visible_to(actor).queued().exclude(gpus=0).order_by()
    for tenant_id, names, total in queued.values_list("tenant", "pools").annotate(total=Sum(TOTAL_UNITS)):
        add(waiting, tenant_id, pool_ids[names[0]], int(total))

    every_tenant = get_tenants()
    every_quota = get_effective_quotas(now, tenants=every_tenant)
    quotas = {key: quota for key, quota in every_quota.items() if key[0] in tenants}
    applied = {(row.tenant_id, row.pool_id): row for row in AppliedQuota.objects.visible_to(actor)}
    metered = {key: entry for status in ClusterStatus.objects.all() for key, entry in load_consumption(status).items()}
    over_budget, found = find_over_budget(every_quota, metered, pools, every_tenant), []
    for key in {*quotas, *used, *waiting}:
        quota, sent = quotas.get(key, EffectiveQuota()), applied.get(key)
        current = (sent.guaranteed, sent.limit) == (quota.guaranteed, quota.limit) if sent else key not in quotas
        error = sent.error if sent and current else ""
        sync: Literal["pending", "applied", "failed"] = "failed" if error else "applied" if current else "pending"
        consumed = metered.get(key, Consumption())
        gpus = round_gpus(used[key] / WHOLE), round_gpus(waiting[key] / WHOLE)
        spender = every_tenant[over_budget[key]].name if key in over_budget else ""
        found.append(QuotaUsage(tenants[key[0]], pools[key[1]], quota, *gpus, sync, error, consumed, spender))
    return sorted(found, key=lambda usage: (usage.tenant.name, usage.pool.name))


def with_ancestors(tenant_id: int | None, parents: Mapping[int, int | None]) -> Iterator[int]:
    """Yields the id of the tenant and of each department above it, as far as `parents` has them."""
    while tenant_id is not None and tenant_id in parents:
        yield tenant_id
        tenant_id = parents[tenant_id]
