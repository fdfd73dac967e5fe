"""Attempts -> each tenant's past use and spent budget, kept on the cluster's status row."""

from datetime import datetime, timedelta

from scheduling.consumption import measure, to_stored
from scheduling.control.lease import Lease
from tenants.models import Cluster

METER_EVERY = timedelta(minutes=1)


def meter(cluster: Cluster, now: datetime, lease: Lease) -> None:
    last = lease.status.metered_at
    # The engine sweeps once a minute too. Where both fell in one cycle, they are put half a minute apart.
    if last is None or abs(now - last) >= (METER_EVERY / 2 if last == lease.status.swept_at else METER_EVERY):
        lease.renew(metered_at=now, consumption=to_stored(measure(list(cluster.pools.all()), now)))
