"""From a cluster's row to its backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from django.db import transaction
from django.utils import timezone

from scheduling.clusters.base import Backend
from scheduling.clusters.simulated import Program, SimulatedBackend, fleet_nodes
from scheduling.clusters.simulated_autoscaler import SimulatedAutoscaler, State
from scheduling.clusters.simulated_recutter import SimulatedRecutter
from scheduling.models import SimulatedState
from tenants.models import Cluster


def backend_for(cluster: Cluster) -> Backend:
    """It starts to watch the cluster when it is first asked to observe."""
    if cluster.is_simulated:
        nodes = fleet_nodes(cluster.fleet, len(cluster.levels), dra=bool(cluster.dra))
        backend = SimulatedBackend(nodes, RowStore(cluster), timezone.now)
        backend.autoscaler = SimulatedAutoscaler(GrowthRowStore(cluster), len(cluster.levels), timezone.now)
        backend.recutter = SimulatedRecutter(LayoutRowStore(cluster), timezone.now)
        return backend
    return _kubernetes(
        owner=cluster.uid.hex,
        queueing=cluster.queueing,
        kubeconfig=cluster.kubeconfig,
        context=cluster.context,
        topology_labels=tuple(level["label"] for level in cluster.topology),
        model_label=cluster.model_label,
        queueing_namespace=cluster.queueing_namespace,
        dra=cluster.dra,
        numa_topology=cluster.numa_topology,
        watch=True,
    )


@lru_cache(maxsize=64)
def _kubernetes(**config: Any) -> Backend:
    """Kept, for its connections and mirrors; and imported late, as the client takes seconds to load."""
    from scheduling.clusters.kubernetes import KubernetesBackend, KubernetesConfig

    return KubernetesBackend(KubernetesConfig(**config))


class RowStore:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def read(self) -> dict[str, Program]:
        return SimulatedState.objects.filter(cluster=self.cluster).values_list("runs", flat=True).first() or {}

    @contextmanager
    def edit(self) -> Iterator[dict[str, Program]]:
        with transaction.atomic():
            state, _ = SimulatedState.objects.select_for_update().get_or_create(cluster=self.cluster)
            yield state.runs
            state.save()


class GrowthRowStore:
    column = "growth"

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def read(self) -> State:
        return SimulatedState.objects.filter(cluster=self.cluster).values_list(self.column, flat=True).first() or {}

    @contextmanager
    def edit(self) -> Iterator[State]:
        with transaction.atomic():
            state, _ = SimulatedState.objects.select_for_update().get_or_create(cluster=self.cluster)
            yield getattr(state, self.column)
            state.save(update_fields=[self.column])


class LayoutRowStore(GrowthRowStore):
    column = "layouts"
