"""The one protocol behind which every kind of cluster sits, and what a cluster reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from scheduling.manifests.desired import Notice, RunRef, Tenancy, Workload


class ClusterUnavailable(Exception):
    """The call may succeed later. It never means that the cluster is empty."""


class LaunchRejected(Exception):
    """The cluster will never accept this workload as it is; the text is the cluster's own message."""


@dataclass(frozen=True)
class ObservedNode:
    name: str
    model: str
    gpus: int
    cpu_millis: int
    memory_bytes: int
    pods: int
    domains: tuple[str, ...]  # one per topology level, widest first; "" where the node lacks the label
    ready: bool = True
    cordoned: bool = False
    taints: tuple[str, ...] = ()  # keys of the taints that keep pods off
    # Held by pods that are not Fairway's.
    external_gpus: int = 0
    external_cpu_millis: int = 0
    external_memory_bytes: int = 0
    external_pods: int = 0


class Phase(StrEnum):
    PENDING = "pending"  # some worker is not running yet
    RUNNING = "running"
    SUCCEEDED = "succeeded"  # every worker exited 0 by itself
    EVICTED = "evicted"  # a worker that the cluster cut short exited 0, so it will not be replaced
    FAILED = "failed"
    REJECTED = "rejected"  # it was created, but the cluster refuses its pods
    DELETED = "deleted"  # it is being removed, and only pods or other leftovers remain


@dataclass(frozen=True)
class SavedCheckpoint:
    """A save by a simulated program. Real programs report theirs through the API."""

    path: str
    step: int
    began_at: datetime
    completed_at: datetime


@dataclass(frozen=True)
class ObservedRun:
    ref: RunRef
    phase: Phase
    occupied: frozenset[str]  # nodes on which a pod of it still holds GPUs, terminating or not
    noticed: bool = False  # every live pod has been given the notice
    message: str = ""  # why it failed, was rejected or is pending
    finished_at: datetime | None = None  # when it succeeded or failed
    checkpoint: SavedCheckpoint | None = None  # the latest


@dataclass(frozen=True)
class Observation:
    nodes: tuple[ObservedNode, ...]  # GPU nodes only
    runs: Mapping[str, ObservedRun] = field(default_factory=dict)  # by key: each run of which anything remains


class Backend(Protocol):
    """Every call is safe to repeat, and may raise ClusterUnavailable."""

    def observe(self) -> Observation: ...

    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        """Write namespaces, queues and priorities. Returns the cluster's complaint for each tenant that failed."""

    def launch(self, workload: Workload) -> None:
        """Take the workload one step nearer to running on its nodes; called for as long as it is absent or pending."""

    def give_notice(self, ref: RunRef, notice: Notice) -> None: ...

    def stop(self, ref: RunRef, grace_s: int) -> None:
        """Signal the run's pods, kill them `grace_s` later, and remove all that belongs to it."""
