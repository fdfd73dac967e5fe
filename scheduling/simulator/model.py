"""How simulated jobs run, checkpoint and slow down. These rules are invented, and are the same for every policy."""

from collections import Counter
from dataclasses import dataclass
from math import ceil, floor

from scheduling.engine.decisions import PreemptionReason
from scheduling.simulator.trace import Trace, TraceJob


@dataclass(slots=True)
class SimulatedAttempt:
    """One run of a job in a replay, from its start to its end or its preemption."""

    job: TraceJob
    pool: str
    nodes: tuple[str, ...]
    start_s: float
    working_from_s: float  # after restoring
    network_slowdown: float
    done_before_s: float  # the work that earlier attempts kept
    is_spread: bool = False  # over more racks or blocks than it needs, whether or not that slows it
    backfill_for: TraceJob | None = None
    end_s: float | None = None  # None: it was still there when the replay was cut short
    notice_s: float | None = None
    reason: str = ""  # a `PreemptionReason`, or "maintenance"
    for_job: TraceJob | None = None

    @property
    def written_reason(self) -> str:
        """Its `reason` in attempts.csv. A team past a hard budget borrows all that it holds, so that is a reclaim."""
        return PreemptionReason.RECLAIM if self.reason is PreemptionReason.BUDGET else self.reason

    @property
    def gpus(self) -> int:
        return self.job.gpus_of(len(self.nodes))

    @property
    def slowdown(self) -> float:
        """How many times longer its work takes than it would at the job's full size and in the fewest racks."""
        return self.network_slowdown * (self.job.gpus / self.gpus if self.gpus else 1)

    @property
    def finish_s(self) -> float:
        """The time at which the job's work ends if nothing stops it."""
        return max(
            self.start_s, round(self.working_from_s + (self.job.duration_s - self.done_before_s) * self.slowdown, 3)
        )

    def worked_s(self, until: float) -> float:
        return max(0, until - self.working_from_s) / self.slowdown

    @property
    def kept_s(self) -> float:
        """The seconds of work that a checkpoint preserved when the attempt was stopped."""
        assert self.notice_s is not None
        worked, every = self.worked_s(self.notice_s), self.job.checkpoint_every_s
        if self.job.saves_on_notice:
            return worked
        return floor(worked / every + 1e-9) * every if every else 0

    @property
    def lost_s(self) -> float:
        """The time spent on work that no checkpoint preserved."""
        return 0 if self.notice_s is None else max(0, self.worked_s(self.notice_s) - self.kept_s) * self.slowdown


class Network:
    """Models the slowdown of a gang that spans more racks or blocks than its size needs."""

    def __init__(self, trace: Trace) -> None:
        self.pools, self.levels = trace.pools_by_name(), []
        for level, spread in (("block", 2), ("rack", 1)):
            domain_of = {node.node: (node.block, getattr(node, level)) for node in trace.nodes}
            largest: Counter[str] = Counter()
            sizes: Counter[tuple[str, tuple[str, str]]] = Counter()
            for node in trace.nodes:
                sizes[node.pool, domain_of[node.node]] += node.gpus
                largest[node.pool] = max(largest[node.pool], sizes[node.pool, domain_of[node.node]])
            self.levels.append((domain_of, largest, spread))

    def spread(self, job: TraceJob, pool: str, nodes: tuple[str, ...]) -> int:
        """Returns 2 if the gang spans more blocks than it needs, 1 if only more racks, and otherwise 0."""
        gpus = job.gpus_of(len(nodes))
        for domain_of, largest, spread in self.levels if len(nodes) > 1 and gpus else ():
            if len({domain_of[node] for node in job.gpu_nodes(nodes)}) > ceil(gpus / largest[pool]):
                return spread
        return 0

    def slowdown(self, pool: str, spread: int) -> float:
        """Returns how many times longer work takes with this spread."""
        return 1 + self.pools[pool].slowdown(spread)
