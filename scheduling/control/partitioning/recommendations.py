"""Applies recommended layouts to the idle nodes of pools that have opted in."""

from contextlib import suppress
from datetime import datetime

from scheduling.actions.fleet.layouts import request_layout
from scheduling.control.lease import Lease
from scheduling.models import LayoutStep
from scheduling.queries.fleet.recommendations import recommend_layouts
from tenants.actor import SCHEDULER
from tenants.errors import Conflict
from tenants.models import Cluster


def apply_recommended_layouts(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Requests a recommended layout for one node of each such pool that has no change open.

    So a change that has failed halts this until an admin has dealt with it. The next cycle closes the node before it
    plans, so no job gets there in between.
    """
    for pool in (pool for pool in cluster.pools.all() if pool.auto_layouts):
        nodes = cluster.nodes.in_pool(pool).values("name")
        if LayoutStep.objects.open().filter(change__cluster=cluster, node__in=nodes).exists():
            continue
        if advice := next(recommend_layouts([pool], now, only_idle=True), None):
            with suppress(Conflict), lease.writing():  # an admin was quicker
                request_layout([advice.node], advice.layout, actor=SCHEDULER, reason=advice.reason)
