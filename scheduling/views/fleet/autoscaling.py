"""The autoscaling section of the fleet page."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from scheduling.models import ClusterStatus, ScaleUp
from tenants.actor import Actor
from tenants.models import Pool

RECENT = 8
BADGES = {"requested": "pending", "provisioned": "starting", "used": "applied"}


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
