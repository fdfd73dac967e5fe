"""The protocols of a backend's optional parts: its autoscaler, its MIG partitioner and its preflight checks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from scheduling.manifests.autoscaling import DesiredScaleUp
from scheduling.pods import Manifest
from scheduling.pods.references import Reference
from tenants.hardware.mig_layouts import Layout


class AutoscalerUnavailable(Exception):
    """The cluster lacks the autoscaling API, or Fairway lacks the rights. The message tells an admin what to fix."""


class ScaleUpRejected(Exception):
    """The cluster will never accept this scale-up request. The message is the cluster's own."""


class ScaleUpStatus(StrEnum):
    """How far the autoscaler has got with a request."""

    PENDING = "pending"
    PROVISIONED = "provisioned"
    FAILED = "failed"
    EXPIRED = "expired"  # the nodes are no longer booked for the job
    REVOKED = "revoked"
    ABSENT = "absent"  # its pod templates exist, but the request does not


@dataclass(frozen=True)
class ObservedScaleUp:
    """The state of one scale-up request in the cluster."""

    namespace: str
    progress: ScaleUpStatus
    message: str = ""


class Autoscaler(Protocol):
    """Creates and removes scale-up requests.

    Every call is idempotent, and may raise AutoscalerUnavailable or ClusterUnavailable.
    """

    def requests(self) -> Mapping[str, ObservedScaleUp]:
        """Returns Fairway's requests of which any object remains, by key. They are read live."""

    def request(self, desired: DesiredScaleUp) -> None: ...

    def remove(self, key: str, namespace: str) -> None:
        """Deletes a request. Its nodes stay until the autoscaler finds them idle."""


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


@dataclass(frozen=True)
class Lookup:
    """The result of looking up one object that a pod refers to."""

    problem: str = ""  # why the pod cannot use the object now
    node_terms: list[list[Manifest]] = field(default_factory=list)  # a node must match one term of each list
    is_on_one_node: bool = False  # it is a volume that only one node can attach at a time


class PreflightClient(Protocol):
    """Reads and writes the objects in teams' namespaces that jobs depend on.

    Every call may raise ClusterUnavailable.
    """

    def look_up(self, namespace: str, reference: Reference, restarting: int | None = None) -> Lookup:
        """Finds an object that a pod refers to. The pods of the job `restarting` will have left its volumes by then."""

    def provide(self, namespace: str, companion: Manifest, *, dry_run: bool = False) -> str:
        """Creates or updates an object that came with a job's manifest. Returns why it cannot, or ""."""

    def catalog(self) -> tuple[Sequence[str], Sequence[Manifest]]:
        """Returns the kinds of job that the cluster serves, and its training runtimes."""

    def pod_maximums(self) -> Mapping[str, Mapping[str, int]]:
        """Returns, by namespace, the most CPU and memory that its LimitRanges let a container or a pod have."""
