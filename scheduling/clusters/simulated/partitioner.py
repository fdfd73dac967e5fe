"""A simulated cluster's MIG manager and device plugin. A node offers nothing while they work."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.partitioner import Answer, Order
from tenants.hardware.mig_layouts import Layout

CUT_S, ADVERTISED_S = 150, 180  # from the label

State = dict[str, Any]  # `orders` by node, and the nodes whose next order is `to_hang`


class LayoutStore(Protocol):
    def read(self) -> State: ...

    def edit(self) -> AbstractContextManager[State]: ...


class SimulatedRecutter:
    """It has no files and no pods but Fairway's, so the calls that deal with those have nothing to do."""

    propagation_s = 0

    def __init__(self, store: LayoutStore, clock: Callable[[], datetime]) -> None:
        self.store, self.clock = store, clock

    def hang(self, node: str) -> None:
        """Its next order stays pending for ever."""
        with self.store.edit() as state:
            state.setdefault("to_hang", {})[node] = True

    def publish(self, order: Order, keep: Collection[str]) -> bool:
        return False

    def cordon(self, node: str) -> None:
        pass

    def uncordon(self, node: str) -> None:
        pass

    def holders(self, node: str) -> list[str]:
        return []

    def label(self, order: Order) -> None:
        with self.store.edit() as state:
            orders = state.setdefault("orders", {})
            if orders.get(order.node, {}).get("config") != order.config:
                began_at = None if state.get("to_hang", {}).pop(order.node, False) else self.clock().timestamp()
                orders[order.node] = {"config": order.config, "layout": order.layout.to_json(), "began_at": began_at}

    def answer(self, order: Order) -> Answer:
        taken = self.store.read().get("orders", {}).get(order.node)
        if taken is None or taken["config"] != order.config:
            return Answer.OVERRULED
        return Answer.SUCCESS if self._has_run(taken, CUT_S) else Answer.PENDING

    def as_cut(self, nodes: Iterable[ObservedNode]) -> Iterator[ObservedNode]:
        """An order for another number of cards is from before the declared fleet changed."""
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
