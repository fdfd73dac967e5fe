"""Keeps a smaller place for an elastic job that has been preempted, so that it restarts without queueing."""

from scheduling.engine.decisions import Claim
from scheduling.engine.elastic.sizes import largest_placement
from scheduling.engine.queue.admission import NO_HOSTS, Admission
from scheduling.engine.types import Run


def shrink(admission: Admission, run: Run) -> Claim | None:
    """Returns a claim on what is left for a stopping job, or None if that is less than its smallest size."""
    job = run.job_on_restart.smallest()
    if admission.blocking_quota_reservation(job):
        return None
    reserved = admission.blocking_node_reservation(job)
    avoid = reserved.hosts if reserved else NO_HOSTS
    nodes = largest_placement(admission.snapshot, job, run.pool, admission.now, job.workers, avoid)
    return Claim(job.id, run.pool, nodes) if nodes else None
