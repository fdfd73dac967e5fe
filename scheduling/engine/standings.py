"""The order of a whole long queue by a few sorts, where giving each job its turn would take seconds.

Taking the least of several lines' first jobs, again and again, gives the same order as one sort of all their jobs, each
ranked as the worst before it in its line. This departs from `ordering.turns` only in details: jobs of one shape may
pass each other, and within a department it does not put first a job that the department's guarantee still covers.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from scheduling.engine.ledger import Account
from scheduling.engine.ordering import Line, Ranks
from scheduling.engine.snapshot import Snapshot
from scheduling.engine.types import Job

# Its ranks among the jobs of sibling tenants, whether it has to borrow, the size that it counts as, and its charge.
Entry = tuple[Ranks, bool, int, float, Job]


def in_rough_order(snapshot: Snapshot, pool: str, now: float) -> list[Job]:
    """Without those that are backing off."""
    by_team = defaultdict(list)
    for job in snapshot.waiting.values():
        if pool in job.pools and (job.not_before is None or job.not_before <= now):
            by_team[job.tenant].append(job)

    def below(account: Account) -> list[Entry]:
        if not account.children:
            return _of_team(Line(snapshot, pool, now, account.tenant, bool), by_team[account.tenant])
        return sorted((entry for child in account.children for entry in ranked(child)), key=itemgetter(0))

    def ranked(account: Account) -> list[Entry]:
        return _ranked(snapshot, pool, account, below(account))

    return [entry[-1] for entry in below(snapshot.ledger.roots[pool])] if by_team else []


def _of_team(line: Line, jobs: list[Job]) -> list[Entry]:
    """Those that its guarantee covers come first."""
    team, charge = line.account, line.fleet.charge
    used, unborrowable = team.used, team.unborrowable
    covered: list[Entry] = []
    borrowing: list[Entry] = []
    for place, job in sorted(zip(map(line.place, jobs), jobs, strict=True), key=itemgetter(0)):
        gpus, lane = charge(job), int(place[2])
        if (used if job.tier.can_borrow else unborrowable) + gpus <= team.guaranteed:
            used, unborrowable = used + gpus, unborrowable + gpus * (not job.tier.can_borrow)
            covered.append(((), False, lane, gpus, job))
        else:
            borrowing.append(((), True, lane, gpus, job))
    return covered + borrowing


def _ranked(snapshot: Snapshot, pool: str, account: Account, entries: Iterable[Entry]) -> list[Entry]:
    """By the tenant's share at each one's turn, which is `ordering.share` with all before it charged."""
    total = snapshot.fleets[pool].measure
    all_gpus, all_cpu, all_memory = total.gpus or 1, total.cpu or 1, total.memory or 1
    guaranteed, weight = account.guaranteed / all_gpus, account.quota.weight
    lately = max(0, account.quota.past_use / all_gpus - guaranteed)
    used, cpu, memory = account.used, account.cpu, account.memory
    is_department = bool(account.children)
    worst: Ranks = ()
    found = []
    for _, borrows, lane, gpus, job in entries:
        share = (max(guaranteed, used / all_gpus, cpu / all_cpu, memory / all_memory) - guaranteed + lately) / weight
        is_outsider = not is_department or used + gpus > account.guaranteed
        if (ranks := (borrows, is_outsider, lane, share, job.unhelpfulness, job.submitted_at, job.id)) > worst:
            worst = ranks
        found.append((worst, borrows, lane, gpus, job))
        used, cpu, memory = used + gpus, cpu + job.workers * job.cpu, memory + job.workers * job.memory
    return found
