"""Planning around the jobs for which the planner and the verifier disagree, which is a bug in Fairway."""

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
    """Plans and verifies on one snapshot, so that no refusal is due to changed rows, and sets refused jobs aside.

    Waiting jobs of a refused job's team and shape go with it, as the planner would only choose the next of them.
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
    passed = 0
    with snapshot.trial():
        try:
            for decision in verified(snapshot, decided.decisions, now):
                snapshot.apply(decision, now)
                passed += 1
        except Violation as violation:
            return decided.decisions[passed].job, str(violation)
    return None
