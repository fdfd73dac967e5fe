"""The desired state of a cluster, which the control cycle hands to any backend."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from scheduling.manifests.autoscaling import Booking
from scheduling.pods import Manifest
from tenants.formats.units import GIB
from tenants.hardware.accelerators import DEFAULT_MODEL_LABEL, GPU_RESOURCE


@dataclass(frozen=True)
class PoolShare:
    """A tenant's quota in one pool, grants included, in whole GPUs."""

    guaranteed: int
    limit: int | None  # None: no cap of its own
    lend_limit: int | None = None  # None: all of the guarantee is lent while idle


@dataclass(frozen=True)
class TeamRules:
    """The rules of a team's namespace. CPU is in thousandths of a core, and memory in bytes."""

    group: str = ""  # who may use kubectl there; "": nobody
    tiers: tuple[str, ...] = ()  # empty: all
    mig_profiles: tuple[str, ...] = ()  # empty: all
    cpu_limit: int | None = None
    memory_limit: int | None = None
    default_cpu: int = 1000
    default_memory: int = 2 * GIB
    min_cpu: int | None = None
    min_memory: int | None = None
    pod_security: str = "baseline"


@dataclass(frozen=True)
class DesiredTenant:
    """A team or a department, with its quotas in one cluster's pools."""

    name: str
    parent: str | None
    namespace: str | None  # None for a department
    shares: Mapping[str, PoolShare]  # by pool name
    rules: TeamRules = TeamRules()


@dataclass(frozen=True)
class DesiredPool:
    """A pool: which nodes it has, and what it adds to its workers."""

    name: str
    model: str  # the value of the cluster's GPU model label
    gpus: int  # the pool's size; what no guarantee covers is there to borrow
    devices: tuple[str, ...] = ()  # the slices that its nodes offer
    card_memory_bytes: int = 0  # only where quotas count it
    selector: Mapping[str, str] = field(default_factory=dict)  # the other labels that its nodes have
    resource: str = GPU_RESOURCE  # the name under which its GPUs are requested
    pod: Manifest = field(default_factory=dict)  # what it lays over each worker that has GPUs
    per_gpu: Mapping[str, str] = field(default_factory=dict)  # what each such worker also gets, for each of its GPUs

    def node_labels(self, model_label: str) -> dict[str, str]:
        """Returns the labels that select its nodes. Pass no `model_label` under DRA, where no node need have it."""
        is_labelled = model_label and self.resource == GPU_RESOURCE  # another vendor's nodes need not have it either
        return {**({model_label: self.model} if is_labelled else {}), **self.selector}


@dataclass(frozen=True)
class DesiredTier:
    """A priority tier, which becomes a PriorityClass."""

    name: str
    priority: int


@dataclass(frozen=True)
class Tenancy:
    """One cluster's pools and tiers, and the tenants with a quota there together with all their ancestors."""

    pools: tuple[DesiredPool, ...]
    tiers: tuple[DesiredTier, ...]
    tenants: tuple[DesiredTenant, ...]
    domains: tuple[tuple[str, ...], ...] = ()  # each place in the topology at which there is a node, widest first
    resources: tuple[str, ...] = ()  # what nodes offer or pools give besides GPUs, such as adapters and huge pages

    @property
    def gpu_resources(self) -> list[str]:
        """The names under which the pools' GPUs are requested."""
        return sorted({pool.resource for pool in self.pools}) or [GPU_RESOURCE]


@dataclass(frozen=True)
class ClusterOptions:
    """The settings of a cluster on which its manifests depend, besides the tenancy."""

    owner: str
    queueing: str = "native"
    model_label: str = DEFAULT_MODEL_LABEL
    topology_labels: tuple[str, ...] = ()
    dra: str = ""  # what quotas count under DRA, devices or memory; "": the device plugin gives out the GPUs


@dataclass(frozen=True)
class RunRef:
    """Names one attempt of one job in a cluster."""

    key: str  # a label value, unique to the attempt
    namespace: str


@dataclass(frozen=True)
class Source:
    """Identifies a job that was created with kubectl, and the Workload in which Kueue holds it."""

    namespace: str
    kind: str
    name: str
    workload: str
    uid: str  # the Workload's
    queue: str = ""  # the LocalQueue that it was found in


@dataclass(frozen=True)
class CheckpointPolicy:
    """Where and when a job saves its checkpoints."""

    path: str
    every_s: int | None
    on_notice: bool


@dataclass(frozen=True)
class Resume:
    """The last complete checkpoint of an earlier attempt."""

    path: str
    step: int | None


@dataclass(frozen=True)
class PlacedRole:
    """One role of an attempt, with the node of each of its workers."""

    name: str
    nodes: tuple[str, ...]
    gpus: int  # of each worker
    template: Manifest  # with every layer but Fairway's own: the job's, its GPUs, the pool's, and CPU and memory
    resource: str = GPU_RESOURCE  # the name under which the template requests those GPUs
    is_awaited: bool = True  # the job has not succeeded until its workers have


@dataclass(frozen=True)
class Worker:
    """One pod of an attempt."""

    role: PlacedRole
    index: int  # within its role
    rank: int  # within the job
    node: str
    name: str  # as people see it: its rank or, in a job of several roles, its role and index


@dataclass(frozen=True)
class Workload:
    """One attempt, ready to launch: its roles, and the node of each worker.

    It is not Kueue's object of the same name.
    """

    ref: RunRef
    job_id: int
    job_name: str  # free text
    attempt: int  # counts from 1
    tier: str
    pool: str
    nodes: tuple[str, ...]  # by rank
    roles: tuple[PlacedRole, ...]  # in order of rank
    grace_s: int
    checkpoint: CheckpointPolicy | None = None
    resume: Resume | None = None
    portal_url: str = ""
    token: str = field(default="", repr=False)  # good for this attempt alone
    tenant: str = ""
    device: str = ""  # what the roles' `gpus` count
    gpu_memory_bytes: int | None = None  # the least that each must have
    within: tuple[str, ...] = ()  # the kinds of zone to which its claim keeps each worker
    source: Source | None = None  # set for a job that was created with kubectl, which only has to be admitted
    booking: Booking | None = None  # the scale-up request whose nodes it uses
    relaunch: bool = False  # its first launch left no pod, and none is known to have run
    manifest: Manifest | None = None  # the Kubernetes object that the job was submitted as
    missing_workers: int = 0  # how many fewer it has than its elastic job at full size

    @property
    def gpus(self) -> int:
        """Returns the GPUs of the attempt's largest worker."""
        return max(role.gpus for role in self.roles)

    def workers(self) -> Iterator[Worker]:
        """Yields every worker, in order of rank."""
        places = ((role, index, node) for role in self.roles for index, node in enumerate(role.nodes))
        for rank, (role, index, node) in enumerate(places):
            yield Worker(role, index, rank, node, f"{role.name}-{index}" if len(self.roles) > 1 else str(rank))


@dataclass(frozen=True)
class Notice:
    """Tells a running attempt that it will be stopped."""

    reason: str
    deadline: datetime


@dataclass(frozen=True)
class TeamWorkers:
    """The workers that one team has in a cluster, of which a drain must leave a share running."""

    namespace: str
    gangs: Mapping[str, int]  # workers, by the key of the run
    evicted: int  # workers that a drain has stopped, and that are not back yet
    protected_percent: int


@dataclass(frozen=True)
class JobEndpoint:
    """An unfinished job with ports, which gets a Service."""

    namespace: str
    job_id: int
    ports: tuple[int, ...]
    rank: int = 0  # of the worker that serves them


@dataclass(frozen=True)
class AuxiliaryObjects:
    """The desired PodDisruptionBudgets and Services, which belong to no attempt and follow the jobs as a whole."""

    teams: tuple[TeamWorkers, ...] = ()
    endpoints: tuple[JobEndpoint, ...] = ()
