"""A workload and the cluster that it ran on. docs/admin-guide/simulation.md describes the files."""

from dataclasses import dataclass, field

from scheduling.engine.tuning import HALF_LIFE, RACK_SLOWDOWN, STARVATION_THRESHOLD
from scheduling.engine.types import DEFAULT_TIERS, Pool, Tier

LEVELS = ("block", "rack")
ONE_POOL = "all"  # a trace that names no pools has this one


@dataclass(frozen=True, slots=True)
class TraceRole:
    """A row of roles.csv."""

    job: str
    role: str
    workers: int
    gpus_per_worker: int
    cpus_per_worker: float = 0
    memory_gib_per_worker: float = 0


@dataclass(frozen=True, slots=True)
class TraceJob:
    """A row of jobs.csv. With `roles`, `workers` counts all roles, and `gpus_per_worker` is of the largest worker."""

    job: str
    tenant: str
    tier: str
    submit_s: float
    duration_s: float
    workers: int
    gpus_per_worker: int
    checkpoint_every_s: float = 0  # 0: never
    saves_on_notice: bool = True
    time_limit_s: float | None = None
    required_level: str | None = None
    pools: tuple[str, ...] = ()  # empty: every pool
    any_pool: bool = False  # its `pools` are in no order, as they are if it lists none
    owner: str | None = None
    cpus_per_worker: float = 0
    memory_gib_per_worker: float = 0
    exclusive: bool = False
    movable: bool = True
    allow_spread: bool = False
    save_s: float = 30
    restore_s: float = 30
    min_workers: int | None = None  # None: it is not elastic
    roles: tuple[TraceRole, ...] = field(default=(), metadata={"column": False})  # in order of rank

    @property
    def gpus(self) -> int:
        return (
            sum(each.workers * each.gpus_per_worker for each in self.roles)
            if self.roles
            else self.workers * self.gpus_per_worker
        )

    def gpus_of(self, workers: int) -> int:
        """Returns the GPUs of an attempt with this many workers. A smaller one lacks workers of the last role."""
        return self.gpus - (self.workers - workers) * (self.roles[-1] if self.roles else self).gpus_per_worker

    def gpu_nodes(self, nodes: tuple[str, ...]) -> list[str]:
        """Returns those of an attempt's nodes, one for each rank, whose workers have GPUs."""
        sizes = [each.gpus_per_worker for each in self.roles for _ in range(each.workers)]
        sizes = sizes or [self.gpus_per_worker] * self.workers
        return [node for node, gpus in zip(nodes, sizes[: len(nodes)], strict=True) if gpus]


@dataclass(frozen=True, slots=True)
class TraceNode:
    """A row of nodes.csv."""

    node: str
    gpu_model: str
    gpus: int  # 0: it is in no pool, and takes the workers without GPUs of all pools
    block: str
    rack: str
    pool: str = ONE_POOL
    cpus: float | None = None  # None: unlimited
    memory_gib: float | None = None


@dataclass(frozen=True, slots=True)
class TraceTenant:
    """A row of tenants.csv: a tenant's quota in one pool. A department that is only named as a parent needs no row."""

    tenant: str
    guaranteed_gpus: int
    limit_gpus: int | None = None
    weight: float = 1
    parent: str | None = None
    pool: str = ONE_POOL
    lend_limit_gpus: int | None = None
    budget_gpu_hours: float | None = None
    budget_window_s: float = 7 * 86_400
    budget_hard: bool = False
    person_limit_gpus: int | None = None
    cpu_limit: float | None = None
    memory_limit_gib: float | None = None


@dataclass(frozen=True, slots=True)
class TraceGrant:
    """A row of grants.csv: extra quota for a time."""

    tenant: str
    guaranteed_gpus: int
    start_s: float
    end_s: float | None = None
    limit_gpus: int | None = None  # None: as many as the guarantee
    pool: str = ONE_POOL


@dataclass(frozen=True, slots=True)
class TraceWindow:
    """A row of maintenance.csv."""

    node: str
    start_s: float
    end_s: float


@dataclass(frozen=True, slots=True)
class TraceTier:
    """A row of tiers.csv."""

    tier: str
    priority: int
    preemptible: bool = True
    can_borrow: bool = True
    grace_s: float = 300
    min_run_s: float = 600


@dataclass(frozen=True, slots=True)
class TracePool:
    """A row of pools.csv."""

    pool: str
    moves: bool = True
    fair_share_preemption: bool = False
    rack_slowdown: float = RACK_SLOWDOWN
    starvation_threshold_s: float = STARVATION_THRESHOLD
    half_life_s: float = HALF_LIFE


@dataclass(frozen=True, slots=True)
class Trace:
    """The jobs to replay, and the cluster and quotas to replay them on."""

    jobs: tuple[TraceJob, ...]
    tenants: tuple[TraceTenant, ...]
    nodes: tuple[TraceNode, ...]
    grants: tuple[TraceGrant, ...] = ()
    maintenance: tuple[TraceWindow, ...] = ()
    tiers: tuple[TraceTier, ...] = ()  # besides the three defaults, or in their place
    pools: tuple[TracePool, ...] = ()  # only those whose settings are not the default

    def pool_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.pool for node in self.nodes if node.gpus))

    def pools_by_name(self) -> dict[str, Pool]:
        own = {
            row.pool: Pool(
                row.pool,
                row.moves,
                row.fair_share_preemption,
                rack_slowdown=row.rack_slowdown,
                starvation_threshold=row.starvation_threshold_s,
                half_life=row.half_life_s,
            )
            for row in self.pools
        }
        return {name: own.get(name, Pool(name)) for name in self.pool_names()}

    def tiers_by_name(self) -> dict[str, Tier]:
        own = (Tier(t.tier, t.priority, t.preemptible, t.can_borrow, t.grace_s, t.min_run_s) for t in self.tiers)
        return {tier.name: tier for tier in (*DEFAULT_TIERS, *own)}
