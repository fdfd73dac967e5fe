"""Finds the gangs that would fit spread out and wait for a closer placement, so that their owners can be told."""

from collections.abc import Iterator

from scheduling.engine.explain.reasons import deferral_reason
from scheduling.engine.explain.wording import Reason
from scheduling.engine.placement.fit import place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.budget import sample
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import MAX_LOCALITY_CHECKS
from scheduling.engine.types import Job


def waiting_for_locality(snapshot: Snapshot, now: float) -> Iterator[tuple[Job, Reason]]:
    """Yields the oldest gang of each team and shape that waits only for a closer placement, with its pending reason.

    Of many gangs only a sample is examined, which changes from minute to minute.
    """
    for pool, pool_state in snapshot.pool_states.items():
        gangs = [
            job
            for job in snapshot.heads(pool)
            if job.gpu_workers > 1
            and job.total_gpus <= pool_state.free_gpus
            and not job.accepts_spread
            and (job.not_before or 0) <= now
        ]
        admission = Admission(snapshot, pool, now)
        for job in sample(gangs, MAX_LOCALITY_CHECKS, now):
            if snapshot.ledger.violation(job, pool) or not (nodes := place(snapshot, job, pool, now)):
                continue
            reason = deferral_reason(admission, job, nodes)
            if reason.code == "locality" and not admission.decide(job, may_preempt=False):
                yield job, reason
