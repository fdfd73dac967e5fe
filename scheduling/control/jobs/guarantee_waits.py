"""Notes since when jobs have waited inside their guarantees, so that admins can be shown those that wait too long."""

from datetime import datetime

from scheduling.engine.explain.guarantees import guaranteed_waits
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import ClusterStatus
from scheduling.models.cluster import GuaranteeWait

MAX_PER_TEAM = 10  # in each pool; the record is read in every cycle


def track_guarantee_waits(snapshot: Snapshot, status: ClusterStatus, now: datetime) -> list[GuaranteeWait]:
    """Returns the new value of `status.guarantee_waits`, in a periodic cycle.

    A job that was a borrower at the last such cycle is counted from now, however long it has been in the queue.
    """
    known = {wait["job"]: wait["since"] for wait in status.guarantee_waits}
    waits, moment = [], now.timestamp()
    for job, pool, grace in guaranteed_waits(snapshot, moment, MAX_PER_TEAM):
        is_new = job.queued_at >= snapshot.periodic_cycle_at
        since = max(job.queued_at, job.not_before or 0, known.get(job.id, 0 if is_new else moment))
        quota_pool = snapshot.pool_states[pool].quota_pool
        waits.append(GuaranteeWait(job=job.id, pool=quota_pool, since=since, grace_s=grace))
    return waits
