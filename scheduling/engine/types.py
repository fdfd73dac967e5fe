"""The engine's input: nodes, pools, tenants, jobs, running attempts and holds.

Times are seconds on any one clock, CPU is in thousandths of a core, and memory is in bytes.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import lru_cache
from math import exp2
from operator import attrgetter
from typing import NamedTuple

from scheduling.engine.resources import NOTHING, Amounts, Resources, rounded_down
from scheduling.engine.stop_times import ASSUMED_TIMES, StopTimes
from scheduling.engine.tuning import (
    HALF_LIFE,
    IMMOVABLE,
    RACK_SLOWDOWN,
    RARE_CHECKPOINTS,
    STARVATION_THRESHOLD,
    WIDER_LEVEL_SLOWDOWN,
)

MAX_WORKERS = 4096  # of one job, submitted or in a trace
MAX_ROLES = 16
NO_POOL = ""  # the pool of a node without GPUs
DEFAULT_ROLE = "worker"  # the role of a job that names none
TEMPLATE_NODE_PREFIX = "+"  # begins the name of a node that an autoscaler could add, and never that of a real node
_ALL_RANKS = slice(None)
_NO_NEEDS = frozenset[str]()


def template_node_name(pool: str, number: int | None = None) -> str:
    """Returns the name of a node that an autoscaler could add to the pool.

    Without a number the name stands for all such nodes, as it does in `Role.nodes`.
    """
    return f"{TEMPLATE_NODE_PREFIX}{pool}" if number is None else f"{TEMPLATE_NODE_PREFIX}{pool}#{number}"


@dataclass(frozen=True, slots=True)
class Window:
    """A maintenance window, during which a node must be empty."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Zones:
    """A division of a node's GPUs into zones, such as by NUMA node or by PCIe switch."""

    name: str
    sizes: tuple[int, ...]
    free: tuple[int, ...]  # as last seen
    enforced_up_to: int = 0  # a worker of up to this many GPUs is held to one zone, whether or not it asks


class Closure(StrEnum):
    """The reason why a node takes no new jobs. It is used only to explain waits."""

    CORDON = "cordon"
    DRAIN = "drain"
    FAULT = "fault"
    DOWN = "down"
    QUARANTINE = "quarantine"
    LAYOUT = "layout"


@dataclass(frozen=True, slots=True)
class Node:
    """A Kubernetes node, as one pool or flavor sees it."""

    name: str
    pool: str  # NO_POOL: it has no GPUs, and workers without GPUs of every pool's jobs share it
    capacity: Resources
    domains: tuple[str, ...] = ()  # one for each topology level, widest first; "" where unknown
    external: Resources = NOTHING  # held by pods that are not ours
    schedulable: bool = True  # False: cordoned, down or quarantined
    taints: frozenset[str] = frozenset()
    maintenance: tuple[Window, ...] = ()
    split: int = 0  # GPUs beyond `capacity` that are partitioned into slices, which flavors offer
    features: frozenset[str] = frozenset()  # the kinds of locality that it can guarantee, zones included
    zones: tuple[Zones, ...] = ()
    closure: Closure | None = None  # why it is not schedulable


@dataclass(frozen=True, slots=True)
class Pool:
    """A set of nodes under one set of quotas, or a flavor of such a pool.

    A flavor names its pool in `flavor_of`, and counts one kind of GPU slice wherever a pool counts `gpus`.
    """

    name: str
    moves: bool = True  # running jobs may be checkpointed and restarted on other nodes
    fair_share_preemption: bool = False
    model: str = ""
    flavor_of: str = ""
    cost: float = 1  # what one of its devices counts as against quota, in GPUs
    noun: str = "GPU"  # what pending reasons call one of its devices
    one_tenant_per_node: bool = False  # applies only to a flavor's nodes
    gpu_resource: str = "gpus"  # the key of `Tenant.namespace_room` under which its whole GPUs count
    rack_slowdown: float = RACK_SLOWDOWN  # how much longer a gang takes on more racks than it needs, as a fraction
    # How long smaller jobs may overtake a waiting job. After that it keeps its turn, and may reserve nodes.
    starvation_threshold: float = STARVATION_THRESHOLD
    half_life: float = HALF_LIFE  # of past use, in fair share

    def slowdown(self, spread: int) -> float:
        """Returns how much longer a gang with this spread takes, as a fraction."""
        return self.rack_slowdown * (1 + (spread - 1) * WIDER_LEVEL_SLOWDOWN) if spread else 0

    def decay(self, age: float) -> float:
        """Returns the weight that fair share gives to use of this age."""
        return exp2(-age / self.half_life)

    def past_use_after(
        self, seconds: float, past_use: Mapping[str | None, float], held: Mapping[str | None, float]
    ) -> dict[str | None, float]:
        """Returns each person's past use after they have held these GPUs for so much longer."""
        decay = self.decay(seconds)
        return {each: decay * past_use.get(each, 0) + (1 - decay) * held.get(each, 0) for each in {*past_use, *held}}


@dataclass(frozen=True, slots=True)
class Tier:
    """A priority class.

    `grace` is the time to checkpoint, and `min_run` the time before a job is normally preempted.
    """

    name: str
    priority: int
    preemptible: bool = True
    can_borrow: bool = True
    grace: float = 300
    min_run: float = 600


DEFAULT_TIERS = (
    Tier("critical", 1000, preemptible=False, can_borrow=False),
    Tier("training", 500),
    Tier("experiment", 100),
)


class Overspent(StrEnum):
    """The kind of budget that a tenant has used up. A soft one stops it borrowing, and a hard one stops all starts."""

    SOFT = "soft"
    HARD = "hard"


@dataclass(frozen=True, slots=True)
class Quota:
    """A tenant's quota in one pool, in GPUs, including the grants that are in force."""

    guaranteed: int = 0
    limit: int | None = None
    weight: float = 1
    lend_limit: int | None = None
    past_use: float = 0  # mean GPUs held, recent use counting most
    overspent: Overspent | None = None
    idling: bool = False  # it leaves its GPUs idle, and so may not borrow
    past_use_by_person: Mapping[str | None, float] = field(default_factory=dict)  # a team's; None: jobs with no owner


@dataclass(frozen=True, slots=True)
class Tenant:
    """A team or a department, with its quota in each pool and its caps across all pools.

    A team cannot use a pool in which it has no quota. A department with no quota is guaranteed the sum of its
    children's guarantees.
    """

    name: str
    quotas: Mapping[str, Quota] = field(default_factory=dict)
    parent: str | None = None
    cpu_limit: int | None = None
    memory_limit: int | None = None
    person_limit: int | None = None  # GPUs that one person may hold
    namespace_room: Mapping[str, int] = field(default_factory=dict)  # what ResourceQuotas leave for its jobs
    lead_caps: Mapping[str | None, int] = field(default_factory=dict)  # by person; None: whoever is not named

    def cap_on(self, person: str | None) -> int | None:
        """Returns the most GPUs that this person may hold: a lead's cap or `person_limit`, whichever is lower."""
        if person is None:
            return None
        cap = self.lead_caps.get(person, self.lead_caps.get(None))
        return self.person_limit if cap is None else cap if self.person_limit is None else min(cap, self.person_limit)


@dataclass(frozen=True, slots=True)
class Role:
    """The workers of one job that request the same resources. Each also takes one of its node's pod slots."""

    name: str
    count: int
    resources: Resources  # for each worker
    nodes: frozenset[str] | None = None  # those that its selectors, affinity and volumes allow; None: all
    tolerations: frozenset[str] = frozenset()  # taint keys
    max_per_node: int | None = None  # from a required anti-affinity or a host port


def one_role(
    pools: Iterable[str],
    workers: int,
    gpus: int,
    cpu: int = 0,
    memory: int = 0,
    tolerations: frozenset[str] = frozenset(),
) -> Mapping[str, tuple[Role, ...]]:
    """Returns `Job.roles` for a gang of equal workers that request the same in each of these pools."""
    return _equal_workers(tuple(pools), workers, gpus, cpu, memory, tolerations)


@lru_cache(maxsize=8192)
def _equal_workers(
    pools: tuple[str, ...], workers: int, gpus: int, cpu: int, memory: int, tolerations: frozenset[str]
) -> Mapping[str, tuple[Role, ...]]:
    role = Role(DEFAULT_ROLE, workers, Resources(gpus=gpus, cpu=cpu, memory=memory), tolerations=tolerations)
    return dict.fromkeys(pools, (role,))


class WorkerShape(NamedTuple):
    """The requests and constraints that decide on which nodes one worker fits."""

    gpus: int
    cpu: int
    memory: int
    exclusive: bool
    tolerations: frozenset[str]
    needs: frozenset[str]
    extra: Amounts = ()
    nodes: frozenset[str] | None = None
    max_per_node: int | None = None
    required_level: int | None = None  # its node must have this topology level's label


_shared_shape = lru_cache(maxsize=8192)(WorkerShape)  # saves memory, and lets a look-up skip comparing fields


def _coarse_shape(shapes: list[WorkerShape]) -> WorkerShape:
    """Returns a shape that requests no more than any of these, rounded down so that many jobs share it."""
    gpus, cpu, memory, exclusive, tolerations, needs, *_ = shapes[0]
    for shape in shapes[1:]:
        cpu, memory, tolerations = min(cpu, shape.cpu), min(memory, shape.memory), tolerations | shape.tolerations
    return _shared_shape(gpus, rounded_down(cpu), rounded_down(memory), exclusive, tolerations, needs)


class PodSet:
    """One role of a job in one pool, with the job's own constraints folded in for quick reading.

    The planner names particular workers by a list of pod sets that has one entry for each worker.
    """

    __slots__ = (
        "count", "cpu", "exclusive", "extra", "gpus", "job_id", "max_per_node", "memory", "name", "ranks", "shape",
        "tenant",
    )  # fmt: skip

    def __init__(self, job: "Job", role: Role, ranks: slice) -> None:
        self.job_id, self.tenant, self.name, self.count = job.id, job.tenant, role.name, role.count
        self.ranks = ranks  # where its workers are in the `nodes` of a run, hold or decision
        self.shape = shape = job.worker_shape(role)
        self.gpus, self.cpu, self.memory, self.extra = shape.gpus, shape.cpu, shape.memory, shape.extra
        self.exclusive, self.max_per_node = shape.exclusive, shape.max_per_node


@dataclass(frozen=True, slots=True)
class Job:
    """A gang of one or more roles, which is started and stopped whole.

    The engine does not know how long it will run. An elastic job can run with fewer workers in its last role. Its roles
    then describe it at one size: the smallest while it waits, and otherwise that of its run or hold.
    """

    id: int
    tenant: str
    tier: Tier
    # By pool or flavor, in order of preference. The roles' names, counts and GPUs are the same in each.
    roles: Mapping[str, tuple[Role, ...]]
    owner: str | None = None
    level: int | None = None  # the nearest topology level that it cares about; None: all
    required: bool = False  # it must fit in one domain of that level
    exclusive: bool = False  # each of its GPU workers takes a whole node
    time_limit: float | None = None  # the longest that an attempt holds its GPUs
    checkpoint_every: float | None = None
    saves_on_notice: bool = False
    movable: bool = True
    save_time: float | None = None  # as measured
    restore_time: float | None = None
    interruptions: int = 0  # its earlier stops that were not its own fault
    run_time: float = 0  # of its earlier attempts
    submitted_at: float = 0  # its place in the queue, which it keeps when stopped
    queued_at: float = 0  # when its present wait began
    not_before: float | None = None  # the end of its back-off
    has_queue_timeout: bool = False  # it fails if it waits too long
    accepts_spread: bool = False  # it waits for no closer placement, on its owner's word or as its pool grew for it
    has_pods: bool = False  # its pods exist while it waits, and so already count against ResourceQuotas
    needs: frozenset[str] = frozenset()  # required node features; for a kind of zone, each worker must fit in one
    prefers: frozenset[str] = frozenset()  # preferred node features, used if free nodes have them
    precedence: int = 0  # set by a lead; the highest goes first among its team's jobs of one tier
    promoted: bool = False  # its lead raised its tier, so it may not move other teams' jobs
    min_workers: int | None = None  # of all roles, if it is elastic
    missing_workers: int = 0  # how many fewer than its full size it has
    any_pool: bool = False  # its owner gave no order of pools, so one whose guarantee covers it comes first
    # The remaining fields are derived once, because planning reads them millions of times.
    pools: tuple[str, ...] = field(init=False)
    workers: int = field(init=False)  # of all roles
    gpu_workers: int = field(init=False, repr=False, compare=False)  # those that have GPUs
    total_gpus: int = field(init=False)
    worker_gpus: int = field(init=False, repr=False, compare=False)  # of its largest worker
    # The shape and count of its largest role, rounded down, for the pre-filter's quick test of a long queue.
    coarse_shape: WorkerShape = field(init=False, repr=False, compare=False)
    coarse_count: int = field(init=False, repr=False, compare=False)
    checkpoints: bool = field(init=False)
    migration_cost: int = field(init=False)  # how hard each worker makes it to clear its rack
    # Among equals, one that checkpoints goes first, and one that cannot be moved last.
    tie_break: int = field(init=False, repr=False, compare=False)
    # Its sort key in its team's queue, ignoring size.
    seniority: tuple[float, ...] = field(init=False, repr=False, compare=False)
    # Equal for jobs of one team that are admitted or refused alike, so that only the oldest need be tried.
    shape: Hashable = field(init=False, repr=False, compare=False)
    # Built on first use, which most jobs in a long queue never reach.
    _pod_sets: dict[str, tuple[PodSet, ...]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        checkpoints = self.saves_on_notice or self.checkpoint_every is not None
        saves_rarely = not self.saves_on_notice and (self.checkpoint_every or 0) > RARE_CHECKPOINTS
        can_move = self.movable and self.tier.preemptible and checkpoints
        tie_break = int(not checkpoints) if self.movable else 2
        workers = gpu_workers = total_gpus = worker_gpus = largest = 0
        for index, role in enumerate(first := next(iter(self.roles.values()), ())):
            gpus = role.resources.gpus
            workers, gpu_workers = workers + role.count, gpu_workers + role.count * (gpus > 0)
            total_gpus += role.count * gpus
            if gpus > worker_gpus:
                worker_gpus, largest = gpus, index
        shapes = {pool: [self.worker_shape(role) for role in roles] for pool, roles in self.roles.items()}
        size = *self.roles, *(role.count for role in first), *(shape for each in shapes.values() for shape in each)
        set_field = object.__setattr__
        set_field(self, "pools", tuple(self.roles))
        set_field(self, "workers", workers)
        set_field(self, "gpu_workers", gpu_workers)
        set_field(self, "total_gpus", total_gpus)
        set_field(self, "worker_gpus", worker_gpus)
        set_field(self, "_pod_sets", {})
        if first:
            set_field(self, "coarse_shape", _coarse_shape([each[largest] for each in shapes.values()]))
            set_field(self, "coarse_count", first[largest].count)
        set_field(self, "checkpoints", checkpoints)
        set_field(self, "migration_cost", int(saves_rarely) if can_move else IMMOVABLE)
        set_field(self, "tie_break", tie_break)
        set_field(self, "seniority", (-self.tier.priority, -self.precedence, self.submitted_at, tie_break, self.id))
        set_field(self, "shape", (*size, self.tier.name, *_get_shape_fields(self)))

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def max_workers(self) -> int:
        """The number of workers that the job has at its full size."""
        return self.workers + self.missing_workers

    def resized(self, workers: int) -> "Job":
        """Returns the job with this many workers in all, or with the nearest number that it can run on."""
        more = self.min_workers and min(max(workers, self.min_workers), self.max_workers) - self.workers
        if not more:
            return self
        roles = {pool: (*fixed, replace(last, count=last.count + more)) for pool, (*fixed, last) in self.roles.items()}
        return replace(self, roles=roles, missing_workers=self.missing_workers - more)

    def smallest(self) -> "Job":
        """Returns the job with the fewest workers that it can run on."""
        return self.resized(self.min_workers) if self.min_workers else self

    def worker_shape(self, role: Role) -> WorkerShape:
        """Returns the shape of a role's workers. Exclusive use, locality and topology bind only those with GPUs."""
        requests, level = role.resources, self.level if self.required else None
        exclusive, needs, level = (self.exclusive, self.needs, level) if requests.gpus else (False, _NO_NEEDS, None)
        amounts, where = (requests.gpus, requests.cpu, requests.memory), (role.nodes, role.max_per_node, level)
        return _shared_shape(*amounts, exclusive, role.tolerations, needs, requests.extra, *where)

    def pod_sets(self, pool: str) -> tuple[PodSet, ...]:
        """Returns the job's pod sets in a pool, largest workers first. Each call returns the same objects."""
        if known := self._pod_sets.get(pool):
            return known
        roles, found, first = self.roles[pool], [], 0
        for role in roles:
            ranks = slice(first, first := first + role.count)
            found.append(PodSet(self, role, ranks if len(roles) > 1 else _ALL_RANKS))
        found.sort(key=lambda pods: (-pods.gpus, -pods.cpu, -pods.memory))
        return self._pod_sets.setdefault(pool, tuple(found))  # another thread may have been first

    def workers_on(self, pool: str, nodes: tuple[str, ...]) -> list[tuple[str, PodSet]]:
        """Returns each worker's node and pod set, given the nodes in rank order."""
        return [(name, pods) for pods in self.pod_sets(pool) for name in nodes[pods.ranks]]

    def tolerating(self, taints: frozenset[str]) -> "Job":
        """Returns a copy in which every role tolerates these taints too."""
        roles = {
            pool: tuple(replace(role, tolerations=role.tolerations | taints) for role in roles)
            for pool, roles in self.roles.items()
        }
        return replace(self, roles=roles)

    def total(self, pool: str, resource: str) -> int:
        """Returns how much of a resource all the job's workers request in a pool."""
        if resource == "pods":
            return self.workers
        return sum([role.count * role.resources[resource] for role in self.roles[pool]])

    def may_move(self, other: "Job") -> bool:
        """Returns whether the other job may be moved to make room for this one."""
        return not self.promoted or self.tenant == other.tenant


# Every other field of a job is part of its `shape`, so a new one is too unless it is named here.
_NOT_IN_SHAPE = (
    *("tenant", "tier", "roles", "exclusive", "needs"),  # these count through its queue, tier's name and worker shapes
    *("id", "submitted_at", "queued_at", "not_before", "interruptions", "run_time", "save_time", "restore_time"),
    "prefers",
)
_get_shape_fields = attrgetter(*(each.name for each in fields(Job) if each.init and each.name not in _NOT_IN_SHAPE))


@dataclass(slots=True, eq=False)
class Run:
    """A job's running attempt."""

    job: Job
    pool: str
    nodes: tuple[str, ...]  # by rank: the roles in order
    started_at: float
    saved_at: float  # its last complete checkpoint, or else its start
    stopping: bool = False
    backfill_for: int | None = None  # the job whose reservation it is borrowing
    as_queued: Job | None = None  # the job at the size that it asks for, if its attempt was given more
    team_times: StopTimes = ASSUMED_TIMES  # those of its team's jobs of this size
    startup: float = 0  # how long this attempt took to begin work

    @property
    def save_time(self) -> float:
        """How long it is expected to keep its nodes after a notice."""
        job = self.job
        return min(self.team_times.save if job.save_time is None else job.save_time, job.tier.grace)

    @property
    def restore_time(self) -> float:
        """How long a restart is expected to take. Until one has been measured, it is no quicker than this start was."""
        measured = self.job.restore_time
        return max(self.team_times.restore, self.startup) if measured is None else measured

    @property
    def job_on_restart(self) -> Job:
        """The job as it would start again, which is the size that a move must find room for."""
        return self.as_queued or self.job

    def job_once_stopped(self, now: float) -> Job:
        """Returns the job as it is queued again if this attempt is interrupted, and ends now."""
        job = self.job_on_restart
        run_time = job.run_time + now - self.started_at
        return replace(job, queued_at=now, interruptions=job.interruptions + 1, run_time=run_time)


@dataclass(frozen=True, slots=True)
class Hold:
    """Nodes and quota that are kept for an admitted job until the jobs on those nodes have stopped."""

    job: Job
    pool: str
    nodes: tuple[str, ...]
    since: float
