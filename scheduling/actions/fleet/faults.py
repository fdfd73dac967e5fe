"""Taking a node out of service for a fatal XID, and putting it back."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import lock, wake
from scheduling.actions.attempts.transitions import Outcome, begin_stop
from scheduling.models import Attempt, GpuFault, Node
from tenants.actions.audit import record
from tenants.actor import SCHEDULER, Actor


def describe(fault: GpuFault) -> str:
    return f"XID {fault.xid} ({fault.meaning})"


@transaction.atomic
def report_fault(node: Node, gpu: str, xid: int, now: datetime) -> None:
    """One that is on record already, cleared or not, changes nothing."""
    if not _lock(node.pk):
        return
    fault, is_new = GpuFault.objects.get_or_create(node=node, gpu=gpu, xid=xid, defaults={"seen_at": now})
    if is_new:
        Node.objects.filter(pk=node.pk).update(has_fault=True)
        record("node.fault", node, actor=SCHEDULER, note=f"{gpu} in {node.cluster} reported {describe(fault)}.")


@transaction.atomic
def restart_elsewhere(attempt: Attempt, fault: GpuFault, now: datetime, *, is_sound: bool) -> None:
    """`is_sound`: its own GPUs are known to be others, so it may save first. Neither way uses a retry."""
    job = lock(attempt.job_id)
    if running := job.attempts.live().filter(pk=attempt.pk, outcome="").first():
        if is_sound:
            message = f"Node {fault.node} must be emptied: another GPU there reported {describe(fault)}."
            begin_stop(job, running, Outcome.DRAINED, message, now)
        else:
            message = f"A GPU of node {fault.node} reported {describe(fault)}."
            begin_stop(job, running, Outcome.GPU_FAULT, message, now, worked_until=now)
        wake(job.cluster_id)


@transaction.atomic
def clear_fault(fault: GpuFault, *, actor: Actor) -> None:
    """The node reopens with its last fault. Clearing twice changes nothing."""
    actor.require_admin()
    node = _lock(fault.node_id)
    if node and node.faults.open().filter(pk=fault.pk).update(cleared_at=timezone.now()):
        node.has_fault = node.faults.open().exists()
        node.save(update_fields=["has_fault"])
        record("node.clear_fault", node, actor=actor, note=f"{describe(fault)} on {fault.gpu}.")
        wake(node.cluster_id)


def _lock(node_id: int) -> Node | None:
    return Node.objects.select_for_update(no_key=True).filter(pk=node_id).first()
