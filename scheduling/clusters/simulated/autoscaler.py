"""A simulated cluster's autoscaler: it delivers every request after a delay, and removes nodes that stay idle."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Protocol

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.capabilities import ObservedScaleUp, ScaleUpStatus
from scheduling.clusters.simulated.state import PODS_PER_NODE, State, StateStore
from scheduling.manifests.autoscaling import DesiredScaleUp
from tenants.hardware.pool_membership import holds
from tenants.hardware.simulated_fleet import declared_nodes, node_labels

DELIVERY_S = 60
BOOKING_S = IDLE_S = 600  # as Cluster Autoscaler's
NODES_PER_RACK = 8


class ClusterSettings(Protocol):
    """The settings of a simulated cluster that describe its nodes."""

    @property
    def fleet(self) -> Sequence[Mapping[str, Any]]: ...

    @property
    def topology_labels(self) -> Sequence[str]: ...

    @property
    def model_label(self) -> str: ...


class SimulatedAutoscaler:
    """The `Autoscaler` protocol on a stored state.

    The state has `requests` by key, `nodes` by name, and in `made` the number of nodes added so far.
    """

    def __init__(self, store: StateStore, cluster: ClusterSettings, clock: Callable[[], datetime]) -> None:
        self.store, self.cluster, self.clock = store, cluster, clock

    def requests(self) -> Mapping[str, ObservedScaleUp]:
        now = self.clock().timestamp()
        return {
            key: ObservedScaleUp(request["namespace"], _get_status(request, now))
            for key, request in self.store.read().get("requests", {}).items()
        }

    def request(self, desired: DesiredScaleUp) -> None:
        request = {
            "namespace": desired.namespace,
            "model": desired.model,
            "shape": list(desired.node_shape),
            "labels": self._labels_for(desired),
            "resources": dict(desired.node_resources),
            "nodes": desired.nodes,
            "due_at": self.clock().timestamp() + DELIVERY_S,
            "delivered_at": None,
        }
        with self.store.edit() as state:
            state.setdefault("requests", {}).setdefault(desired.booking.key, request)

    def remove(self, key: str, namespace: str) -> None:
        with self.store.edit() as state:
            state.get("requests", {}).pop(key, None)

    def added_nodes(self, busy: Collection[str]) -> tuple[ObservedNode, ...]:
        """Returns the nodes that it has added, after advancing to the present.

        It writes only if that changes something.
        """
        now, before = self.clock().timestamp(), self.store.read()
        state = deepcopy(before)
        _advance(state, busy, now)
        if state != before:
            with self.store.edit() as state:
                _advance(state, busy, now)
        return tuple(self._observed(name, node) for name, node in state.get("nodes", {}).items())

    def _labels_for(self, desired: DesiredScaleUp) -> dict[str, str]:
        """Returns the pool's selector, with the labels of the first declared group that has nodes in the pool."""
        cluster = self.cluster
        declared = declared_nodes(cluster.fleet, cluster.topology_labels, cluster.model_label)
        groups = (node.group for node in declared if holds(desired, node.model, node.labels))
        return {**next((group.get("labels", {}) for group in groups), {}), **desired.selector}

    def _observed(self, name: str, node: Mapping[str, Any]) -> ObservedNode:
        """Returns an added node as the cluster would report it."""
        (gpus, cpu_millis, memory_bytes), levels = node["shape"], self.cluster.topology_labels
        given = {**node.get("labels", {}), self.cluster.model_label: node["model"]}
        labels = node_labels(name, ("block-added", f"rack-added-{node['rack']:02}"), levels, given)
        return ObservedNode(
            name,
            node["model"],
            gpus,
            cpu_millis,
            memory_bytes,
            PODS_PER_NODE,
            domains=tuple(labels[key] for key in levels),
            labels=labels,
            resources=node.get("resources", {}),
        )


def _get_status(request: Mapping[str, Any], now: float) -> ScaleUpStatus:
    if request["delivered_at"] is None:
        return ScaleUpStatus.PENDING
    return ScaleUpStatus.PROVISIONED if now < request["delivered_at"] + BOOKING_S else ScaleUpStatus.EXPIRED


def _advance(state: State, busy: Collection[str], now: float) -> None:
    """Delivers the requests that are due, and removes the nodes that have been idle for IDLE_S."""
    for request in state.get("requests", {}).values():
        if request["delivered_at"] is None and request["due_at"] <= now:
            request["delivered_at"], made = now, state.get("made", 0)
            state["made"] = made + request["nodes"]
            for index in range(request["nodes"]):
                rack = made + 1 + index - index % NODES_PER_RACK  # that of its first node
                node = {key: request[key] for key in ("model", "shape", "labels", "resources") if key in request}
                node |= {"rack": rack, "idle_since": now}
                state.setdefault("nodes", {})[f"added-{made + index + 1:03}"] = node
    for name, node in list(state.get("nodes", {}).items()):
        node["idle_since"] = None if name in busy else node["idle_since"] or now
        if node["idle_since"] and now - node["idle_since"] >= IDLE_S:
            del state["nodes"][name]
