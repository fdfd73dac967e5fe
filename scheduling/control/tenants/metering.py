"""Measures each tenant's use and stop times, for the cluster's status row, and what maintenance has closed."""

from datetime import datetime, timedelta

from scheduling.control.lease import Lease
from scheduling.reports.consumption import measure_consumption, serialize_consumption
from scheduling.snapshot.stop_times import measure_stop_times
from tenants.models import Cluster

METER_EVERY = timedelta(minutes=1)


def meter_usage(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Stores each tenant's past use, spent budget and stop times on the status row, once a minute."""
    last = lease.status.metered_at
    # The engine's periodic cycle (`swept_at`) is once a minute too. If both fell in one cycle, they are put 30 s apart.
    if last is None or abs(now - last) >= (METER_EVERY / 2 if last == lease.status.swept_at else METER_EVERY):
        consumption = serialize_consumption(measure_consumption(list(cluster.pools.all()), now))
        lease.renew(metered_at=now, consumption=consumption, stop_times=measure_stop_times(lease.status))
        _record_closed_nodes(cluster, now, lease)


def _record_closed_nodes(cluster: Cluster, now: datetime, lease: Lease) -> None:
    """Notes what each window covers once it has begun, so that later changes to the fleet leave its downtime alone."""
    begun = cluster.maintenance.filter(starts_at__lte=now, closed_nodes__isnull=True)
    # In a cluster that is only observed a window closes nothing, unless the cluster is managed before it ends.
    for window in begun if cluster.is_managed else begun.filter(ends_at__lte=now):
        pools = list(cluster.pools.all()) if cluster.is_managed else []
        pooled = ((node, pool.name) for node in cluster.nodes.all() if (pool := node.pool_among(pools)))
        closed = {node.name: (pool, node.cards) for node, pool in pooled if window.covers(node, pool)}
        with lease.writing():
            cluster.maintenance.filter(pk=window.pk).update(closed_nodes=closed)
