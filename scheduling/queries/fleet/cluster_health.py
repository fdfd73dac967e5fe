"""Whether each cluster's control cycle is running, and which clusters need an admin to set them up."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Q

from scheduling.clusters.findings import PROBLEM
from scheduling.models import ClusterStatus
from tenants.models import Cluster

OVERDUE = timedelta(minutes=2)


@dataclass(frozen=True)
class ClusterHealth:
    """The state of a cluster's control cycle, and how many of its GPU nodes are down."""

    cluster: Cluster
    state: str  # healthy, pending (not reached yet), unreachable or overdue
    cycled_at: datetime | None
    error: str
    nodes: int  # that have GPUs
    nodes_down: int


def list_cluster_health(now: datetime) -> list[ClusterHealth]:
    statuses = ClusterStatus.objects.in_bulk()
    has_gpus = Q(nodes__model__gt="")
    down = Count("nodes", has_gpus & Q(nodes__down_since__isnull=False))
    counted = Cluster.objects.annotate(total=Count("nodes", has_gpus), down=down)
    found = []
    for cluster in counted.order_by("name"):
        status = statuses.get(cluster.pk) or ClusterStatus()
        state = _state(status, now)
        found.append(ClusterHealth(cluster, state, status.cycled_at, status.error, cluster.total, cluster.down))
    return found


def _state(status: ClusterStatus, now: datetime) -> str:
    if status.error:
        return "unreachable"
    if status.cycled_at is None:
        return "pending"
    return "overdue" if now - status.cycled_at > OVERDUE else "healthy"


def list_clusters_needing_setup() -> list[tuple[str, str, list[str]]]:
    """Returns the name, mode and problems of each cluster that is only observed, or that the doctor faults."""
    reported = Cluster.objects.values_list("name", "mode", "report__findings")
    clusters = [
        (name, mode, [finding["found"] for finding in findings or () if finding["level"] == PROBLEM])
        for name, mode, findings in reported.exclude(mode=Cluster.Mode.RELEASED)
    ]
    return [(name, mode, problems) for name, mode, problems in clusters if problems or mode == Cluster.Mode.OBSERVE]
