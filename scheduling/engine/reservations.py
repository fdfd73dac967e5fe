"""Keeping a job that has waited long from being overtaken for ever.

A reservation is worked out afresh in each cycle from the nodes that are nearest to free, so it drifts towards whatever
empties first. All that is stored is which jobs were let in on the condition that they make way.
"""

from dataclasses import dataclass
from math import inf

from scheduling.engine.auction import seatings
from scheduling.engine.feasibility import never_in_pool
from scheduling.engine.fleet import Host
from scheduling.engine.ledger import Bar, Barrier
from scheduling.engine.placement import usable
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import loosenings
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Job, Run

UNKNOWN_WAIT = 1e9  # ranks a host whose jobs have no time limits after any whose end is known


@dataclass(frozen=True, slots=True)
class Reservation:
    """Of nodes, or of room under a limit."""

    job: Job
    ready_at: float  # inf if a job in its way has no time limit
    hosts: frozenset[Host] = frozenset()
    barrier: Barrier | None = None

    def ends_first(self, other: Job, now: float, tuning: Tuning) -> bool:
        ready_at = self.ready_at if self.ready_at < inf else now + tuning.backfill_horizon
        return other.time_limit is not None and now + other.time_limit <= ready_at


def can_make_way(job: Job, tuning: Tuning) -> bool:
    return job.saves_on_notice and job.tier.preemptible and job.interruptions < tuning.backfill_interruptions


def overdue_at(job: Job, widest: int, tuning: Tuning) -> float:
    patience = tuning.overdue_gang if job.total_gpus > widest else tuning.overdue_single
    return max(job.queued_at + patience, job.not_before or 0)


def overdue(snapshot: Snapshot, pool: str, now: float) -> list[Job]:
    """The oldest of each shape that has waited too long, in the order in which they became overdue."""
    widest, tuning = snapshot.fleets[pool].widest, snapshot.tuning
    due = [
        (at, queue[0].id, queue[0])
        for queue in snapshot.queues.values()
        if pool in queue[0].pools and (at := overdue_at(queue[0], widest, tuning)) <= now
    ]
    return [job for _, _, job in sorted(due)]


def reserve(snapshot: Snapshot, pool: str, now: float) -> list[Reservation]:
    """Nodes for the first overdue job that quota allows; and for each limit, room for the first that it bars."""
    found: dict[tuple[Bar, str, str | None] | None, Reservation] = {}
    for job in overdue(snapshot, pool, now):
        barrier = snapshot.ledger.barrier(job, pool)
        if barrier is None:
            is_first = None not in found and _first_open_pool(snapshot, job) == pool
            if is_first and (reservation := _of_nodes(snapshot, job, pool, now)):
                found[None] = reservation
        elif barrier.bar is not Bar.BUDGET and barrier.wanted <= barrier.allowed:
            key = barrier.bar, barrier.tenant, job.owner if barrier.bar is Bar.PERSON_LIMIT else None
            if key not in found and never_in_pool(snapshot, job, pool) is None:
                found[key] = _of_quota(snapshot, job, pool, now, barrier)
    return list(found.values())


def expected_end(run: Run, now: float) -> float:
    end = run.started_at + (run.job.time_limit or inf)
    return end if end >= now else inf


def _first_open_pool(snapshot: Snapshot, job: Job) -> str | None:
    """A job reserves in one pool only."""
    if len(job.pools) == 1:
        return job.pools[0]
    return next(
        (p for p in job.pools if not snapshot.ledger.barrier(job, p) and not never_in_pool(snapshot, job, p)), None
    )


def _of_nodes(snapshot: Snapshot, job: Job, pool: str, now: float) -> Reservation | None:
    fleet = snapshot.fleets[pool]
    waits = {host: places for host in _likeliest(snapshot, job, pool, now) if (places := _waits(host, job, now))}
    # A preferred gang takes whichever nodes empty first, and is brought together by moves when it starts.
    options = seatings(waits, job.workers, loosenings(fleet, job)[-1])
    if not options:
        return None
    counts = options[0][1]
    longest = max(waits[host][count - 1] for host, count in counts.items())
    return Reservation(job, now + longest if longest < UNKNOWN_WAIT else inf, frozenset(counts))


def _likeliest(snapshot: Snapshot, job: Job, pool: str, now: float) -> list[Host]:
    """The hosts that can come first: those with jobs whose end is known, and enough of the emptiest."""
    fleet = snapshot.fleets[pool]
    hosts = set(fleet.schedulable if job.required else ())
    for run in snapshot.foreseeable.values():
        if run.pool == pool and (run.job.time_limit or run.backfill_for == job.id):
            hosts.update(filter(None, map(fleet.hosts.get, run.nodes)))
    places = 0
    for host in fleet.emptiest_first():
        if places >= job.workers and not host.slots(job):
            break
        if usable(snapshot, host, job, now):
            hosts.add(host)
            places += host.slots_when_empty(job)
    return sorted((host for host in hosts if usable(snapshot, host, job, now)), key=lambda host: host.order)


def _waits(host: Host, job: Job, now: float) -> list[float]:
    """How long until each worker's place on the host is free. Where that is unknown, fewer busy GPUs rank first."""
    gone = [run for run in host.runs.values() if run.backfill_for == job.id]
    waits = [0.0] * (host.slots_without(job, gone) if gone else host.slots(job))
    staying = [run for run in host.runs.values() if run.backfill_for != job.id]
    limited = [
        (end, run.job.id, run) for run in staying if run.job.time_limit and (end := expected_end(run, now)) < inf
    ]
    for end, _, run in sorted(limited):
        gone.append(run)
        waits += [end - now] * (host.slots_without(job, gone) - len(waits))
    busy = host.size - host.gpus - sum(host.footprint(run.job) * run.nodes.count(host.name) for run in gone)
    waits += [UNKNOWN_WAIT + busy] * (host.slots_when_empty(job) - len(waits))
    return waits[: job.workers]


def _of_quota(snapshot: Snapshot, job: Job, pool: str, now: float, barrier: Barrier) -> Reservation:
    runs = [
        run for run in snapshot.runs.values() if not run.stopping and counts_against(snapshot, run.job, job, barrier)
    ]
    ends = sorted((now if run.backfill_for == job.id else expected_end(run, now), run.job.id, run) for run in runs)
    with snapshot.trial():
        for end, _, run in ends:
            snapshot.charge(run.job, run.pool, -1)
            if end == inf or snapshot.ledger.barrier(job, pool) is None:
                return Reservation(job, end, barrier=barrier)
    return Reservation(job, inf, barrier=barrier)


def counts_against(snapshot: Snapshot, other: Job, barred: Job, barrier: Barrier) -> bool:
    """Whether `other` uses up the room that `barred` is waiting for."""
    if barrier.bar is Bar.PERSON_LIMIT and other.owner != barred.owner:
        return False
    if barrier.bar is Bar.TIER_CANNOT_BORROW and other.tier.can_borrow:
        return False
    path = snapshot.ledger.account(other, other.pools[0]).path
    return not barrier.tenant or any(account.tenant == barrier.tenant for account in path)
