"""The one protocol behind which every kind of cluster sits, and what a cluster reports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Protocol, runtime_checkable

from scheduling.clusters.autoscaler import Autoscaler
from scheduling.clusters.partitioner import Partitioner
from scheduling.manifests.desired import AuxiliaryObjects, Notice, RunRef, Source, Tenancy, Workload
from scheduling.pods import Manifest
from tenants.hardware.locality import LocalityGuarantee

LOGGED_WORKERS, LOGGED_LINES, FOLLOWED_LINES = 4, 200, 2000  # in one reading


class ClusterUnavailable(Exception):
    """The call may succeed later. It never means that the cluster is empty."""


class LaunchRejected(Exception):
    """The cluster will never accept this workload as it is; the text is the cluster's own message."""


@dataclass(frozen=True)
class ObservedNode:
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
    # Beside its whole `gpus`, by device.
    slices: Mapping[str, int] = field(default_factory=dict)
    external_slices: Mapping[str, int] = field(default_factory=dict)
    split_cards: int = 0  # that those are cut from
    card_memory_bytes: int = 0  # 0: unknown
    promises: Mapping[str, LocalityGuarantee] = field(default_factory=dict)  # of its inside, by the kind of locality
    labels: Mapping[str, str] = field(default_factory=dict)
    taint_specs: list[Mapping[str, str]] = field(default_factory=list)  # key, value and effect of each of `taints`
    # Amounts by resource name, of all that it offers besides GPUs, CPU, memory and pods.
    resources: Mapping[str, int] = field(default_factory=dict)
    external_resources: Mapping[str, int] = field(default_factory=dict)
    daemon_resources: Mapping[str, int] = field(default_factory=dict)  # the `cpu` and `memory` of DaemonSets' pods


class Phase(StrEnum):
    PENDING = "pending"  # some worker is not running yet
    RUNNING = "running"
    SUCCEEDED = "succeeded"  # every worker that the job waits for exited 0 by itself
    EVICTED = "evicted"  # a worker's pod was evicted, deleted or never made, or its Job was edited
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
    bound: tuple[str, ...] = ()  # by rank, each worker's node or "", if kube-scheduler had a choice
    cannot_pull: bool = False  # a worker is waiting for an image that its node has failed to pull
    unschedulable: bool = False  # the cluster's scheduler has turned a worker down
    may_bind: bool = False  # a pod of it is past every gate, and could take GPUs at any moment
    replaces_pods: bool = False  # an operator makes its pods, so it may be pending again without having lost its gang
    can_relaunch: bool = False  # it is EVICTED only for having no pod at all, as after a launch that was cut short


@dataclass(frozen=True)
class KubectlJob:
    """A job that was made with kubectl, and that waits in Kueue or runs under it."""

    source: Source
    roles: Sequence[Manifest] = ()  # one for each pod set, as `Job.set_roles` takes them
    priority_class: str = ""
    time_limit_s: int | None = None
    needs_gpus: bool = True  # one that does not is none of the engine's, and only has to be let through
    problem: str = ""  # why it can never be scheduled
    bypasses_engine: bool = False  # it holds quota, or could come to, without the engine's leave


@dataclass(frozen=True)
class UnmanagedPod:
    """A pod on GPUs in a team's namespace that nothing proves to be part of a run. `stop` takes its ref."""

    ref: RunRef
    name: str
    image: str
    node: str
    gpus: int
    cpu_millis: int
    memory_bytes: int
    device: str = ""
    since: datetime | None = None  # it was bound
    labelled_run: str = ""  # the key in its labels
    leaving: bool = False  # it is being stopped, and will be gone soon

    def as_run(self) -> ObservedRun:
        return ObservedRun(self.ref, Phase.RUNNING, frozenset([self.node]))


@dataclass(frozen=True)
class WorkerLog:
    pod: str
    rank: int | None
    text: str
    failed: bool = False
    failed_at: datetime | None = None
    exit_code: int | None = None  # None: its node ended it, or never started it
    exit_reason: str = ""
    node: str = ""
    stamps: Mapping[str, int] = field(default_factory=dict)  # where in `text` each first occurs; they sort by time

    def with_lines(self, stamped: Iterable[tuple[str, str]]) -> "WorkerLog":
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
    nodes: tuple[ObservedNode, ...]  # with GPUs or without
    runs: Mapping[str, ObservedRun] = field(default_factory=dict)  # by key: each run of which anything remains
    kubectl_jobs: tuple[KubectlJob, ...] = ()  # unfinished ones, running or not
    unmanaged_pods: tuple[UnmanagedPod, ...] = ()
    # By namespace, the gpus, cpu, memory and pods that its ResourceQuotas leave for jobs, where they cap them.
    namespace_room: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    may_lag: bool = False  # so nothing is ended on its word alone
    # By run, when its first pod was bound and its last let go. They outlast the pods.
    bound_at: Mapping[str, datetime] = field(default_factory=dict)
    released_at: Mapping[str, datetime] = field(default_factory=dict)
    tracks_pod_times: bool = False  # so a portal job's run that `bound_at` lacks has not been seen on GPUs


class Intake(Protocol):
    """Where jobs that were made with kubectl wait."""

    def is_waiting(self, source: Source) -> bool:
        """Whether it is still a submission, as of now."""

    def hold(self, source: Source) -> None:
        """Make a loose one give up its quota, and wait."""

    def admit_without_gpus(self, source: Source) -> None:
        """Start one without GPUs, whichever queue its author named."""

    def reject(self, source: Source, message: str) -> None:
        """Tell its author that it will never start. It is a submission no more."""


@runtime_checkable
class WatchingBackend(Protocol):
    """A backend whose times come from a watch, which a new process or a lost connection leaves a gap in."""

    def catch_up(self, marks: Mapping[str, str]) -> Mapping[str, str]:
        """Completes the times of the latest observation. `marks` are what the last call, in any process, returned."""


class Backend(Protocol):
    """Every call is safe to repeat, and may raise ClusterUnavailable."""

    intake: Intake | None

    @property
    def autoscaler(self) -> Autoscaler | None: ...

    @property
    def partitioner(self) -> Partitioner | None: ...

    def observe(self) -> Observation: ...

    def recheck(self, ref: RunRef) -> ObservedRun | None:
        """One run or stray as it is now, for an observation that may lag."""

    def apply_tenancy(self, tenancy: Tenancy) -> Mapping[str, str]:
        """Write namespaces, queues and priorities. Returns the cluster's complaint for each tenant that failed."""

    def preview(self, tenancy: Tenancy) -> Sequence[TenancyChange]:
        """What `apply_tenancy` would write. It writes nothing."""

    def apply_auxiliary_objects(self, objects: AuxiliaryObjects) -> None: ...

    def check(self, workload: Workload) -> str:
        """Returns the cluster's refusal of the workload's pods, or "". It creates nothing, and ignores the nodes."""

    def launch(self, workload: Workload) -> None:
        """Take the workload one step nearer to running on its nodes; called for as long as it is absent or pending."""

    def give_notice(self, ref: RunRef, notice: Notice) -> None: ...

    def logs(self, ref: RunRef, workers: Collection[str] = ()) -> Sequence[WorkerLog]:
        """The last lines of a few workers, those that failed first; or more lines, of those named by rank or pod.

        One that cannot be read is left out, unless it failed.
        """

    def map_pods_to_runs(self) -> Mapping[tuple[str, str], str]:
        """By namespace and name, the key of the run that each live pod is labelled with."""

    def stop(self, ref: RunRef, grace_s: int) -> None:
        """Signal the run's pods, kill them `grace_s` later, and remove all that belongs to it."""

    def hand_back(self) -> None:
        """Remove what makes jobs wait for the engine, and stop none."""
