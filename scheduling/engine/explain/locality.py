"""Finds the gangs that would fit spread out and wait for a closer placement, so that their owners can be told."""

from collections.abc import Iterator

from scheduling.engine.explain.reasons import deferral_reason
from scheduling.engine.explain.wording import Reason
from scheduling.engine.placement.fit import place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import Budget, sample
from scheduling.engine.queue.ordering import head
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import SEARCH_WORK
from scheduling.engine.types import Job


def waiting_for_locality(snapshot: Snapshot, now: float) -> Iterator[tuple[Job, Reason]]:
    """Yields the oldest gang of each team and shape that waits only for a closer placement, with its pending reason.

    The teams share a budget for this. It may cover only a sample of the gangs, which changes from minute to minute.
    """
    admissions = {pool: Admission(snapshot, pool, now) for pool in snapshot.pool_states}
    most_free = max((pool_state.free_gpus for pool_state in snapshot.pool_states.values()), default=0)
    heads = filter(None, (head(queue, now) for queue in snapshot.queues.values()))
    gangs = [job for job in heads if job.gpu_workers > 1 and job.total_gpus <= most_free and not job.accepts_spread]
    budget = Budget(snapshot.tuning.search_work, len({job.tenant for job in gangs}))
    for job in sample(gangs, snapshot.tuning.search_work // SEARCH_WORK, now):
        if budget.allows(job.tenant):
            before = snapshot.work
            reason = next(filter(None, (_locality_reason(admissions[pool], job) for pool in job.pools)), None)
            budget.spend(job.tenant, snapshot.work - before)
            if reason:
                yield job, reason


def _locality_reason(admission: Admission, job: Job) -> Reason | None:
    """Returns the job's pending reason in this pool, if the spread of the free nodes is all that keeps it out."""
    snapshot, pool = admission.snapshot, admission.pool
    if snapshot.ledger.violation(job, pool) or not (nodes := place(snapshot, job, pool, admission.now)):
        return None
    reason = deferral_reason(admission, job, nodes)
    return reason if reason.code == "locality" and not admission.decide(job, may_preempt=False) else None
