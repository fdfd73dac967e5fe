"""One control cycle: observe, load, plan, apply, reconcile."""

import logging
from typing import Any

from django.utils import timezone

from scheduling.clusters.base import ClusterUnavailable
from scheduling.control.apply import apply_plan
from scheduling.control.backends import backend_for
from scheduling.control.inventory import record_nodes
from scheduling.control.lease import Lease, LeaseLost
from scheduling.control.metering import meter
from scheduling.control.observe import record_runs
from scheduling.control.reconcile import reconcile_runs
from scheduling.control.tenancy import reconcile_tenancy
from scheduling.engine.cycle import plan
from scheduling.loading import load_snapshot
from tenants.models import Cluster

log = logging.getLogger(__name__)


def run_cycle(cluster_id: int) -> None:
    """Does nothing if another worker is running this cluster's cycle."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    lease = cluster and Lease.take(cluster_id)
    if not cluster or not lease:
        return
    status: dict[str, Any] = {}
    try:
        _cycle(cluster, lease, status)
        status |= {"cycled_at": timezone.now(), "error": ""}
    except LeaseLost:
        log.warning("Another worker took over the cycle of %s.", cluster)
    except ClusterUnavailable as fault:
        status["error"] = str(fault)
        if status["error"] != lease.status.error:
            log.warning("Cluster %s is unavailable: %s", cluster, fault)
    except Exception:
        status["error"] = "The cycle failed. The worker's log has the cause."
        raise
    finally:
        lease.release(**status)


def _cycle(cluster: Cluster, lease: Lease, status: dict[str, Any]) -> None:
    backend = backend_for(cluster)
    observation = backend.observe()
    now = timezone.now()
    record_nodes(cluster, observation.nodes, now, lease)
    record_runs(cluster, observation, now, lease)
    meter(cluster, now, lease)
    decided = plan(load_snapshot(cluster, now), now.timestamp())
    if apply_plan(cluster, decided, now, lease) == len(decided.decisions) and decided.swept:
        status |= {"swept_at": now, "reserved_for": decided.reserved_for}
    try:
        reconcile_tenancy(cluster, backend, now, lease)
    finally:  # jobs are stopped and started even while quotas cannot be written
        reconcile_runs(cluster, backend, observation, now, lease)
