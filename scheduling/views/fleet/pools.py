"""The fleet page, on which an admin sees all clusters, pools and tiers."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.models import ClusterStatus, Maintenance, ScaleUp
from scheduling.queries.fleet.cluster_health import list_cluster_health
from scheduling.queries.fleet.maintenance import list_window_extents, measure_downtime
from scheduling.queries.fleet.pool_load import count_unpooled_nodes, list_pool_loads
from tenants.actor import Actor
from tenants.models import Pool, Tenant, Tier
from tenants.queries.effective_quotas import get_effective_quotas
from tenants.views.pages import get_admin_actor, render_live

RECENT = 8
BADGES = {"requested": "pending", "provisioned": "starting", "used": "applied"}


def sum_guarantees(moment: datetime) -> Counter[int]:
    """Returns the GPUs guaranteed in each pool, by id. Only top-level tenants count, as theirs include all below."""
    roots = set(Tenant.objects.filter(parent=None).values_list("pk", flat=True))
    promised: Counter[int] = Counter()
    for (tenant_id, pool_id), effective in get_effective_quotas(moment).items():
        promised[pool_id] += effective.guaranteed if tenant_id in roots else 0
    return promised


@require_safe
def fleet(request: HttpRequest) -> HttpResponse:
    get_admin_actor(request)
    now = timezone.now()
    promised = sum_guarantees(now)
    context = {
        "clusters": list_cluster_health(now),
        "pools": [(load, promised[load.pool.pk]) for load in list_pool_loads()],
        "unpooled": count_unpooled_nodes(),
        "window_extents": list_window_extents(Maintenance.objects.unexpired(now).select_related("cluster"), now),
        "downtime": measure_downtime(now),
        "tiers": Tier.objects.all(),
        **autoscaling_context(get_admin_actor(request)),
    }
    return render_live(request, "fleet/pools.html", context)


@dataclass(frozen=True)
class ScalablePoolRow:
    pool: Pool
    coming: int  # GPUs
    fault: str


def autoscaling_context(actor: Actor) -> dict[str, Any]:
    """Returns the pools that can scale up, and the open and recent scale-up requests."""
    rows = ScaleUp.objects.visible_to(actor).select_related("pool", "job__tenant")
    under_way = list(rows.open())
    coming: Counter[int] = Counter()
    for row in under_way:
        coming[row.pool_id] += (row.nodes - len(row.arrived)) * row.node_gpus
    faults = dict(ClusterStatus.objects.values_list("cluster", "growth_error"))
    pools = Pool.objects.exclude(max_size=None)
    return {
        "scalable_pools": [ScalablePoolRow(pool, coming[pool.pk], faults.get(pool.cluster_id, "")) for pool in pools],
        "scale_ups": [
            (row, BADGES.get(row.state, row.state)) for row in (*under_way, *rows.exclude(ended_at=None)[:RECENT])
        ],
    }
