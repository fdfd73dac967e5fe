"""Chooses the nodes to reserve for a job, which are those that will be free soonest.

They are chosen afresh in each cycle, so a reservation follows whichever nodes empty first.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from math import inf
from operator import attrgetter

from scheduling.engine.placement.assignment import cheapest_assignments
from scheduling.engine.placement.cpu_workers import add_cpu_workers, hosts_to_clear
from scheduling.engine.placement.domains import Assignment, nodes_by_rank, with_gpus
from scheduling.engine.placement.fit import needed_until, place_without
from scheduling.engine.placement.topology import bounds_by_spread, spread
from scheduling.engine.preemption.candidates import CandidateNodes
from scheduling.engine.preemption.cost import allowance, spread_cost
from scheduling.engine.state.hosts import DRAINED, PLANNED, Host, Workers
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import UNKNOWN_WAIT, VICTIM_WORK, Tuning
from scheduling.engine.types import NO_POOL, Job, PodSet, Run


def expected_end(run: Run, now: float) -> float:
    """Returns the time at which the run reaches its limit; inf if it has none, or has outlived it."""
    end = run.started_at + (run.job.time_limit or inf)
    return end if end >= now else inf


def nodes_to_reserve(snapshot: Snapshot, job: Job, pool: str, now: float) -> tuple[frozenset[Host], float] | None:
    """Returns the hosts to reserve and when they will be free, which is inf if a job on them has no time limit."""
    pool_state, tuning = snapshot.pool_states[pool], snapshot.tuning
    until, hosts = needed_until(job, now, tuning), _candidate_hosts(snapshot, job, pool, now)
    snapshot.work += VICTIM_WORK * len(hosts) * len(job.pod_sets(pool))
    waits = partial(_slot_waits, job, now, until, tuning)
    # A gang that only prefers a close placement takes whichever nodes empty first, and is consolidated later.
    options = cheapest_assignments(with_gpus(job.pod_sets(pool)), hosts, waits, bounds_by_spread(pool_state, job)[-1])
    also = []
    if job.gpu_workers < job.workers:
        also = [
            *snapshot.cpu_nodes.schedulable,
            *hosts,
            *hosts_to_clear(pool_state, job, now, until, lambda host: True),
        ]
    gang = add_cpu_workers(pool_state, job, options[0][1], waits, now, until, also=also) if options else None
    if gang is None:
        # Each role in turn has taken the slots that are free soonest, which can leave none for the last.
        return _hosts_after_draining(snapshot, job, pool, now, also or hosts) if len(job.pod_sets(pool)) > 1 else None
    if _is_too_spread(snapshot, job, pool, now, nodes_by_rank(gang)):
        return None
    by_role = ((host, waits(host, pods, beside)[count - 1]) for host, pods, count, beside in _roles_by_host(gang))
    return _hosts_to_reserve([(host, now + wait if wait < UNKNOWN_WAIT else inf) for host, wait in by_role])


def _hosts_to_reserve(free_at: list[tuple[Host, float]]) -> tuple[frozenset[Host], float]:
    """Returns which of a placement's hosts to reserve now, and when they will all be free.

    While a node without GPUs is busy with no end in sight, only such nodes are reserved, so that no GPU stands idle for
    it.
    """
    without_gpus = [(host, at) for host, at in free_at if host.node.pool == NO_POOL]
    kept = without_gpus if any(at == inf for _, at in without_gpus) else free_at
    return frozenset(host for host, _ in kept), max(at for _, at in kept)


def _hosts_after_draining(
    snapshot: Snapshot, job: Job, pool: str, now: float, hosts: list[Host]
) -> tuple[frozenset[Host], float] | None:
    """Returns the hosts that the job would take if these were empty, and when the last job on them ends."""
    runs = dict.fromkeys(run for host in hosts for run in host.runs.values())
    nodes = place_without(snapshot, job, pool, now, runs)
    if nodes is None or _is_too_spread(snapshot, job, pool, now, nodes):
        return None

    def emptied_at(host: Host) -> float:
        return max((expected_end(run, now) for run in host.runs.values() if run.backfill_for != job.id), default=now)

    return _hosts_to_reserve(
        [(host, emptied_at(host)) for host in snapshot.pool_states[pool].workers_by_host(job, nodes)]
    )


def _is_too_spread(snapshot: Snapshot, job: Job, pool: str, now: float, nodes: tuple[str, ...]) -> bool:
    """Returns whether the job would not yet accept so spread a placement, which would waste the reserved nodes."""
    pool_state, tuning = snapshot.pool_states[pool], snapshot.tuning
    return spread_cost(job, pool_state.pool, spread(pool_state, job, nodes), tuning) > allowance(job, now, tuning)


def _roles_by_host(gang: Assignment) -> Iterator[tuple[Host, PodSet, int, Workers]]:
    """Yields each role on each host, with its workers there and those that were assigned to the host before them."""
    for host, workers in gang.items():
        for pods, alike in groupby(workers):
            yield host, pods, len(list(alike)), workers[: workers.index(pods)]


def _candidate_hosts(snapshot: Snapshot, job: Job, pool: str, now: float) -> list[Host]:
    """Returns the hosts that could be free first: the emptiest, and those whose jobs end soonest."""
    pool_state, tuning = snapshot.pool_states[pool], snapshot.tuning
    limited = snapshot.runs_by_end_time[bisect_left(snapshot.runs_by_end_time, (now,)) :]
    until, has_an_old_job = needed_until(job, now, tuning), partial(_has_an_old_job, now, tuning)

    def soonest() -> Iterator[Run]:
        yield from (run for _, run in sorted(snapshot.backfilling.get(job.id, {}).items()) if run.pool == pool)
        yield from (run for _, _, run in limited if run.pool == pool and run.backfill_for != job.id)

    def is_enough(hosts: set[Host]) -> bool:
        return sum(host.total_gpus for host in hosts) >= job.total_gpus and all(
            sum(host.slots(pods, DRAINED) for host in hosts if host.is_usable(pods, now, until)) >= pods.count
            for pods in with_gpus(job.pod_sets(pool))
        )

    hosts: set[Host] = set()
    for admits in (lambda host: not has_an_old_job(host), lambda host: True):
        node_finder = CandidateNodes(snapshot, job, pool, now, admits, tuning.min_candidate_nodes, len(snapshot.levels))
        hosts.update(node_finder.after_removing(soonest()))
        if is_enough(hosts):
            break
    else:  # the rest are full, and have no job whose end is known
        others = sorted(pool_state.schedulable, key=has_an_old_job)
        for pods in with_gpus(job.pod_sets(pool)):
            usable = (host for host in others if host.is_usable(pods, now, until) and host.slots(pods, DRAINED))
            hosts.update(islice(usable, job.gpu_workers))
    return sorted(hosts, key=attrgetter("order"))


def _has_an_old_job(now: float, tuning: Tuning, host: Host) -> bool:
    """Returns whether the host has an old job with no time limit, which makes it a poor host to wait for."""
    since = now - tuning.guarantee_starvation_threshold
    return any(run.started_at < since and not run.job.time_limit for run in host.runs.values())


def _slot_waits(
    job: Job, now: float, until: float, tuning: Tuning, host: Host, pods: PodSet, beside: Workers
) -> list[float]:
    """Returns the seconds until the host has room for its first, second … of these workers.

    An unknown wait is `UNKNOWN_WAIT` plus the busy GPUs, so that emptier hosts rank first.
    """
    if not host.is_usable(pods, now, until):
        return []
    gone = [worker for run in host.runs.values() if run.backfill_for == job.id for worker in host.workers_of(run)]
    waits = [0.0] * host.slots(pods, PLANNED, beside, gone)
    staying = (run for run in host.runs.values() if run.job.time_limit and run.backfill_for != job.id)
    for end, _, run in sorted((end, run.job.id, run) for run in staying if (end := expected_end(run, now)) < inf):
        gone += host.workers_of(run)
        waits += [end - now] * (host.slots(pods, PLANNED, beside, gone) - len(waits))
    busy = host.total_gpus - host.free_gpus - host.gpus_of(gone) + host.total_gpus * _has_an_old_job(now, tuning, host)
    waits += [UNKNOWN_WAIT + busy] * (host.slots(pods, DRAINED, beside) - len(waits))
    return waits[: pods.count]
