"""What the engine is told. Times are seconds on any one clock, CPU is thousandths of a core, memory is bytes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

MOST_WORKERS = 4096  # of one job, submitted or in a trace
IMMOVABLE = 4  # the inertia of a worker that cannot be moved at all

WorkerShape = tuple[int, int, int, bool, frozenset[str], frozenset[str]]


def rounded_down(amount: float) -> int:
    """By less than an eighth, to one of eight values in each doubling."""
    whole = int(amount)
    dropped = whole.bit_length() - 4
    return whole >> dropped << dropped if dropped > 0 else whole


@dataclass(frozen=True, slots=True)
class Resources:
    gpus: int = 0
    cpu: int = 0
    memory: int = 0
    pods: int = 0


@dataclass(frozen=True, slots=True)
class Window:
    """A time during which a node must be empty."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Zones:
    """One way in which a node's GPUs fall into groups, such as by NUMA node."""

    name: str
    sizes: tuple[int, ...]
    free: tuple[int, ...]  # as last seen
    enforced_up_to: int = 0  # a worker of up to this many GPUs is held to one zone, whether or not it asks


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    pool: str
    capacity: Resources
    domains: tuple[str, ...] = ()  # one for each topology level, widest first; "" where unknown
    external: Resources = Resources()  # held by pods that are not ours
    schedulable: bool = True  # False: cordoned, down or quarantined
    taints: frozenset[str] = frozenset()
    maintenance: tuple[Window, ...] = ()
    split: int = 0  # cards beyond `capacity` that are cut into slices, with which the node is also in other pools
    traits: frozenset[str] = frozenset()  # what it can promise of its inside, the names of its zones included
    zones: tuple[Zones, ...] = ()


@dataclass(frozen=True, slots=True)
class Pool:
    """A lane is a pool of one kind of slice. There `gpus` count slices, and quotas are those of `part_of`."""

    name: str
    moves: bool = True
    fair_share_preemption: bool = False
    model: str = ""
    part_of: str = ""
    cost: float = 1  # of each, in GPUs
    noun: str = "GPU"
    one_tenant_a_node: bool = False  # holds in a lane


@dataclass(frozen=True, slots=True)
class Tier:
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
    """A budget that is used up: a soft one ends borrowing, a hard one all starts."""

    SOFT = "soft"
    HARD = "hard"


@dataclass(frozen=True, slots=True)
class Quota:
    """In one pool, in GPUs, with the grants in force added."""

    guaranteed: int = 0
    limit: int | None = None
    weight: float = 1
    lend_limit: int | None = None
    past_use: float = 0  # mean GPUs held, recent use counting most
    overspent: Overspent | None = None
    idling: bool = False  # it leaves GPUs that it holds idle, and so may not borrow


@dataclass(frozen=True, slots=True)
class Tenant:
    """A team with no quota in a pool cannot use it; such a department is guaranteed what its children are."""

    name: str
    quotas: Mapping[str, Quota] = field(default_factory=dict)
    parent: str | None = None
    cpu_limit: int | None = None
    memory_limit: int | None = None
    person_limit: int | None = None  # GPUs that one person may hold
    namespace_room: Mapping[str, int] = field(default_factory=dict)  # for its jobs, of each resource that is capped
    lead_caps: Mapping[str | None, int] = field(default_factory=dict)  # by person; None: whoever is not named

    def cap_on(self, person: str | None) -> int | None:
        """A lead's cap holds only where it is below `person_limit`."""
        if person is None:
            return None
        cap = self.lead_caps.get(person, self.lead_caps.get(None))
        return self.person_limit if cap is None else cap if self.person_limit is None else min(cap, self.person_limit)


@dataclass(frozen=True, slots=True)
class Job:
    """A gang of equal workers; `gpus`, `cpu` and `memory` are each worker's. How long it will run is not known."""

    id: int
    tenant: str
    tier: Tier
    pools: tuple[str, ...]  # in order of preference
    workers: int
    gpus: int
    cpu: int = 0
    memory: int = 0
    owner: str | None = None
    level: int | None = None  # the nearest topology level that it cares about; None: all
    required: bool = False  # it must fit in one domain of that level
    exclusive: bool = False
    tolerations: frozenset[str] = frozenset()
    time_limit: float | None = None  # the longest that an attempt holds its GPUs
    checkpoint_every: float | None = None
    saves_on_notice: bool = False
    movable: bool = True
    save_time: float | None = None  # as measured
    restore_time: float | None = None
    interruptions: int = 0
    submitted_at: float = 0  # its place in the queue, which it keeps when stopped
    queued_at: float = 0  # when its present wait began
    not_before: float | None = None
    has_new_nodes: bool = False  # its pool has grown for it, so it starts however far apart its nodes are
    has_pods: bool = False  # its pods exist while it waits, so starting it takes no more of its namespace's room
    needs: frozenset[str] = frozenset()  # traits of its nodes; where one names zones, each worker lies within one
    wishes: frozenset[str] = frozenset()  # the same, where free room has them
    precedence: int = 0  # the highest goes first among its own team's jobs of its tier, and among no others
    promoted: bool = False  # its lead raised its tier, so no other team's job is moved for it
    # Worked out once, as planning reads them millions of times.
    total_gpus: int = field(init=False)
    checkpoints: bool = field(init=False)
    inertia: int = field(init=False)  # how much each worker stands in the way of clearing its rack
    # Among equals, one that checkpoints goes first, and one that stays put last.
    unhelpfulness: int = field(init=False, repr=False, compare=False)
    # Its place in its team, were all of one size.
    seniority: tuple[float, ...] = field(init=False, repr=False, compare=False)
    # Equal for workers that fit on the same nodes; and the same, with CPU and memory rounded down.
    worker_shape: WorkerShape = field(init=False, repr=False, compare=False)
    rough_shape: WorkerShape = field(init=False, repr=False, compare=False)
    # Equal for jobs of one team that are admitted or refused alike, so that only the oldest need be tried.
    shape: Hashable = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        checkpoints = self.saves_on_notice or self.checkpoint_every is not None
        saves_rarely = not self.saves_on_notice and (self.checkpoint_every or 0) > 3600
        can_move = self.movable and self.tier.preemptible and checkpoints
        unhelpfulness = int(not checkpoints) if self.movable else 2
        worker, rough = _worker_shapes(self.gpus, self.cpu, self.memory, self.exclusive, self.tolerations, self.needs)
        size = self.pools, self.workers, worker, self.level, self.required
        standing = self.tier.name, self.owner, self.precedence, self.promoted
        habits = self.saves_on_notice, self.checkpoint_every, self.movable, self.time_limit, self.has_pods
        keep = object.__setattr__
        keep(self, "total_gpus", self.workers * self.gpus)
        keep(self, "checkpoints", checkpoints)
        keep(self, "inertia", int(saves_rarely) if can_move else IMMOVABLE)
        keep(self, "unhelpfulness", unhelpfulness)
        keep(self, "seniority", (-self.tier.priority, -self.precedence, self.submitted_at, unhelpfulness, self.id))
        keep(self, "worker_shape", worker)
        keep(self, "rough_shape", rough)
        keep(self, "shape", size + standing + habits)

    def may_move(self, other: "Job") -> bool:
        return not self.promoted or self.tenant == other.tenant

    def was_put_before(self, other: "Job") -> bool:
        return self.precedence > other.precedence and (self.tenant, self.tier) == (other.tenant, other.tier)


@lru_cache(maxsize=4096)
def _worker_shapes(
    gpus: int, cpu: int, memory: int, exclusive: bool, tolerations: frozenset[str], needs: frozenset[str]
) -> tuple[WorkerShape, WorkerShape]:
    """Shared between jobs, which saves memory and lets a look-up skip comparing them."""
    rest = exclusive, tolerations, needs
    return (gpus, cpu, memory, *rest), (gpus, rounded_down(cpu), rounded_down(memory), *rest)


@dataclass(slots=True, eq=False)
class Run:
    """A job's live attempt."""

    job: Job
    pool: str
    nodes: tuple[str, ...]  # by rank
    started_at: float
    saved_at: float  # its last complete checkpoint, or else its start
    stopping: bool = False
    backfill_for: int | None = None  # the job whose reservation it is borrowing


@dataclass(frozen=True, slots=True)
class Hold:
    """A place kept for a job until it is empty."""

    job: Job
    pool: str
    nodes: tuple[str, ...]
    since: float
