"""Measures how many of each kind of device a pool's jobs want, now and in the recent past."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from scheduling.engine.placement.domains import with_gpus
from scheduling.engine.state.snapshot import Snapshot, fifo_key
from scheduling.engine.types import Job
from scheduling.snapshot.flavor_pools import open_flavor, split_flavor, with_flavors

WHOLE_GPU = ""
WHOLE_NODE = "node"  # GPUs for workers that are too large to be sure of room beside partitioned cards
WIDEST_BESIDE_SLICES = 4
RECENT_S, MOMENTS = 6 * 3600, 12
OVERDUE_S = (900, 1800, 3600, 7200, 14_400)

# By job, the devices that it accepts, smallest first. A job that is absent takes only the one it is queued for.
AcceptedDevices = Mapping[int, Sequence[str]]


@dataclass(frozen=True, slots=True)
class PastAttempt:
    """A recent attempt, which counts as demand because quota let it run."""

    device: str  # the smallest that would have done
    workers: int
    each: int
    start: float
    end: float
    exclusive: bool = False


@dataclass(frozen=True, slots=True)
class Demand:
    """The devices wanted by running and waiting jobs, by kind."""

    running: Counter[str]
    waiting: Counter[str]
    recent: Sequence[Counter[str]]
    overdue: Sequence[Counter[str]]  # what has waited for each of `OVERDUE_S`, or longer


def measure_demand(
    snapshot: Snapshot, pool: str, accepted_devices: AcceptedDevices, uses: Iterable[PastAttempt], now: float
) -> Demand:
    """Returns the present and recent demand in a pool."""
    waiting, *overdue = _waiting(snapshot, pool, accepted_devices, now)
    return Demand(_running(snapshot, pool), waiting, _recent(uses, now), overdue)


def _kind(device: str, each: int, exclusive: bool) -> str:
    """Returns the kind of demand that a worker counts as: a slice, a whole GPU or a GPU on an unpartitioned node."""
    return device or (WHOLE_NODE if exclusive or each > WIDEST_BESIDE_SLICES else WHOLE_GPU)


def _running(snapshot: Snapshot, pool: str) -> Counter[str]:
    """Counts the devices that running and held jobs have on open nodes, even where a smaller one would do."""
    held: Counter[str] = Counter()
    staying = [(run.job, run.pool, run.nodes) for run in snapshot.runs.values() if not run.stopping]
    for job, flavor, nodes in [*staying, *((hold.job, hold.pool, hold.nodes) for hold in snapshot.holds.values())]:
        family, device = split_flavor(flavor)
        for name, pods in job.workers_on(flavor, nodes) if family == pool else ():
            if pods.gpus and (host := snapshot.pool_states[flavor].hosts.get(name)) and host.node.schedulable:
                held[_kind(device, pods.gpus, pods.exclusive)] += host.gpus_of([pods])
    return held


def _waiting(snapshot: Snapshot, pool: str, accepted_devices: AcceptedDevices, now: float) -> list[Counter[str]]:
    """Counts the devices that waiting jobs want: for all of them, and then for those past each of `OVERDUE_S`.

    Each job is charged in turn, so that only what quota allows for all together is counted.
    """
    most = 8 * snapshot.pool_states[pool].cards  # of one shape: more could not run under any layout
    jobs = sorted((job for queue in snapshot.queues.values() for job in queue[:most]), key=fifo_key)
    wanted = {waited: Counter[str]() for waited in (0, *OVERDUE_S)}
    with snapshot.trial():
        for queued in jobs:
            if (queued.not_before or now) > now or (device := _smallest(queued, pool, accepted_devices)) is None:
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


def _smallest(job: Job, pool: str, accepted_devices: AcceptedDevices) -> str | None:
    """Returns the smallest device that the job accepts in this pool, or None if it does not accept the pool."""
    queued_for = next((device for family, device in map(split_flavor, job.pools) if family == pool), None)
    return accepted_devices[job.id][0] if queued_for is not None and job.id in accepted_devices else queued_for


def _recent(uses: Iterable[PastAttempt], now: float) -> list[Counter[str]]:
    moments = [now - RECENT_S * step / MOMENTS for step in range(MOMENTS, 0, -1)]
    wanted: list[Counter[str]] = [Counter() for _ in moments]
    for use in uses:
        for then in wanted[bisect_left(moments, use.start) : bisect_left(moments, use.end)]:
            then[_kind(use.device, use.each, use.exclusive)] += use.workers * use.each
    return wanted
