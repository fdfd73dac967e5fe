"""Whose turn it is: by fair share down the tenant tree and, inside a team, by tier, a lead's order and age.

For the first hours of its wait a job also lets smaller ones by, since the room of one job starts up to eight of them.
"""

from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush

from scheduling.engine.ledger import Account
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.types import Job, Resources

DEEPEST_TREE = 5
QueueKey = tuple[str, Hashable]


def share(account: Account, total: Resources) -> float:
    """The part of the pool borrowed now, in the resource used most, and lately; over the tenant's weight."""
    if not total.gpus:
        return 0
    dominant = max(account.used / total.gpus, account.cpu / (total.cpu or 1), account.memory / (total.memory or 1))
    guaranteed = account.guaranteed / total.gpus
    lately = account.quota.past_use / total.gpus
    return (max(0, dominant - guaranteed) + max(0, lately - guaranteed)) / account.quota.weight


def team_shares(snapshot: Snapshot, job: Job, pool: str) -> tuple[float, ...]:
    """Of the job's department, and so on down to its team. The lowest is first."""
    total = snapshot.fleets[pool].measure
    shares = [share(account, total) for account in snapshot.ledger.account(job, pool).path]
    return *shares, *[0] * (DEEPEST_TREE - len(shares))


def _unhelpfulness(job: Job) -> int:
    """Among equals, a job that checkpoints goes first, and one that opts out of moves last."""
    return 2 if not job.movable else int(not job.checkpoints)


def head(queue: list[Job], now: float) -> Job | None:
    for job in queue:
        if job.not_before is None or job.not_before <= now:
            return job
    return None


def turns(snapshot: Snapshot, pool: str, now: float, eligible: Callable[[Job], bool]) -> Iterator[Job]:
    """The eligible jobs that accept this pool, in order, as the caller admits them.

    A job that the caller leaves waiting ends the turns of all of its shape, and of nobody else.
    """
    widest, tuning = snapshot.fleets[pool].widest, snapshot.tuning

    def lane(job: Job) -> int:
        # A gang may have had room under its limit kept for it, which a smaller job must not take at the last moment.
        is_early = job.total_gpus > widest and snapshot.ledger.is_bounded(job, pool)
        patience = tuning.short_patience if is_early else tuning.patience
        return min(job.total_gpus, widest) if job.queued_at > now - patience else 1

    def place_in_team(job: Job) -> tuple[float, ...]:
        return -job.tier.priority, -job.precedence, lane(job), job.submitted_at, _unhelpfulness(job), job.id

    lines: dict[str, list[tuple[tuple[float, ...], Job, QueueKey]]] = {}
    for key, queue in snapshot.queues.items():
        if pool in queue[0].pools and (job := head(queue, now)) and eligible(job):
            lines.setdefault(job.tenant, []).append((place_in_team(job), job, key))
    for line in lines.values():
        heapify(line)

    def standing(team: str) -> tuple[float, ...]:
        if len(lines) == 1:
            return ()
        job = lines[team][0][1]
        is_outsider = not snapshot.ledger.within_a_department(job, pool)
        return is_outsider, lane(job), *team_shares(snapshot, job, pool), _unhelpfulness(job), job.submitted_at, job.id

    teams = sorted((standing(team), team) for team in lines)
    admitted = False
    while teams:
        before, team = heappop(teams)
        # An admission raises the shares of a whole department, so a place in the heap may be out of date.
        if admitted and (current := standing(team)) > before:
            heappush(teams, (current, team))
            continue
        _, job, key = heappop(lines[team])
        if not admitted or eligible(job):
            yield job
        if job.id not in snapshot.waiting:
            admitted = True
            if following := head(snapshot.queues.get(key, []), now):
                heappush(lines[team], (place_in_team(following), following, key))
        if lines[team]:
            heappush(teams, (standing(team), team))
