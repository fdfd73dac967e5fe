"""Builds the backend for a cluster, and keeps a simulated cluster's state in the database."""

import json
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

from django.db import connection, transaction
from django.db.models.expressions import RawSQL
from django.utils import timezone

from scheduling.clusters.base import Backend, ObservedNode
from scheduling.clusters.capabilities import PreflightClient
from scheduling.clusters.simulated.autoscaler import SimulatedAutoscaler
from scheduling.clusters.simulated.backend import Program, SimulatedBackend, build_fleet_nodes
from scheduling.clusters.simulated.partitioner import SimulatedPartitioner
from scheduling.clusters.simulated.state import State
from scheduling.control.lease import Lease
from scheduling.manifests.names import format_timestamp
from scheduling.models import SimulatedState
from scheduling.snapshot.cache import CachedRows
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.models import Cluster


def get_backend(cluster: Cluster) -> Backend:
    """Returns the cluster's backend. A real one starts its informers when it is first asked to observe."""
    labels = cluster.topology_labels
    if cluster.is_simulated:
        nodes = _simulated_nodes(json.dumps(cluster.fleet), labels, cluster.model_label, bool(cluster.dra))
        backend = SimulatedBackend(nodes, ProgramStore(cluster), timezone.now)
        backend.autoscaler = SimulatedAutoscaler(AutoscalerStore(cluster), cluster, timezone.now)
        backend.partitioner = SimulatedPartitioner(LayoutStore(cluster), timezone.now)
        return backend
    return _kubernetes(
        owner=cluster.uid.hex,
        queueing=cluster.queueing,
        kubeconfig=cluster.kubeconfig,
        context=cluster.context,
        topology_labels=labels,
        model_label=cluster.model_label,
        queueing_namespace=cluster.queueing_namespace,
        dra=cluster.dra,
        numa_topology=cluster.numa_topology,
        pools=_vendor_pools(cluster),
        watch=True,
    )


@lru_cache(maxsize=16)
def _simulated_nodes(
    fleet: str, topology_labels: tuple[str, ...], model_label: str, dra: bool
) -> tuple[ObservedNode, ...]:
    return tuple(build_fleet_nodes(json.loads(fleet), topology_labels, model_label, dra=dra))


def _vendor_pools(cluster: Cluster) -> tuple[Hashable, ...]:
    from scheduling.clusters.kubernetes.config import VendorPool

    pools = cluster.pools.exclude(resource=GPU_RESOURCE)
    return tuple(
        VendorPool(p.resource, p.model, p.selector, format_timestamp(p.resource_since) if p.resource_since else "")
        for p in pools
    )


@lru_cache(maxsize=64)
def _kubernetes(**config: Any) -> Backend:
    """Returns a cached backend, for its connections and informers. The import is late, as it takes seconds."""
    from scheduling.clusters.kubernetes.backend import KubernetesBackend
    from scheduling.clusters.kubernetes.config import KubernetesConfig

    return KubernetesBackend(KubernetesConfig(**config))


def get_preflight_client(backend: Backend) -> PreflightClient | None:
    """Returns a new client for preflight checks, or None for a simulated cluster."""
    if isinstance(backend, SimulatedBackend):
        return None
    from scheduling.clusters.kubernetes.backend import KubernetesBackend
    from scheduling.clusters.kubernetes.preflight import KubernetesPreflight

    return KubernetesPreflight(backend.api) if isinstance(backend, KubernetesBackend) else None


def batch_backend_calls(backend: Backend, lease: Lease) -> AbstractContextManager[None]:
    """Returns a context in which a simulated cluster reads and writes its one row only once for all calls."""
    store = backend.store if isinstance(backend, SimulatedBackend) else None
    return store.held(lease) if isinstance(store, ProgramStore) else nullcontext()


@cache
def _get_program_cache(cluster_id: int) -> CachedRows[SimulatedState, dict[str, Program]]:
    return CachedRows(SimulatedState.objects.filter(cluster=cluster_id))


class ProgramStore:
    """A simulated cluster's running programs, in `SimulatedState.runs`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.row = cluster, SimulatedState.objects.filter(cluster=cluster)
        self._held: dict[str, Program] | None = None

    def read(self) -> dict[str, Program]:
        return self._stored() if self._held is None else self._held

    @contextmanager
    def edit(self) -> Iterator[dict[str, Program]]:
        if self._held is not None:
            yield self._held
            return
        with transaction.atomic():
            state, _ = SimulatedState.objects.select_for_update().get_or_create(cluster=self.cluster)
            yield state.runs
            state.save(update_fields=["runs"])

    @contextmanager
    def held(self, lease: Lease) -> Iterator[None]:
        """Keeps all edits in memory, and writes them once at the end."""
        stored = self._stored()
        self._held = programs = dict(stored)
        try:
            yield
        finally:
            self._held = None
            if programs != stored:
                with lease.writing():
                    self._write(programs, stored)

    def _write(self, programs: dict[str, Program], stored: dict[str, Program]) -> None:
        """Stores the programs. PostgreSQL is sent only the difference, unless another writer has been first."""
        runs: dict[str, Program] | RawSQL = programs
        if connection.vendor == "postgresql" and self.row.select_for_update().exists() and self._stored() is stored:
            changed = {key: program for key, program in programs.items() if program is not stored.get(key)}
            runs = RawSQL("(runs - %s::text[]) || %s::jsonb", [list(stored.keys() - programs), json.dumps(changed)])
        if not self.row.update(runs=runs):
            SimulatedState.objects.create(cluster=self.cluster, runs=programs)
        # The row stays locked until the commit, so there is no need to read back what was just written.
        _get_program_cache(self.cluster.pk).read(lambda _: [(self.cluster.pk, programs)])

    def _stored(self) -> dict[str, Program]:
        stored = _get_program_cache(self.cluster.pk).read(lambda rows: rows.values_list("pk", "runs"))
        return stored.get(self.cluster.pk, {})


class AutoscalerStore:
    """The state of a simulated cluster's autoscaler, in a column of `SimulatedState`."""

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


class LayoutStore(AutoscalerStore):
    """The state of a simulated cluster's MIG manager."""

    column = "layouts"
