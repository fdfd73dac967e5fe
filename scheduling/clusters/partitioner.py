"""The protocol for changing a node's MIG and time-slicing layout, through NVIDIA's MIG manager and device plugin."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from tenants.hardware.mig_layouts import Layout


class PartitioningError(Exception):
    """The cluster is not set up for layouts, or Fairway lacks the rights. The message tells an admin what to fix."""


@dataclass(frozen=True)
class PartitionRequest:
    """One try at giving one node a layout."""

    node: str
    # The name of the layout's config. A retry has a new one, because the MIG manager ignores a label that keeps its
    # value.
    config: str
    layout: Layout


class PartitionStatus(StrEnum):
    """What a node reports of a partition request. It reports `success` before its device plugin is back."""

    UNKNOWN = ""
    PENDING = "pending"
    REBOOTING = "rebooting"
    SUCCESS = "success"
    FAILED = "failed"
    OVERRIDDEN = "overruled"  # the node is labelled with another config


class Partitioner(Protocol):
    """Reconfigures the GPUs of nodes.

    Every call is idempotent, and may raise PartitioningError or ClusterUnavailable.
    """

    @property
    def propagation_s(self) -> float:
        """The seconds that a published config may take to reach the nodes."""

    def publish(self, request: PartitionRequest, keep: Collection[str]) -> bool:
        """Adds the request's config to the cluster, and returns whether that took a write.

        It also removes Fairway's configs that no node uses, except those in `keep`.
        """

    def cordon(self, node: str) -> None: ...

    def uncordon(self, node: str) -> None:
        """Lifts a node's cordon, if Fairway set it."""

    def list_gpu_pods(self, node: str) -> list[str]:
        """Returns the names of the pods that hold any of a node's GPUs. They are read live."""

    def apply(self, request: PartitionRequest) -> None:
        """Labels the node with the request's config, which starts the reconfiguration."""

    def get_status(self, request: PartitionRequest) -> PartitionStatus: ...
