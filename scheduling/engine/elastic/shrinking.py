"""Keeps a smaller place for an elastic job that has been preempted, so that it restarts without queueing."""

from functools import partial

from scheduling.engine.decisions import Claim
from scheduling.engine.elastic.sizes import fastest_placement, is_contended
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.types import Run


def shrink(admission: Admission, run: Run) -> Claim | None:
    """Returns a claim on what is left for a stopping job, or None if that is less than its smallest size."""
    job = run.job_on_restart.smallest()
    if admission.blocking_quota_reservation(job):
        return None
    reserved = admission.blocking_node_reservation(job)
    avoid = reserved.hosts if reserved else NO_HOSTS
    find = partial(fastest_placement, admission.snapshot, job, run.pool, admission.now, job.workers, avoid)
    compact = is_contended(admission.snapshot, job, run.pool) and find(may_spread=False)
    nodes = compact or find(may_spread=True)
    return Claim(job.id, run.pool, nodes) if nodes else None
