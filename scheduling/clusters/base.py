"""The `Backend` protocol that every kind of cluster implements, and the observed state that a backend returns.

A *run* is one attempt of a job as it exists in a cluster: its pods, and the objects that go with them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Protocol, runtime_checkable

from scheduling.clusters.capabilities import Autoscaler, Partitioner
from scheduling.manifests.desired import AuxiliaryObjects, Notice, RunRef, Source, Tenancy, Workload
from scheduling.pods import Manifest
from tenants.hardware.locality import LocalityGuarantee

LOGGED_WORKERS, LOGGED_LINES, FOLLOWED_LINES = 4, 200, 2000  # limits of one call to `logs`


class ClusterUnavailable(Exception):
    """The cluster could not be read or written, and the call may succeed later.

    It never means that the cluster is empty.
    """


class LaunchRejected(Exception):
    """The cluster will never accept this workload as it is. The message is the cluster's own."""


@dataclass(frozen=True)
class ObservedNode:
    """A node's capacity and health, and what pods that are not Fairway's hold of it."""

    name: str
    model: str  # "" on a node without GPUs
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
    # MIG slices and time slices, by device. `gpus` counts only whole GPUs.
    slices: Mapping[str, int] = field(default_factory=dict)
    external_slices: Mapping[str, int] = field(default_factory=dict)
    split_cards: int = 0  # the physical GPUs that are partitioned into those slices
    card_memory_bytes: int = 0  # 0: unknown
    promises: Mapping[str, LocalityGuarantee] = field(default_factory=dict)  # the locality that it guarantees, by kind
    labels: Mapping[str, str] = field(default_factory=dict)
    taint_specs: list[Mapping[str, str]] = field(default_factory=list)  # key, value and effect of each of `taints`
    # Amounts by resource name, of all that it offers besides GPUs, CPU, memory and pods.
    resources: Mapping[str, int] = field(default_factory=dict)
    external_resources: Mapping[str, int] = field(default_factory=dict)
    daemon_resources: Mapping[str, int] = field(default_factory=dict)  # the `cpu` and `memory` of DaemonSets' pods


class Phase(StrEnum):
    """The state of a run as a whole."""

    PENDING = "pending"  # some worker is not running yet
    RUNNING = "running"
    SUCCEEDED = "succeeded"  # every worker that the job waits for exited 0 by itself
    EVICTED = "evicted"  # a worker's pod was evicted, deleted or never made, or its Job was edited
    FAILED = "failed"
    REJECTED = "rejected"  # it was created, but the cluster refuses its pods
    DELETED = "deleted"  # it is being removed, and only pods or other leftovers remain


@dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint that a simulated program has saved. Real programs report theirs through the API."""

    path: str
    step: int
    began_at: datetime
    completed_at: datetime


@dataclass(frozen=True)
class ObservedRun:
    """The state of one run in the cluster."""

    ref: RunRef
    phase: Phase
    occupied: frozenset[str]  # nodes on which a pod of it still holds GPUs, terminating or not
    noticed: bool = False  # every live pod has been given the notice
    message: str = ""  # why it failed, was rejected or is pending
    finished_at: datetime | None = None  # when it succeeded or failed
    checkpoint: SavedCheckpoint | None = None  # the latest
    bound: tuple[str, ...] = ()  # by rank, each worker's node or "", if kube-scheduler had a choice
    cannot_pull: bool = False  # a worker is waiting for an image that its node has failed to pull
    unschedulable: bool = False  # the cluster's scheduler has found a worker unschedulable
    may_bind: bool = False  # a pod of it is past every gate, and could take GPUs at any moment
    replaces_pods: bool = False  # an operator makes its pods, so it may be pending again without having lost its gang
    can_relaunch: bool = False  # it is EVICTED only for having no pod at all, as after a launch that was cut short


@dataclass(frozen=True)
class KubectlJob:
    """An unfinished job that was created with kubectl, and that Kueue holds or has admitted."""

    source: Source
    roles: Sequence[Manifest] = ()  # one for each pod set, as `Job.set_roles` takes them
    priority_class: str = ""
    time_limit_s: int | None = None
    needs_gpus: bool = True  # a job without GPUs is not the engine's, and only has to be admitted
    problem: str = ""  # why it can never be scheduled
    bypasses_engine: bool = False  # it holds GPU quota, or could reserve some, though the engine has not chosen it


@dataclass(frozen=True)
class UnmanagedPod:
    """A pod that holds GPUs in a team's namespace and belongs to no run. `Backend.stop` takes its ref."""

    ref: RunRef
    name: str
    image: str
    node: str
    gpus: int
    cpu_millis: int
    memory_bytes: int
    device: str = ""
    since: datetime | None = None  # when it was bound
    labelled_run: str = ""  # the run that its labels name, which proves nothing
    leaving: bool = False  # it is terminating, and will be gone soon

    def as_run(self) -> ObservedRun:
        return ObservedRun(self.ref, Phase.RUNNING, frozenset([self.node]))


@dataclass(frozen=True)
class WorkerLog:
    """The last lines of one worker's log, and how the worker failed if it did."""

    pod: str
    rank: int | None
    text: str
    failed: bool = False
    failed_at: datetime | None = None
    exit_code: int | None = None  # None: its node ended it, or never started it
    exit_reason: str = ""
    node: str = ""
    # each timestamp's first offset in `text`; they sort by time
    stamps: Mapping[str, int] = field(default_factory=dict)

    def with_lines(self, stamped: Iterable[tuple[str, str]]) -> "WorkerLog":
        """Returns a copy whose text is these lines, each of which comes with its timestamp."""
        stamps: dict[str, int] = {}
        lines, length = [], 0
        for stamp, line in stamped:
            stamps.setdefault(stamp, length)
            lines.append(line)
            length += len(line)
        return replace(self, text="".join(lines), stamps=stamps)


@dataclass(frozen=True)
class TenancyChange:
    """One write that applying a tenancy would make."""

    action: str  # create, update, replace, delete, or blocked
    kind: str
    namespace: str
    name: str
    tenant: str
    diff: str
    problem: str = ""  # what blocks it


@dataclass(frozen=True)
class Observation:
    """Everything that one control cycle learns from its cluster."""

    nodes: tuple[ObservedNode, ...]  # with GPUs or without
    runs: Mapping[str, ObservedRun] = field(default_factory=dict)  # by key: each run of which anything remains
    kubectl_jobs: tuple[KubectlJob, ...] = ()  # unfinished ones, running or not
    unmanaged_pods: tuple[UnmanagedPod, ...] = ()
    # By namespace, the gpus, cpu, memory and pods that its ResourceQuotas leave for jobs, where they cap them.
    namespace_room: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    may_lag: bool = False  # it comes from a cache, so the cycle rechecks a run before it ends the attempt
    # By run, when its first pod was bound and when its last pod released its GPUs. They outlast the pods.
    bound_at: Mapping[str, datetime] = field(default_factory=dict)
    released_at: Mapping[str, datetime] = field(default_factory=dict)
    tracks_pod_times: bool = False  # if so, a portal job's run that `bound_at` lacks has never been seen on a node


class Intake(Protocol):
    """The queue in which jobs that were created with kubectl wait for the engine."""

    def is_waiting(self, source: Source) -> bool:
        """Returns whether the job is still an unfinished GPU job that has not been rejected. It is read live."""

    def hold(self, source: Source) -> None:
        """Deactivates a job that bypasses the engine, so that it gives up its quota and waits."""

    def admit_without_gpus(self, source: Source) -> None:
        """Starts a job that needs no GPUs, whichever queue its author named."""

    def reject(self, source: Source, message: str) -> None:
        """Deactivates a job for good, and tells its author why. Observations no longer list it."""


@runtime_checkable
class WatchingBackend(Protocol):
    """A backend that learns pods' start and end times from watches, which miss events across a restart or an outage."""

    def catch_up(self, marks: Mapping[str, str]) -> Mapping[str, str]:
        """Replays missed events into the latest observation's times, and returns the resource versions to store.

        `marks` are the versions that the previous call returned, in any process.
        """


class Backend(Protocol):
    """Reads and changes one cluster. Every call is idempotent, and may raise ClusterUnavailable."""

    intake: Intake | None

    @property
    def autoscaler(self) -> Autoscaler | None: ...

    @property
    def partitioner(self) -> Partitioner | None: ...

    def observe(self) -> Observation: ...

    def recheck(self, ref: RunRef) -> ObservedRun | None:
        """Returns the live state of one run or unmanaged pod, to confirm an observation that may lag."""

    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        """Writes namespaces, queues and priority classes. Returns the cluster's error for each tenant that failed."""

    def preview(self, tenancy: Tenancy) -> Sequence[TenancyChange]:
        """Returns the changes that `apply_tenancy` would make, without making them."""

    def apply_auxiliary_objects(self, objects: AuxiliaryObjects) -> None:
        """Makes the teams' PodDisruptionBudgets and the jobs' Services match the desired ones."""

    def check(self, workload: Workload) -> str:
        """Returns the cluster's refusal of the workload's pods, or "". It creates nothing, and ignores the nodes."""

    def launch(self, workload: Workload) -> None:
        """Takes the next step towards running the workload on its nodes. Call it while the run is absent or pending."""

    def give_notice(self, ref: RunRef, notice: Notice) -> None:
        """Tells a run's workers that they will be stopped, so that they can save a checkpoint."""

    def logs(self, ref: RunRef, workers: Collection[str] = ()) -> Sequence[WorkerLog]:
        """Returns the log tails of a few workers, failed ones first, or longer tails of those named by rank or pod.

        A worker whose log cannot be read is left out, unless it failed.
        """

    def map_pods_to_runs(self) -> Mapping[tuple[str, str], str]:
        """Returns the key of the run that each live pod is labelled with, by the pod's namespace and name."""

    def stop(self, ref: RunRef, grace_s: int) -> None:
        """Signals the run's pods, kills them `grace_s` later, and deletes all the run's objects."""

    def hand_back(self) -> None:
        """Removes the objects that make jobs wait for the engine, and leaves running jobs alone."""
