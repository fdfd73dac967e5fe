"""Preempts one job for another, and holds the freed nodes for the preemptor. The caller has locked the jobs.

Both sides' quota usage just before the preemption is stored with the victim, to settle disputes.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import build_event, lock_jobs
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.engine.decisions import PreemptionReason
from scheduling.engine.state.quota import Account, Ledger
from scheduling.models import Attempt, Hold, Job
from scheduling.models.job import JobQuerySet
from tenants.hardware.accelerators import round_gpus
from tenants.models import Pool

# The victim's whole team reads these, so they name only the preemptor's team and size.
PREEMPTION_MESSAGES = {
    PreemptionReason.RECLAIM: "Reclaimed: it was borrowing, and {team} needed {gpus} of its guarantee.",
    PreemptionReason.TIER: "Preempted for a job of {gpus} in a higher tier of its own team.",
    PreemptionReason.FAIR_SHARE: "Preempted for fair share: it was borrowing, and it was {team}'s turn for {gpus}.",
    PreemptionReason.BUDGET: "Preempted: past a hard budget its team has no guarantee, and {team} needed {gpus}.",
    PreemptionReason.BACKFILL: "It was filling in for a job of {gpus} in {team}, which can now start.",
    PreemptionReason.MOVE: "Moved to make room for a job of {gpus} in {team}, with a new place held for it.",
}
CONSOLIDATION_MESSAGE = "Moved to bring its workers closer together, with a new place held for it."


class QuotaEvidence(TypedDict):
    """One tenant's usage and quota in GPUs, as the engine counted them.

    `used` includes holds, and `guaranteed` may be less than the configured guarantee if the pool has shrunk.
    """

    side: Literal["victim", "claimant"]
    tenant: str
    used: float
    guaranteed: int
    limit: int | None


def collect_evidence(ledger: Ledger, pool: str, victim_team: str, preemptor_team: str) -> list[QuotaEvidence]:
    """Returns the figures of both teams, and of their departments below the nearest common one.

    A reclaim compares the departments too.
    """
    victim_path, preemptor_path = (ledger.accounts[pool][team].path for team in (victim_team, preemptor_team))
    sides: dict[Literal["victim", "claimant"], list[Account]] = {
        "victim": [victim_path[-1], *(above for above in victim_path[-2::-1] if above not in preemptor_path)],
        "claimant": [account for account in preemptor_path[::-1] if account not in victim_path],
    }
    return [
        QuotaEvidence(
            side=side,
            tenant=each.tenant,
            used=round_gpus(each.used),
            guaranteed=each.guaranteed,
            limit=each.quota.limit,
        )
        for side, accounts in sides.items()
        for each in accounts
    ]


def preemption_message(why: PreemptionReason, victim: Job, preemptor: Job, workers: int | None = None) -> str:
    """Returns what the victim's team is told of a preemption. An elastic preemptor takes that many `workers`."""
    return (
        CONSOLIDATION_MESSAGE
        if victim == preemptor
        else PREEMPTION_MESSAGES[why].format(
            team=preemptor.tenant, gpus=preemptor.size_at(workers or preemptor.workers)
        )
    )


def preempt(
    changes: Changes,
    victim: Job,
    attempt: Attempt,
    why: PreemptionReason,
    preemptor: Job,
    now: datetime,
    evidence: Sequence[QuotaEvidence] = (),
    workers: int | None = None,
    *,
    is_oversized: bool = False,
) -> None:
    """Gives the victim's live attempt notice, and records for which job and on what evidence."""
    changes.update(attempt, reason=why, stopped_for=preemptor, grounds=list(evidence))
    message = preemption_message(why, victim, preemptor, workers)
    if is_oversized and why is PreemptionReason.RECLAIM:
        message += " It took more than its GPUs’ share of a node, which counts as borrowing in any tier."
    if victim.min_workers and attempt.workers > victim.min_workers and why is not PreemptionReason.MOVE:
        message += " It goes on with fewer workers if there is room for them."
    begin_stop(changes, victim, attempt, Outcome.PREEMPTED, message, now)


def stop_to_grow(changes: Changes, job: Job, attempt: Attempt, workers: int, now: datetime) -> None:
    """Gives an elastic job's live attempt notice, so that the job can restart with more workers."""
    changes.update(attempt, reason=Attempt.Reason.RESIZE)
    message = f"There is room for it to grow from {attempt.workers:,} to {workers:,} workers."
    begin_stop(changes, job, attempt, Outcome.RESIZED, message, now)


def create_hold(changes: Changes, job: Job, pool: Pool, nodes: Sequence[str], now: datetime, device: str = "") -> None:
    """Holds these nodes for a preemptor, or for a job that is moved or resized, until the jobs on them have left."""
    changes.insert(Hold(job=job, pool=pool, device=device, nodes=list(nodes), since=now))
    if job.state == Job.State.WAITING:
        changes.insert(build_event(job, "hold", f"A place in {pool} is held for it while other jobs leave.", now))
    elif job.min_workers:
        text = f"A place is held for it to go on with {job.describe_workers(len(nodes))}."
        changes.insert(build_event(job, "hold", text, now))


def release_hold(changes: Changes, job: Job, now: datetime) -> None:
    """Gives up the nodes that were held for a job, which can no longer start on them."""
    changes.delete(Hold, job_id=job.pk)
    changes.insert(build_event(job, "release", "The place that was held for it can no longer be had.", now))


def release_holds(jobs: JobQuerySet, now: datetime) -> None:
    """Locks those of these jobs that have a hold, and releases each."""
    with Changes() as changes:
        for job in lock_jobs(list(jobs.filter(hold__isnull=False).values_list("pk", flat=True))).values():
            release_hold(changes, job, now)
