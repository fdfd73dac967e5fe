"""How many of each device a pool's jobs want: now, and at moments of the recent past."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from scheduling.engine.placement.domains import with_gpus
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.types import Job
from scheduling.snapshot.flavor_pools import open_flavor, split_flavor, with_flavors

WHOLE_GPU = ""
UNCUT_NODE = "node"  # counted in GPUs, for workers too wide to be sure of room beside cut cards
WIDEST_BESIDE_SLICES = 4
RECENT_S, MOMENTS = 6 * 3600, 12
OVERDUE_S = (900, 1800, 3600, 7200, 14_400)

# By job, the devices that would do, the smallest first. One that is absent takes only what it is queued for.
Wishes = Mapping[int, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Use:
    """An attempt. It ran, so quota allowed it."""

    device: str  # the smallest that would have done
    workers: int
    each: int
    start: float
    end: float
    exclusive: bool = False


@dataclass(frozen=True, slots=True)
class Demand:
    running: Counter[str]
    waiting: Counter[str]
    recent: Sequence[Counter[str]]
    overdue: Sequence[Counter[str]]  # what has waited for each of `OVERDUE_S`, or longer


def measure(snapshot: Snapshot, pool: str, wishes: Wishes, uses: Iterable[Use], now: float) -> Demand:
    waiting, *overdue = _waiting(snapshot, pool, wishes, now)
    return Demand(_running(snapshot, pool), waiting, _recent(uses, now), overdue)


def _kind(device: str, each: int, exclusive: bool) -> str:
    return device or (UNCUT_NODE if exclusive or each > WIDEST_BESIDE_SLICES else WHOLE_GPU)


def _running(snapshot: Snapshot, pool: str) -> Counter[str]:
    """By what they hold, as a job keeps a device that is larger than it needs. Closed nodes count on neither side."""
    held: Counter[str] = Counter()
    staying = [(run.job, run.pool, run.nodes) for run in snapshot.runs.values() if not run.stopping]
    for job, flavor, nodes in [*staying, *((hold.job, hold.pool, hold.nodes) for hold in snapshot.holds.values())]:
        family, device = split_flavor(flavor)
        for name, pods in job.workers_on(flavor, nodes) if family == pool else ():
            if pods.gpus and (host := snapshot.pool_states[flavor].hosts.get(name)) and host.node.schedulable:
                held[_kind(device, pods.gpus, pods.exclusive)] += host.gpus_of([pods])
    return held


def _waiting(snapshot: Snapshot, pool: str, wishes: Wishes, now: float) -> list[Counter[str]]:
    """All that waits, and then what is overdue. Each job is charged in turn, so that quota holds for all together."""
    most = 8 * snapshot.pool_states[pool].cards  # of one shape: more could not run under any layout
    jobs = sorted((job for queue in snapshot.queues.values() for job in queue[:most]), key=fifo_key)
    wanted = {waited: Counter[str]() for waited in (0, *OVERDUE_S)}
    with snapshot.trial():
        for queued in jobs:
            if (queued.not_before or now) > now or (device := _smallest(queued, pool, wishes)) is None:
                continue
            flavor = open_flavor(snapshot, pool, device)
            job = queued if flavor in queued.roles else with_flavors(queued, [flavor])
            if not snapshot.ledger.violation(job, flavor):
                snapshot.charge(job, flavor)
                demand: Counter[str] = Counter()
                for pods in with_gpus(job.pod_sets(flavor)):
                    each = max(pods.gpus, snapshot.pool_states[flavor].max_node_gpus * pods.exclusive)
                    demand[_kind(device, pods.gpus, pods.exclusive)] += pods.count * each
                for waited, kinds in wanted.items():
                    if waited <= max(0, now - job.queued_at):
                        kinds.update(demand)
    return list(wanted.values())


def _smallest(job: Job, pool: str, wishes: Wishes) -> str | None:
    """None if it does not accept the pool."""
    queued_for = next((device for family, device in map(split_flavor, job.pools) if family == pool), None)
    return wishes[job.id][0] if queued_for is not None and job.id in wishes else queued_for


def _recent(uses: Iterable[Use], now: float) -> list[Counter[str]]:
    moments = [now - RECENT_S * step / MOMENTS for step in range(MOMENTS, 0, -1)]
    wanted: list[Counter[str]] = [Counter() for _ in moments]
    for use in uses:
        for then in wanted[bisect_left(moments, use.start) : bisect_left(moments, use.end)]:
            then[_kind(use.device, use.each, use.exclusive)] += use.workers * use.each
    return wanted
