"""A simulated cluster's autoscaler: it delivers every request after a delay, and takes back nodes that sit idle."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from datetime import datetime
from typing import Any, Protocol

from scheduling.clusters.autoscaler import ObservedProvision, Progress
from scheduling.clusters.base import ObservedNode
from scheduling.manifests.provisioning import Provision

DELIVERY_S = 60
BOOKING_S = IDLE_S = 600  # as Cluster Autoscaler's
NODES_PER_RACK, PODS_PER_NODE = 8, 110

State = dict[str, Any]  # `requests` by key, `nodes` by name, and how many nodes it has `made`


class GrowthStore(Protocol):
    def read(self) -> State: ...

    def edit(self) -> AbstractContextManager[State]: ...


class SimulatedAutoscaler:
    def __init__(self, store: GrowthStore, depth: int, clock: Callable[[], datetime]) -> None:
        self.store, self.depth, self.clock = store, depth, clock

    def requests(self) -> Mapping[str, ObservedProvision]:
        now = self.clock().timestamp()
        return {
            key: ObservedProvision(request["namespace"], _progress(request, now))
            for key, request in self.store.read().get("requests", {}).items()
        }

    def request(self, wanted: Provision) -> None:
        request = {
            "namespace": wanted.namespace,
            "model": wanted.model,
            "shape": list(wanted.node_shape),
            "nodes": wanted.nodes,
            "due_at": self.clock().timestamp() + DELIVERY_S,
            "delivered_at": None,
        }
        with self.store.edit() as state:
            state.setdefault("requests", {}).setdefault(wanted.booking.key, request)

    def remove(self, key: str, namespace: str) -> None:
        with self.store.edit() as state:
            state.get("requests", {}).pop(key, None)

    def added_nodes(self, busy: Collection[str]) -> tuple[ObservedNode, ...]:
        """Brings itself up to the present, and writes only if that changes something."""
        now, before = self.clock().timestamp(), self.store.read()
        state = deepcopy(before)
        _advance(state, busy, now)
        if state != before:
            with self.store.edit() as state:
                _advance(state, busy, now)
        return tuple(self._observed(name, node) for name, node in state.get("nodes", {}).items())

    def _observed(self, name: str, node: Mapping[str, Any]) -> ObservedNode:
        gpus, cpu_millis, memory_bytes = node["shape"]
        domains = (*["site"] * self.depth, "block-added", f"rack-added-{node['rack']:02}")
        return ObservedNode(
            name, node["model"], gpus, cpu_millis, memory_bytes, PODS_PER_NODE, domains[len(domains) - self.depth :]
        )


def _progress(request: Mapping[str, Any], now: float) -> Progress:
    if request["delivered_at"] is None:
        return Progress.PENDING
    return Progress.PROVISIONED if now < request["delivered_at"] + BOOKING_S else Progress.EXPIRED


def _advance(state: State, busy: Collection[str], now: float) -> None:
    for request in state.get("requests", {}).values():
        if request["delivered_at"] is None and request["due_at"] <= now:
            request["delivered_at"], made = now, state.get("made", 0)
            state["made"] = made + request["nodes"]
            for index in range(request["nodes"]):
                rack = made + 1 + index - index % NODES_PER_RACK  # that of its first node
                node = {"model": request["model"], "shape": request["shape"], "rack": rack, "idle_since": now}
                state.setdefault("nodes", {})[f"added-{made + index + 1:03}"] = node
    for name, node in list(state.get("nodes", {}).items()):
        node["idle_since"] = None if name in busy else node["idle_since"] or now
        if node["idle_since"] and now - node["idle_since"] >= IDLE_S:
            del state["nodes"][name]
