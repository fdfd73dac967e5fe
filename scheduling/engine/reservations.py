"""Keeping a job that has waited long from being overtaken for ever.

A pool has one reservation of nodes. An overdue job gets it when its team's turn comes by fair share, and keeps it until
it starts. Its nodes are chosen afresh in each cycle as those nearest to free, so it drifts to whatever empties first.
"""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import inf
from operator import attrgetter

from scheduling.engine.auction import seatings
from scheduling.engine.costs import allowance, spread_cost, waits_for_luck
from scheduling.engine.feasibility import never_in_pool
from scheduling.engine.fleet import Host
from scheduling.engine.ledger import ACROSS_POOLS, Bar, Barrier
from scheduling.engine.neighbourhoods import Neighbourhood
from scheduling.engine.ordering import team_shares
from scheduling.engine.placement import usable
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.topology import loosenings, ranked, spread
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Job, Run

UNKNOWN_WAIT = 1e9  # ranks a host whose jobs have no time limits after any whose end is known
LONGEST_WAITING = 2  # of each team's jobs, and of its gangs: in a long queue, those that may reserve
MOST_TRIED = 4  # jobs, for the reservation of a crowded cluster's nodes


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

    def gap(self, now: float, tuning: Tuning) -> float:
        """About the longest time limit that `ends_first`."""
        return self.ready_at - now if self.ready_at < inf else tuning.backfill_horizon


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
    heads = _longest_waiting(snapshot, pool, now) if snapshot.has_long_queue else snapshot.heads(pool)
    due = [(at, job.id, job) for job in heads if (at := overdue_at(snapshot, job, pool)) <= now]
    return [job for _, _, job in sorted(due)]


def _longest_waiting(snapshot: Snapshot, pool: str, now: float) -> list[Job]:
    """A few of each team's. One more has a turn for a sweep's period, in case those can never start."""
    widest, period = snapshot.fleets[pool].widest, int(now // snapshot.tuning.sweep_every)
    found: dict[int, Job] = {}
    for line in filter(None, snapshot.lines.get(pool, {}).values()):
        by_wait = sorted(line, key=attrgetter("queued_at"))
        gangs = islice((job for job in by_wait if job.total_gpus > widest), LONGEST_WAITING)
        found |= {job.id: job for job in (*by_wait[:LONGEST_WAITING], *gangs, line[period % len(line)])}
    return list(found.values())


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
    if snapshot.has_long_queue and (holder := _holder(snapshot, pool, now)):
        allowed.append(holder)
    if not any(run.job.time_limit for run in snapshot.foreseeable.values()):  # no end is known, so spare the search
        allowed = [job for job in allowed if not waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning)]
    of_nodes = _for_whose_turn(snapshot, pool, now, allowed) if allowed else None
    return [*found.values(), *filter(None, [of_nodes])]


def _holder(snapshot: Snapshot, pool: str, now: float) -> Job | None:
    """The job that has the reservation of nodes, if it may keep that."""
    job = snapshot.waiting.get(snapshot.reserved_for.get(pool, -1))
    if job and overdue_at(snapshot, job, pool) <= now and not snapshot.ledger.barrier(job, pool):
        return job if _first_open_pool(snapshot, job) == pool else None
    return None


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
    lines = {team: line for team, line in snapshot.lines[pool].items() if line}
    standing = {team: team_shares(snapshot, line[0], pool) for team, line in lines.items()}
    by_standing = sorted(lines, key=standing.__getitem__, reverse=True)
    in_turn = sorted(allowed, key=lambda job: standing[job.tenant])
    for job in _few_of(in_turn, snapshot, now) if snapshot.is_crowded else in_turn:
        while standing[by_standing[-1]] < standing[job.tenant]:
            if any(map(partial(_is_newcomer, snapshot, pool, now), lines[by_standing.pop()])):
                return None
        if reservation := _of_nodes(snapshot, job, pool, now):
            return reservation
    return None


def _few_of(jobs: list[Job], snapshot: Snapshot, now: float) -> list[Job]:
    """The first, and one more that changes with each sweep's period."""
    rest = jobs[MOST_TRIED - 1 :]
    return jobs[: MOST_TRIED - 1] + (rest and [rest[int(now // snapshot.tuning.sweep_every) % len(rest)]])


def _is_newcomer(snapshot: Snapshot, pool: str, now: float, job: Job) -> bool:
    """Whether it could start, but cannot reserve yet."""
    is_new = overdue_at(snapshot, job, pool) > now or waits_for_luck(job, snapshot.fleets[pool], now, snapshot.tuning)
    return is_new and not snapshot.ledger.barrier(job, pool)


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
    if snapshot.is_large(pool):
        return _likeliest_of_many(snapshot, job, pool, now)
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


def _likeliest_of_many(snapshot: Snapshot, job: Job, pool: str, now: float) -> list[Host]:
    ends = sorted(
        (now if run.backfill_for == job.id else expected_end(run, now), job_id, run)
        for job_id, run in snapshot.foreseeable.items()
        if run.pool == pool
    )
    soonest = [run for end, _, run in ends if end < inf]
    hosts: set[Host] = set()
    for admits in (lambda host: not _is_settled(host, job, now, snapshot.tuning), lambda host: True):
        around = Neighbourhood(snapshot, job, pool, now, admits, looseness=len(snapshot.levels))
        hosts.update(around.after(soonest))
        if sum(host.slots_when_drained(job) for host in hosts) >= job.workers:
            break
    else:  # the rest are full, and have no job whose end is known
        others = (host for host in snapshot.fleets[pool].schedulable if usable(snapshot, host, job, now))
        unsettled_first = sorted(others, key=lambda host: _is_settled(host, job, now, snapshot.tuning))
        hosts.update(islice((host for host in unsettled_first if host.slots_when_drained(job)), job.workers))
    return sorted(hosts, key=attrgetter("order"))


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
    is_its_teams = barrier.tenant == job.tenant
    ledgers = (snapshot.ledger.accounts[name] for name, fleet in snapshot.fleets.items() if name == fleet.family)
    among = (
        [run for each in ledgers for run in each[job.tenant].runs.values()] if is_its_teams else snapshot.runs.values()
    )
    runs = [run for run in among if not run.stopping and counts_against(snapshot, run.job, job, barrier)]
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
