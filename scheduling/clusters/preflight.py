"""The protocol for the preflight, which checks what a job depends on in its cluster before the job holds GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from scheduling.pods import Manifest
from scheduling.pods.references import Reference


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
