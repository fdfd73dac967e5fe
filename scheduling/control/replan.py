"""Plans around the jobs on which the planner and the verifier disagree. Each such job shows a bug in Fairway."""

from dataclasses import dataclass

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Plan
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation

MAX_PLANS = 5  # in one cycle, as each takes as long as the cycle's own


@dataclass(frozen=True)
class Replanned:
    plan: Plan
    refusals: dict[int, str]  # by job, the verifier's words


def plan_around_refusals(snapshot: Snapshot, now: float) -> Replanned:
    """Plans and verifies repeatedly, leaving out each job whose decision is refused.

    Both use one snapshot, so no refusal is due to changed rows. Waiting jobs of a refused job's team and shape are left
    out with it, as the planner would only choose the next of them.
    """
    refusals: dict[int, str] = {}
    for _ in range(MAX_PLANS):
        decided = plan(snapshot, now)
        if (refusal := _first_refusal(snapshot, decided, now)) is None:
            break
        job_id, refusals[job_id] = refusal
        if job_id not in snapshot.waiting:
            break
        for job in list(snapshot.queue_of(snapshot.waiting[job_id])):
            snapshot.dequeue(job)
    return Replanned(decided, refusals)


def _first_refusal(snapshot: Snapshot, decided: Plan, now: float) -> tuple[int, str] | None:
    """Returns the job of the first decision that the verifier refuses, and the verifier's message."""
    passed = 0
    with snapshot.trial():
        try:
            for decision in verified(snapshot, decided.decisions, now):
                snapshot.apply(decision, now)
                passed += 1
        except Violation as violation:
            return decided.decisions[passed].job, str(violation)
    return None
