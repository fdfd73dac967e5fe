"""Stopping one job for another, and keeping the place that this frees. For locked jobs, in the caller's transaction."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.actions.attempts import batches
from scheduling.actions.attempts.lifecycle import record_event
from scheduling.actions.attempts.preemption_evidence import QuotaEvidence
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.engine.decisions import PreemptionReason
from scheduling.models import Attempt, Hold, Job
from tenants.models import Pool

# A claimant is told of only by its team and size, since the victim's whole team reads this.
PREEMPTION_MESSAGES = {
    PreemptionReason.RECLAIM: "Reclaimed: it was borrowing, and {team} needed {gpus} of its guarantee.",
    PreemptionReason.TIER: "Preempted for a job of {gpus} in a higher tier of its own team.",
    PreemptionReason.FAIR_SHARE: "Preempted for fair share: {team}, which had borrowed less, needed {gpus}.",
    PreemptionReason.BACKFILL: "It was filling in for a job of {gpus} in {team}, which can now start.",
    PreemptionReason.MOVE: "Moved to make room for a job of {gpus} in {team}, with a new place held for it.",
}
CONSOLIDATION_MESSAGE = "Moved to bring its workers closer together, with a new place held for it."


def preemption_message(why: PreemptionReason, victim: Job, claimant: Job) -> str:
    return (
        CONSOLIDATION_MESSAGE
        if victim == claimant
        else PREEMPTION_MESSAGES[why].format(team=claimant.tenant, gpus=claimant.size)
    )


def preempt(
    victim: Job,
    why: PreemptionReason,
    claimant: Job,
    now: datetime,
    grounds: Sequence[QuotaEvidence] = (),
    attempt: Attempt | None = None,
) -> None:
    attempt = attempt or victim.attempts.live().get()
    attempt.reason, attempt.stopped_for, attempt.grounds = why, claimant, list(grounds)
    begin_stop(victim, attempt, Outcome.PREEMPTED, preemption_message(why, victim, claimant), now)


def create_hold(job: Job, pool: Pool, nodes: Sequence[str], now: datetime, device: str = "") -> None:
    batches.add(Hold(job=job, pool=pool, device=device, nodes=list(nodes), since=now))
    if job.state == Job.State.WAITING:
        record_event(job, "hold", f"A place in {pool} is held for it while other jobs leave.", now)


def release_hold(job: Job, now: datetime) -> None:
    batches.discard(Hold, "job", job.pk)
    record_event(job, "release", "The place that was held for it can no longer be had.", now)
