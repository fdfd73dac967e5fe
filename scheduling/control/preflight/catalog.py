"""Records what web processes need to know of a cluster in order to read a job."""

from datetime import datetime, timedelta
from uuid import UUID

from scheduling.clusters.preflight import PreflightClient
from scheduling.control.lease import Lease
from scheduling.models import Catalog
from tenants.models import Cluster

CATALOG_EVERY = timedelta(seconds=5)

_catalogued_at: dict[UUID, datetime] = {}  # by cluster


def record_catalog(cluster: Cluster, namespaces: PreflightClient, now: datetime, lease: Lease) -> None:
    """Stores the cluster's operators, training runtimes and limits on a pod's size, when that changes."""
    if (last := _catalogued_at.get(cluster.uid)) and abs(now - last) < CATALOG_EVERY:
        return
    kinds, runtimes = namespaces.catalog()
    found = {"kinds": kinds, "runtimes": runtimes, "pod_maximums": namespaces.pod_maximums()}
    if found != Catalog.objects.filter(cluster=cluster).values(*found).first():
        with lease.writing():
            Catalog.objects.update_or_create(cluster=cluster, defaults=found)
    _catalogued_at[cluster.uid] = now
