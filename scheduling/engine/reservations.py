"""Keeping a job that has waited long from being overtaken for ever.

A pool has one reservation of nodes. An overdue job gets it when its team's turn comes by fair share, and keeps it until
it starts. Its nodes are chosen afresh in each cycle as those nearest to free, so it drifts to whatever empties first.
"""

from dataclasses import dataclass
from functools import partial
from math import inf

from scheduling.engine.auction import seatings
from scheduling.engine.costs import allowance, spread_cost, waits_for_luck
from scheduling.engine.feasibility import never_in_pool
from scheduling.engine.fleet import Host
from scheduling.engine.ledger import ACROSS_POOLS, Bar, Barrier
from scheduling.engine.ordering import team_shares
from scheduling.engine.placement import usable
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import loosenings, ranked, spread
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


def overdue_at(snapshot: Snapshot, job: Job, pool: str) -> float:
    """When it may first have a reservation."""
    fleet = snapshot.fleets[pool]
    is_gang = fleet.devices(job) > fleet.widest
    patience = snapshot.tuning.short_patience if is_gang else snapshot.tuning.patience
    return max(job.queued_at + patience, job.not_before or 0)


def overdue(snapshot: Snapshot, pool: str, now: float) -> list[Job]:
    """The oldest of each shape that has waited too long, in the order in which they became overdue."""
    due = [
        (at, queue[0].id, queue[0])
        for queue in snapshot.queues.values()
        if pool in queue[0].pools and (at := overdue_at(snapshot, queue[0], pool)) <= now
    ]
    return [job for _, _, job in sorted(due)]


def reserve(snapshot: Snapshot, pool: str, now: float) -> list[Reservation]:
    """Nodes for one overdue job that quota allows; and for each limit, room for the first that it bars."""
    found: dict[tuple[Bar, str, str | None], Reservation] = {}
    allowed = []
    for home in snapshot.fleets:
        for job in overdue(snapshot, home, now):
            barrier = snapshot.ledger.barrier(job, home)
            if home == pool and barrier is None and _first_open_pool(snapshot, job) == pool:
                allowed.append(job)
                barrier = _guarantee_in_use(snapshot, job, pool, now)
            is_elsewhere = snapshot.fleets[home].family != snapshot.fleets[pool].family
            if barrier is None or (is_elsewhere and barrier.bar not in ACROSS_POOLS):
                continue
            key = barrier.bar, barrier.tenant, job.owner if barrier.bar is Bar.PERSON_LIMIT else None
            if key not in found and (reservation := _of_quota(snapshot, job, home, now, barrier)):
                found[key] = reservation
    if not any(run.job.time_limit for run in snapshot.foreseeable.values()):  # no end is known, so spare the search
        allowed = [job for job in allowed if not waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning)]
    of_nodes = _for_whose_turn(snapshot, pool, now, allowed) if allowed else None
    return [*found.values(), *filter(None, [of_nodes])]


def _guarantee_in_use(snapshot: Snapshot, job: Job, pool: str, now: float) -> Barrier | None:
    """A job that cannot borrow its way in gains the right to reclaim only if its teammates leave it the guarantee."""
    team, wanted = snapshot.ledger.account(job, pool), snapshot.fleets[pool].charge(job)
    if now - job.queued_at >= snapshot.tuning.long_patience and wanted <= team.guaranteed < team.used + wanted:
        return Barrier(Bar.LIMIT, team.tenant, team.used, wanted, team.guaranteed)
    return None


def _for_whose_turn(snapshot: Snapshot, pool: str, now: float, allowed: list[Job]) -> Reservation | None:
    """Going by age alone would hand every freed node to the team with the longest backlog."""
    for job in allowed:
        if job.id == snapshot.reserved_for.get(pool) and (kept := _of_nodes(snapshot, job, pool, now)):
            return kept
    standing = partial(team_shares, snapshot, pool=pool)
    newcomers = [
        standing(job)
        for queue in snapshot.queues.values()
        if pool in (job := queue[0]).pools
        and (overdue_at(snapshot, job, pool) > now or waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning))
        and not snapshot.ledger.barrier(job, pool)
    ]
    for job in sorted(allowed, key=standing):
        if newcomers and min(newcomers) < standing(job):
            break
        if reservation := _of_nodes(snapshot, job, pool, now):
            return reservation
    return None


def expected_end(run: Run, now: float) -> float:
    end = run.started_at + (run.job.time_limit or inf)
    return end if end >= now else inf


def _first_open_pool(snapshot: Snapshot, job: Job) -> str | None:
    """A job reserves in one pool only."""
    if len(job.pools) == 1:
        return job.pools[0]
    unbarred = (pool for pool in job.pools if not snapshot.ledger.barrier(job, pool))
    return next((pool for pool in unbarred if _could_run(snapshot, job, pool)), None)


def _could_run(snapshot: Snapshot, job: Job, pool: str) -> bool:
    return snapshot.fleets[pool].could_be_drained_for(job) and never_in_pool(snapshot, job, pool) is None


def _of_nodes(snapshot: Snapshot, job: Job, pool: str, now: float) -> Reservation | None:
    fleet = snapshot.fleets[pool]
    hosts = _likeliest(snapshot, job, pool, now)
    waits = {host: places for host in hosts if (places := _waits(host, job, now, snapshot.tuning))}
    # A preferred gang takes whichever nodes empty first, and is brought together by moves when it starts.
    options = seatings(waits, job.workers, loosenings(fleet, job)[-1])
    if not options:
        return None
    counts = options[0][1]
    toll = spread_cost(job, fleet.pool, spread(fleet, job, ranked(counts)), snapshot.tuning)
    if toll > allowance(job, now, snapshot.tuning):
        return None  # it would not start that far spread out yet, and the nodes would stand idle
    longest = max(waits[host][count - 1] for host, count in counts.items())
    if longest >= UNKNOWN_WAIT and waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning):
        return None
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
            places += host.slots(job) if _is_settled(host, job, now, snapshot.tuning) else host.slots_when_drained(job)
    return sorted((host for host in hosts if usable(snapshot, host, job, now)), key=lambda host: host.order)


def _is_settled(host: Host, waiting: Job, now: float, tuning: Tuning) -> bool:
    """Whether it has a job that has run for long and has no end in sight, and so is a poor one to wait for."""
    long = tuning.long_patience if now - waiting.queued_at >= tuning.long_patience else tuning.settled_after
    return any(now - run.started_at > long and not run.job.time_limit for run in host.runs.values())


def _waits(host: Host, job: Job, now: float, tuning: Tuning) -> list[float]:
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
    busy += host.size * _is_settled(host, job, now, tuning)
    waits += [UNKNOWN_WAIT + busy] * (host.slots_when_drained(job) - len(waits))
    return waits[: job.workers]


def _of_quota(snapshot: Snapshot, job: Job, pool: str, now: float, barrier: Barrier) -> Reservation | None:
    if (
        barrier.bar in (Bar.BUDGET, Bar.IDLE_GPUS)
        or barrier.wanted > barrier.allowed
        or not _could_run(snapshot, job, pool)
    ):
        return None
    ready_at = _room_under(snapshot, job, pool, now, barrier)
    if (
        ready_at == inf
        and barrier.tenant != job.tenant
        and waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning)
    ):
        return None  # it would hold up other teams
    return Reservation(job, ready_at, barrier=barrier)


def _room_under(snapshot: Snapshot, job: Job, pool: str, now: float, barrier: Barrier) -> float:
    """When time limits will have lifted the barrier."""
    if snapshot.ledger.barrier(job, pool) is None:
        return inf  # the barrier is its guarantee, which the ledger does not enforce
    runs = [
        run for run in snapshot.runs.values() if not run.stopping and counts_against(snapshot, run.job, job, barrier)
    ]
    ends = sorted((now if run.backfill_for == job.id else expected_end(run, now), run.job.id, run) for run in runs)
    with snapshot.trial():
        for end, _, run in ends:
            snapshot.charge(run.job, run.pool, -1)
            if end == inf or snapshot.ledger.barrier(job, pool) is None:
                return end
    return inf


def counts_against(snapshot: Snapshot, other: Job, barred: Job, barrier: Barrier) -> bool:
    """Whether `other` uses up the room that `barred` is waiting for."""
    if barrier.bar is Bar.PERSON_LIMIT and other.owner != barred.owner:
        return False
    if barrier.bar is Bar.TIER_CANNOT_BORROW and other.tier.can_borrow:
        return False
    path = snapshot.ledger.account(other, other.pools[0]).path
    return not barrier.tenant or any(account.tenant == barrier.tenant for account in path)
