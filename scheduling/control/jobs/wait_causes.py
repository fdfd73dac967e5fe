"""Records for reports why each shape of job waits. A queue that stands still writes only a time on the status row."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import inf

from scheduling.control.lease import Lease
from scheduling.engine.decisions import Decision
from scheduling.engine.explain.causes import wait_causes
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import CauseSpan, Job
from scheduling.models.history import SHAPE, TRUSTED_FOR, shape_key
from tenants.models import Cluster


def record_causes(
    cluster: Cluster, snapshot: Snapshot, applied: Sequence[Decision], now: datetime, lease: Lease
) -> datetime | None:
    """Ends and begins the spans whose cause has changed, and returns the time to store as `causes_at`.

    A periodic cycle looks at every shape, and other cycles only at those that have just joined the queue.
    """
    last = lease.status.causes_at or now
    has_lapsed = now - last > TRUSTED_FOR
    is_full = has_lapsed or snapshot.is_periodic_cycle_due(now.timestamp())
    with snapshot.trial():
        for decision in applied:
            snapshot.apply(decision, now.timestamp())
        found = _by_shape(cluster, snapshot, now, -inf if is_full else last.timestamp())
    if not (found or is_full):
        return lease.status.causes_at
    ended = []
    for pk, shape, cause in cluster.cause_spans.filter(until=None).values_list("pk", "shape", "cause"):
        current = found.get(shape)
        if has_lapsed:
            ended.append(pk)
        elif current and current.cause == cause:
            del found[shape]
        elif current or is_full:
            ended.append(pk)
            if current:
                current.since = now
    for span in found.values():
        span.since = now if has_lapsed else min(now, max(span.since, last))
    if ended or found:
        with lease.writing(causes_at=now):
            CauseSpan.objects.filter(pk__in=ended).update(until=last if has_lapsed else now)
            CauseSpan.objects.bulk_create(found.values())
    return now


def _by_shape(cluster: Cluster, snapshot: Snapshot, now: datetime, queued_since: float) -> dict[str, CauseSpan]:
    """Returns an unsaved span for each shape, which begins when its oldest job was queued."""
    firsts = [(jobs[0], cause) for jobs, cause in wait_causes(snapshot, now.timestamp(), queued_since)]
    rows = Job.objects.filter(pk__in=[job.id for job, _ in firsts]).values_list("pk", "tenant", *SHAPE)
    shapes = {pk: (tenant_id, shape_key(columns)) for pk, tenant_id, *columns in rows}
    spans: dict[str, CauseSpan] = {}
    for job, cause in firsts:
        (tenant_id, shape), since = shapes[job.id], datetime.fromtimestamp(job.queued_at, UTC)
        spans.setdefault(shape, CauseSpan(cluster=cluster, tenant_id=tenant_id, shape=shape, cause=cause, since=since))
    return spans
