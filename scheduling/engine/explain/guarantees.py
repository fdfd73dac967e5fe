"""Finds the jobs that wait although their team's guarantee covers them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from scheduling.engine.state.quota import QuotaRule
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.types import Hold, Job


class GuaranteedWait(NamedTuple):
    """A job that waits inside its guarantee in a pool, and how long a reclaim for it may rightly take."""

    job: Job
    pool: str
    grace: float


def guaranteed_waits(snapshot: Snapshot, now: float, per_team: int) -> list[GuaranteedWait]:
    """Returns the held jobs that guarantees cover, and up to `per_team` of each team's queued jobs in each pool.

    Each job counts against the guarantee of those after it, so a backlog beyond the guarantee is left out.
    """
    found = [
        GuaranteedWait(hold.job, hold.pool, _longest_grace(snapshot, hold))
        for hold in snapshot.holds.values()
        if hold.job.id not in snapshot.runs and _is_covered(snapshot, hold)
    ]
    counted: set[int] = set()
    with snapshot.trial():
        for pool in snapshot.pool_states:
            for heads in snapshot.team_heads[pool].values():
                for job in islice(_covered(snapshot, pool, heads, counted, now), per_team):
                    snapshot.charge(job, pool)
                    counted.add(job.id)
                    found.append(GuaranteedWait(job, pool, job.tier.grace))
    return found


def _covered(snapshot: Snapshot, pool: str, heads: list[Job], counted: set[int], now: float) -> Iterator[Job]:
    """Yields a team's jobs for as long as its guarantee covers them, but for those that hold themselves up."""
    ledger = snapshot.ledger
    for oldest in (job for job in heads if ledger.within_guarantee(job, pool)):
        ready = (job for job in snapshot.queue_of(oldest) if (job.not_before or now) <= now)
        for job in (job for job in ready if job.id not in counted):
            violation = ledger.violation(job, pool)
            if not ledger.within_guarantee(job, pool) or (violation and violation.rule is QuotaRule.PERSON_LIMIT):
                break
            yield job


def _is_covered(snapshot: Snapshot, hold: Hold) -> bool:
    with snapshot.trial():
        snapshot.charge(hold.job, hold.pool, -1)
        return snapshot.ledger.within_guarantee(hold.job, hold.pool)


def _longest_grace(snapshot: Snapshot, hold: Hold) -> float:
    """Returns the longest grace period of the held job and the jobs that are stopping on its nodes."""
    hosts = filter(None, map(snapshot.pool_states[hold.pool].host, set(hold.nodes)))
    stopping = (snapshot.runs[pods.job_id].job for host in hosts for pods in host.terminating)
    return max(job.tier.grace for job in (hold.job, *stopping))
