"""A simulated cluster's MIG manager and device plugin. A node offers no GPUs while they work."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.capabilities import PartitionRequest, PartitionStatus
from scheduling.clusters.simulated.state import StateStore
from tenants.hardware.mig_layouts import Layout

RECONFIGURED_S, ADVERTISED_S = 150, 180  # seconds after the node is labelled


class SimulatedPartitioner:
    """The `Partitioner` protocol on a stored state.

    The state has each node's latest request in `orders`, and in `to_hang` the nodes whose next request stays pending. A
    simulated cluster has no config files and no pods but Fairway's, so the calls for those do nothing.
    """

    propagation_s = 0

    def __init__(self, store: StateStore, clock: Callable[[], datetime]) -> None:
        self.store, self.clock = store, clock

    def hang(self, node: str) -> None:
        """Makes a node's next request stay pending for ever."""
        with self.store.edit() as state:
            state.setdefault("to_hang", {})[node] = True

    def publish(self, request: PartitionRequest, keep: Collection[str]) -> bool:
        return False

    def cordon(self, node: str) -> None:
        pass

    def uncordon(self, node: str) -> None:
        pass

    def list_gpu_pods(self, node: str) -> list[str]:
        return []

    def apply(self, request: PartitionRequest) -> None:
        with self.store.edit() as state:
            orders = state.setdefault("orders", {})
            if orders.get(request.node, {}).get("config") != request.config:
                began_at = None if state.get("to_hang", {}).pop(request.node, False) else self.clock().timestamp()
                orders[request.node] = {
                    "config": request.config,
                    "layout": request.layout.to_json(),
                    "began_at": began_at,
                }

    def get_status(self, request: PartitionRequest) -> PartitionStatus:
        taken = self.store.read().get("orders", {}).get(request.node)
        if taken is None or taken["config"] != request.config:
            return PartitionStatus.OVERRIDDEN
        return PartitionStatus.SUCCESS if self._has_run(taken, RECONFIGURED_S) else PartitionStatus.PENDING

    def apply_layouts(self, nodes: Iterable[ObservedNode]) -> Iterator[ObservedNode]:
        """Yields the nodes as their latest requests have partitioned them.

        A request for another number of GPUs is from before the declared fleet changed, and is ignored.
        """
        orders = self.store.read().get("orders", {})
        for node in nodes:
            layout = Layout.from_json(orders[node.name]["layout"]) if node.name in orders else None
            if layout is None or layout.cards != node.gpus + node.split_cards:
                yield node
            elif self._has_run(orders[node.name], ADVERTISED_S):
                yield replace(node, gpus=layout.gpus, slices=layout.slices, split_cards=layout.cards - layout.gpus)
            else:
                yield replace(node, gpus=0, slices={}, split_cards=0)

    def _has_run(self, taken: dict[str, Any], seconds: int) -> bool:
        return taken["began_at"] is not None and self.clock().timestamp() >= taken["began_at"] + seconds
