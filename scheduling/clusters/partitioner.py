"""The part of a cluster that cuts a node's cards anew: NVIDIA's MIG manager and device plugin."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from tenants.hardware.mig_layouts import Layout


class PartitioningError(Exception):
    """The cluster is not set up for it, or Fairway lacks the rights. The text tells an admin what to mend."""


@dataclass(frozen=True)
class PartitionRequest:
    node: str
    config: str  # names this layout in this try. It never names another, and a retry has a new one.
    layout: Layout


class PartitionStatus(StrEnum):
    """A node's own word on an request. `success` comes before its device plugin is back."""

    UNKNOWN = ""
    PENDING = "pending"
    REBOOTING = "rebooting"
    SUCCESS = "success"
    FAILED = "failed"
    OVERRIDDEN = "overruled"  # it carries another config


class Partitioner(Protocol):
    """Every call is safe to repeat, and may raise CannotRecut or ClusterUnavailable."""

    @property
    def propagation_s(self) -> float:
        """How long a config may take to reach the nodes."""

    def publish(self, request: PartitionRequest, keep: Collection[str]) -> bool:
        """Returns whether it had to write. Configs that no node carries are dropped, unless they are to be kept."""

    def cordon(self, node: str) -> None: ...

    def uncordon(self, node: str) -> None:
        """Lifts only Fairway's own cordon."""

    def list_gpu_pods(self, node: str) -> list[str]:
        """The pods that hold any of its GPUs, as of now."""

    def apply(self, request: PartitionRequest) -> None: ...

    def get_status(self, request: PartitionRequest) -> PartitionStatus: ...
