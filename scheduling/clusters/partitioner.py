"""The part of a cluster that cuts a node's cards anew: NVIDIA's MIG manager and device plugin."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from tenants.hardware.mig_layouts import Layout


class CannotRecut(Exception):
    """The cluster is not set up for it, or Fairway lacks the rights. The text tells an admin what to mend."""


@dataclass(frozen=True)
class Order:
    node: str
    config: str  # names this layout in this try. It never names another, and a retry has a new one.
    layout: Layout


class Answer(StrEnum):
    """A node's own word on an order. `success` comes before its device plugin is back."""

    SILENT = ""
    PENDING = "pending"
    REBOOTING = "rebooting"
    SUCCESS = "success"
    FAILED = "failed"
    OVERRULED = "overruled"  # it carries another config


class Recutter(Protocol):
    """Every call is safe to repeat, and may raise CannotRecut or ClusterUnavailable."""

    @property
    def propagation_s(self) -> float:
        """How long a config may take to reach the nodes."""

    def publish(self, order: Order, keep: Collection[str]) -> bool:
        """Returns whether it had to write. Configs that no node carries are dropped, unless they are to be kept."""

    def cordon(self, node: str) -> None: ...

    def uncordon(self, node: str) -> None:
        """Lifts only Fairway's own cordon."""

    def holders(self, node: str) -> list[str]:
        """The pods that hold any of its GPUs, as of now."""

    def label(self, order: Order) -> None: ...

    def answer(self, order: Order) -> Answer: ...
