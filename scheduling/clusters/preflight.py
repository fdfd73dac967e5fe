"""What a cluster is asked before a job may hold GPUs there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from scheduling.pods import Manifest
from scheduling.pods.references import Reference


@dataclass(frozen=True)
class Lookup:
    """What was found of one object that a pod refers to."""

    problem: str = ""  # a sentence, if the pod cannot have it now
    node_terms: list[list[Manifest]] = field(default_factory=list)  # a node must match one term of each list
    is_on_one_node: bool = False  # it is a disk that two nodes cannot have at once


class PreflightClient(Protocol):
    """The objects in teams' namespaces that jobs depend on. Every call may raise ClusterUnavailable."""

    def look_up(self, namespace: str, reference: Reference, restarting: int | None = None) -> Lookup:
        """Finds an object that a pod refers to. The pods of the job `restarting` will have left its volumes by then."""

    def provide(self, namespace: str, companion: Manifest, *, dry_run: bool = False) -> str:
        """Creates or updates an object that came with a job's manifest. Returns why it cannot, or ""."""

    def catalog(self) -> tuple[Sequence[str], Sequence[Manifest]]:
        """Returns the kinds of job that the cluster serves, and its training runtimes."""

    def pod_maximums(self) -> Mapping[str, Mapping[str, int]]:
        """Returns, by namespace, the most CPU and memory that its LimitRanges let a container or a pod have."""
