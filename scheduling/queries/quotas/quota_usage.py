"""Each tenant's quota usage in each pool, and each pool's load."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from django.db.models import BigIntegerField, F, Sum
from django.db.models.functions import Cast
from django.utils import timezone

from scheduling.models import AppliedQuota, Attempt, ClusterStatus, Cordon, Job, Maintenance
from scheduling.models.job import TOTAL_UNITS
from scheduling.pods.ranks import devices_by_node
from scheduling.reports.consumption import Consumption, load_consumption
from scheduling.snapshot import rows
from tenants.actor import Actor
from tenants.hardware.accelerators import WHOLE, device_noun, device_units, round_gpus
from tenants.models import Cluster, Pool, Tenant
from tenants.queries.entitlements import Entitlement, Key, entitlements


@dataclass(frozen=True)
class QuotaUsage:
    """A tenant's quota in one pool, with the GPUs that it uses and waits for.

    A department's figures include its teams'.
    """

    tenant: Tenant
    pool: Pool
    quota: Entitlement
    used: float
    waiting: float  # a job that accepts several pools counts in its first
    sync: Literal["pending", "applied", "failed"]
    sync_error: str
    consumption: Consumption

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
        return self.budget_hours is not None and self.consumption.spent_hours >= self.budget_hours

    @property
    def borrowed(self) -> float:
        return round_gpus(max(0, self.used - self.quota.guaranteed))

    @property
    def idle_guarantee(self) -> float:
        return round_gpus(max(0, self.quota.guaranteed - self.used))


def list_quota_usage(actor: Actor, now: datetime) -> list[QuotaUsage]:
    """Returns the usage of each quota that the actor may see, and any usage whose quota has been removed."""
    tenants = Tenant.objects.visible_to(actor).in_bulk()
    pools = Pool.objects.select_related("cluster").in_bulk()
    pool_ids = {pool.name: pk for pk, pool in pools.items()}
    used: Counter[Key] = Counter()  # both count in device units, of which a GPU has WHOLE
    waiting: Counter[Key] = Counter()

    def add(totals: Counter[Key], tenant_id: int | None, pool_id: int, units: int) -> None:
        while tenant_id is not None and tenant_id in tenants:
            totals[tenant_id, pool_id] += units
            tenant_id = tenants[tenant_id].parent_id

    units = Cast("gpus", BigIntegerField()) * F("device_units")
    live = Attempt.objects.visible_to(actor).live().exclude(gpus=0).order_by()
    for tenant_id, pool_id, total in live.values_list("tenant", "pool").annotate(total=Sum(units)):
        add(used, tenant_id, pool_id, int(total))
    queued = Job.objects.visible_to(actor).queued().exclude(gpus=0).order_by()
    for tenant_id, names, total in queued.values_list("tenant", "pools").annotate(total=Sum(TOTAL_UNITS)):
        add(waiting, tenant_id, pool_ids[names[0]], int(total))

    quotas = {key: quota for key, quota in entitlements(now).items() if key[0] in tenants}
    applied = {(row.tenant_id, row.pool_id): row for row in AppliedQuota.objects.visible_to(actor)}
    metered = {key: entry for status in ClusterStatus.objects.all() for key, entry in load_consumption(status).items()}
    found = []
    for key in {*quotas, *used, *waiting}:
        quota, sent = quotas.get(key, Entitlement()), applied.get(key)
        current = (sent.guaranteed, sent.limit) == (quota.guaranteed, quota.limit) if sent else key not in quotas
        error = sent.error if sent and current else ""
        sync: Literal["pending", "applied", "failed"] = "failed" if error else "applied" if current else "pending"
        consumed = metered.get(key, Consumption())
        held, wanted = round_gpus(used[key] / WHOLE), round_gpus(waiting[key] / WHOLE)
        found.append(QuotaUsage(tenants[key[0]], pools[key[1]], quota, held, wanted, sync, error, consumed))
    return sorted(found, key=lambda usage: (usage.tenant.name, usage.pool.name))


@dataclass(frozen=True)
class PoolLoad:
    """A pool's GPUs: in all, used and free. It names no tenant, so anyone who is signed in may see it."""

    pool: Pool
    nodes: int
    gpus: int
    usable: int  # what guarantees are measured against
    used: float
    free: float
    whole_gpus: int = 0  # those of `gpus` that are not split into `slices`
    slices: Mapping[str, int] = field(default_factory=dict)  # by device
    free_slices: Mapping[str, int] = field(default_factory=dict)

    @property
    def unavailable(self) -> float:
        """Returns the GPUs that are neither used nor free: on closed nodes, held by other pods, or lost to a MIG
        layout.
        """
        return round_gpus(max(0, self.gpus - self.used - self.free))

    @property
    def offers(self) -> list[tuple[str, int, int]]:
        """Returns the name, the free count and the total count of each kind of slice."""
        return [(device_noun(name, count), self.free_slices.get(name, 0), count) for name, count in self.slices.items()]


def list_pool_loads() -> list[PoolLoad]:
    now = timezone.now()
    used: Counter[int] = Counter()  # in units
    busy: Counter[tuple[int, str, str]] = Counter()  # by pool, node and device
    for pool_id, roles, names, gpus, device, each in Attempt.objects.live().values_list(
        "pool", "job__role_counts", "nodes", "gpus", "device", "device_units"
    ):
        used[pool_id] += gpus * each
        for name, here in devices_by_node(roles, names, gpus).items():
            busy[pool_id, name, device] += here
    under_way = list(Maintenance.objects.enforced().unexpired(now).filter(starts_at__lte=now))
    cordoned = set(Cordon.objects.in_force().values_list("cluster", "node"))
    nodes_of = defaultdict(list)
    for cluster in Cluster.objects.all():
        for node in rows.get_nodes(cluster).values():
            nodes_of[cluster.pk, node.model].append(node)

    def load(pool: Pool) -> PoolLoad:
        nodes = [node for node in nodes_of[pool.cluster_id, pool.model] if pool.holds(node.model, node.labels)]
        windows = [window for window in under_way if window.cluster_id == pool.cluster_id]
        offered: Counter[str] = Counter()
        free: Counter[str] = Counter()
        usable = 0
        for node in nodes:
            offered.update(node.slices)
            is_open = node.is_schedulable and (node.cluster_id, node.name) not in cordoned
            if is_open and not any(window.covers(node, pool.name) for window in windows):
                usable += max(0, node.gpus - node.external_gpus) + node.split_cards
                external = {"": node.external_gpus, **node.external_slices}
                for device, count in {"": node.gpus, **node.slices}.items():
                    free[device] += max(0, count - external.get(device, 0) - busy[pool.pk, node.name, device])
        return PoolLoad(
            pool,
            len(nodes),
            sum(node.cards for node in nodes),
            usable,
            used=round_gpus(used[pool.pk] / WHOLE),
            free=round_gpus(sum(count * device_units(pool.model, device) for device, count in free.items()) / WHOLE),
            whole_gpus=sum(node.gpus for node in nodes),
            slices=dict(sorted(offered.items())),
            free_slices={device: free[device] for device in offered},
        )

    return [load(pool) for pool in Pool.objects.select_related("cluster")]
