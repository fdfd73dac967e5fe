"""Stopping one job for another, and keeping the place that this frees. For locked jobs, in the caller's transaction."""

from collections.abc import Sequence
from datetime import datetime

from scheduling.actions.attempts import batch
from scheduling.actions.attempts.lifecycle import note
from scheduling.actions.attempts.preemption_evidence import Ground
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.engine.decisions import PreemptionReason
from scheduling.models import Attempt, Hold, Job
from tenants.models import Pool

# A claimant is told of only by its team and size, since the victim's whole team reads this.
STOPPED_BECAUSE = {
    PreemptionReason.RECLAIM: "Reclaimed: it was borrowing, and {team} needed {gpus} of its guarantee.",
    PreemptionReason.TIER: "Preempted for a job of {gpus} in a higher tier of its own team.",
    PreemptionReason.FAIR_SHARE: "Preempted for fair share: {team}, which had borrowed less, needed {gpus}.",
    PreemptionReason.BACKFILL: "It was filling in for a job of {gpus} in {team}, which can now start.",
    PreemptionReason.MOVE: "Moved to make room for a job of {gpus} in {team}, with a new place held for it.",
}
REGATHERED = "Moved to bring its workers closer together, with a new place held for it."


def stop_message(why: PreemptionReason, victim: Job, claimant: Job) -> str:
    return REGATHERED if victim == claimant else STOPPED_BECAUSE[why].format(team=claimant.tenant, gpus=claimant.size)


def preempt(
    victim: Job,
    why: PreemptionReason,
    claimant: Job,
    now: datetime,
    grounds: Sequence[Ground] = (),
    attempt: Attempt | None = None,
) -> None:
    attempt = attempt or victim.attempts.live().get()
    attempt.reason, attempt.stopped_for, attempt.grounds = why, claimant, list(grounds)
    begin_stop(victim, attempt, Outcome.PREEMPTED, stop_message(why, victim, claimant), now)


def hold_place(job: Job, pool: Pool, nodes: Sequence[str], now: datetime, device: str = "") -> None:
    batch.add(Hold(job=job, pool=pool, device=device, nodes=list(nodes), since=now))
    if job.state == Job.State.WAITING:
        note(job, "hold", f"A place in {pool} is held for it while other jobs leave.", now)


def release_place(job: Job, now: datetime) -> None:
    batch.discard(Hold, "job", job.pk)
    note(job, "release", "The place that was held for it can no longer be had.", now)
