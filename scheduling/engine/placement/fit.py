"""Places a whole job in free capacity, without preempting."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from scheduling.engine.placement.cpu_workers import add_cpu_workers, in_free_room
from scheduling.engine.placement.domains import Assignment, nodes_by_rank
from scheduling.engine.placement.gpu_workers import GpuPlacement
from scheduling.engine.placement.topology import confining_level, fewest_domains, gpu_workers_when_empty, spread
from scheduling.engine.state.hosts import AT_ONCE, PLANNED, CapacityView, Host
from scheduling.engine.state.pools import PoolState
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Job, Run


def needed_until(job: Job, now: float, tuning: Tuning) -> float:
    """Returns the time until which a node must be free of maintenance for the job to start on it now."""
    lead = tuning.maintenance_lead_if_saves if job.saves_on_notice else tuning.maintenance_lead
    return now + max(job.time_limit or lead, job.tier.grace + 1)


def place(
    snapshot: Snapshot,
    job: Job,
    pool: str,
    now: float,
    *,
    at_once: bool = False,
    avoid: Collection[Host] = (),
    max_spread: int | None = None,
) -> tuple[str, ...] | None:
    """Returns the best node for each rank, or None if the whole gang does not fit.

    With `at_once`, GPUs of terminating jobs do not count as free. It may return None in place of a placement whose
    spread is above `max_spread`.
    """
    pool_state, view = snapshot.pool_states[pool], AT_ONCE if at_once else PLANNED
    if pool_state.free_gpus < job.total_gpus:
        return None
    if job.prefers:
        variants = (replace(job, needs=job.needs | job.prefers, prefers=frozenset()), replace(job, prefers=frozenset()))
        placements = filter(None, (place(snapshot, each, pool, now, at_once=at_once, avoid=avoid) for each in variants))
        # A hold does not carry preferred features, so the nodes must also fit the job as it is.
        valid = (nodes for nodes in placements if pool_state.fits(job, nodes, view))
        return min(valid, key=lambda nodes: spread(pool_state, job, nodes), default=None)
    until = needed_until(job, now, snapshot.tuning)
    snapshot.work += job.workers
    gpu_workers = partial(_gpu_workers, snapshot, pool_state, job, view, now, until, avoid, max_spread)
    gang = _whole_gang(pool_state, job, gpu_workers, view, now, until, avoid)
    return nodes_by_rank(gang) if gang else None


def place_without(
    snapshot: Snapshot, job: Job, pool: str, now: float, runs: Iterable[Run], avoid: Collection[Host] = ()
) -> tuple[str, ...] | None:
    """Returns the nodes that the job would get if these runs had left."""
    with snapshot.trial():
        for run in runs:
            snapshot.occupy(run.job, run.pool, run.nodes, -1)
        return place(snapshot, job, pool, now, avoid=avoid)


def fits_when_empty(pool_state: PoolState, job: Job) -> bool:
    """Returns whether all the job's roles would fit together if nothing ran and every node were in service."""
    return bool(
        _whole_gang(pool_state.empty_copy, job, partial(gpu_workers_when_empty, pool_state, job), PLANNED, 0, 0, ())
    )


def _whole_gang(
    pool_state: PoolState,
    job: Job,
    gpu_workers: Callable[[], Assignment | None],
    view: CapacityView,
    now: float,
    until: float,
    avoid: Collection[Host],
) -> Assignment | None:
    """Assigns the GPU workers and then the others. If the others do not fit, it tries the opposite order."""
    gang = gpu_workers() if job.total_gpus else {}
    if gang is None or job.gpu_workers == job.workers:
        return gang
    add_others = partial(add_cpu_workers, pool_state, job, prices=in_free_room(view), now=now, until=until, avoid=avoid)
    if (whole := add_others(gang)) or not gang or not (others := add_others({})):
        return whole
    with pool_state.occupied_by(others):
        gang = gpu_workers()
    return gang and {host: gang.get(host, []) + others.get(host, []) for host in gang | others}


def _gpu_workers(
    snapshot: Snapshot,
    pool_state: PoolState,
    job: Job,
    view: CapacityView,
    now: float,
    until: float,
    avoid: Collection[Host],
    max_spread: int | None,
) -> Assignment | None:
    search = GpuPlacement(pool_state, job, view, now, until, avoid)
    if not search.may_fit():
        return None
    if (found := search.on_one_host()) or job.gpu_workers == 1:
        return found
    level = confining_level(pool_state, job, len(pool_state.domains) if max_spread is None else max_spread)
    found = search.on_several_hosts(fewest_domains(pool_state, job), level)
    snapshot.work += search.work
    return found
