"""The transitions of a scale-up request. Only the cluster's control cycle makes them, in its lease's transaction."""

from datetime import datetime, timedelta
from itertools import takewhile

from django.db.models import Max

from scheduling.actions.attempts.lifecycle import record_event
from scheduling.engine.autoscaling.requests import ScaleUpRequest
from scheduling.models import Job, Node, ScaleUp
from tenants.actions.audit import record
from tenants.actor import SCHEDULER
from tenants.formats.units import rough_duration
from tenants.models import Pool

State = ScaleUp.State
FIRST_BACKOFF, MAX_BACKOFF = timedelta(minutes=5), timedelta(hours=1)
MAX_DOUBLINGS = 4


def request_scale_up(job: Job, pool: Pool, request: ScaleUpRequest, node_gpus: int, now: datetime) -> ScaleUp:
    """Creates the request for the nodes that a waiting job lacks. The cycle then sends it to the autoscaler."""
    row = ScaleUp.objects.create(
        job=job,
        pool=pool,
        provisioning_class=pool.provisioning_class,
        nodes=request.nodes,
        node_gpus=node_gpus,
        counts_on=list(request.counts_on),
        newest_node=Node.objects.aggregate(newest=Max("pk"))["newest"] or 0,
        requested_at=now,
        deadline=now + timedelta(seconds=pool.grow_deadline_s),
    )
    workers = job.describe_workers(job.min_workers) if job.min_workers else "all its workers"
    text = f"Asked the autoscaler for room for {workers}, which takes {row.size} in {pool}."
    _record_step(row, "request", text, now)
    return row


def mark_sent(row: ScaleUp) -> None:
    """Records that the request exists in the cluster."""
    row.is_sent = True
    row.save(update_fields=["is_sent"])


def mark_removed(row: ScaleUp) -> None:
    """Records that the request, which has ended, no longer exists in the cluster."""
    row.is_removed = True
    row.save(update_fields=["is_removed"])


def record_progress(row: ScaleUp, message: str) -> None:
    """Stores the autoscaler's latest message about the request."""
    row.message = message
    row.save(update_fields=["message"])


def record_arrived_nodes(row: ScaleUp, names: list[str], newest_node: int) -> None:
    """Stores which new nodes are reserved for the request's job, and the newest node considered so far."""
    row.arrived, row.newest_node = names, newest_node
    row.save(update_fields=["arrived", "newest_node"])


def mark_provisioned(row: ScaleUp, now: datetime) -> None:
    """Records that the autoscaler has provisioned the nodes."""
    row.state, row.provisioned_at, row.message = State.PROVISIONED, now, ""
    row.save()
    _record_step(row, "provision", f"The autoscaler has provisioned its room in {row.pool}.", now)


def end_scale_up(row: ScaleUp, state: State, message: str, now: datetime) -> None:
    """Ends the request as used, withdrawn or failed. After a failure, the next request waits for a back-off."""
    row.state, row.ended_at, row.message = state, now, message
    if state is State.FAILED:
        row.retry_at = now + (backoff := _backoff(row))
        message += f" It may ask again in {rough_duration(backoff.total_seconds())}."
    row.save()
    verb = {State.USED: "use", State.WITHDRAWN: "withdraw", State.FAILED: "fail"}[state]
    _record_step(row, verb, message, now)


def _backoff(row: ScaleUp) -> timedelta:
    """Returns the wait after a failure, which doubles with each of the team's consecutive failures in the pool."""
    earlier = ScaleUp.objects.filter(pool=row.pool, job__tenant=row.job.tenant, state__in=(State.USED, State.FAILED))
    states = earlier.order_by("-ended_at").values_list("state", flat=True)[:MAX_DOUBLINGS]
    failures = len(list(takewhile(lambda state: state == State.FAILED, states)))
    return min(MAX_BACKOFF, FIRST_BACKOFF * (1 << failures))


def _record_step(row: ScaleUp, verb: str, text: str, now: datetime) -> None:
    """Records a step of the request in the audit log and on its job's timeline."""
    figures = {"job": row.job_id, "nodes": row.nodes, "gpus": row.gpus}
    record(f"scale_up.{verb}", row, actor=SCHEDULER, tenant=row.job.tenant, new=figures, note=text)
    record_event(row.job, "scale_up", text, now)
