"""Takes a node out of service for a stuck pod or a fatal GPU error (an XID), and puts it back."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.actions.attempts.transitions import Outcome, stop_if_running
from scheduling.models import Attempt, GpuFault, Node
from tenants.actions.audit import record
from tenants.actor import SCHEDULER, Actor


def quarantine_node(node: Node, attempt: Attempt) -> None:
    """Closes a node on which a pod of this attempt survived its kill, and so may still be using its GPUs."""
    node.stuck_run = attempt.key
    node.save(update_fields=["stuck_run"])
    record("node.quarantine", node, actor=SCHEDULER, note=f"A pod of {attempt} is still there after it was killed.")


def lift_quarantine(node: Node) -> None:
    """Reopens a node whose stuck pod has gone."""
    node.stuck_run = ""
    node.save(update_fields=["stuck_run"])
    record("node.reopen", node, actor=SCHEDULER, note="The stuck pod is gone.")


def describe_fault(fault: GpuFault) -> str:
    return f"XID {fault.xid} ({fault.meaning})"


@transaction.atomic
def report_fault(node: Node, gpu: str, xid: int, now: datetime) -> None:
    """Records a fatal XID, and closes the node. One that is already on record, even if cleared, changes nothing."""
    if not _lock_node(node.pk):
        return
    fault, is_new = GpuFault.objects.get_or_create(node=node, gpu=gpu, xid=xid, defaults={"seen_at": now})
    if is_new:
        Node.objects.filter(pk=node.pk).update(has_fault=True)
        record("node.fault", node, actor=SCHEDULER, note=f"{gpu} in {node.cluster} reported {describe_fault(fault)}.")


@transaction.atomic
def stop_for_gpu_fault(attempt: Attempt, fault: GpuFault, now: datetime, *, is_unaffected: bool) -> None:
    """Stops an attempt on a faulty node, so that its job restarts elsewhere without using a retry.

    If the attempt `is_unaffected`, because its own GPUs are known to be others, it may checkpoint first.
    """
    if is_unaffected:
        message = f"Node {fault.node} must be emptied: another GPU there reported {describe_fault(fault)}."
        job = stop_if_running(attempt, Outcome.DRAINED, message, now)
    else:
        message = f"A GPU of node {fault.node} reported {describe_fault(fault)}."
        job = stop_if_running(attempt, Outcome.GPU_FAULT, message, now, worked_until=now)
    if job:
        request_cycle(job.cluster_id)


@transaction.atomic
def clear_fault(fault: GpuFault, *, actor: Actor) -> None:
    """Clears a fault, and reopens the node if that was its last. Clearing it again changes nothing."""
    actor.require_admin()
    node = _lock_node(fault.node_id)
    if node and node.faults.open().filter(pk=fault.pk).update(cleared_at=timezone.now()):
        node.has_fault = node.faults.open().exists()
        node.save(update_fields=["has_fault"])
        record("node.clear_fault", node, actor=actor, note=f"{describe_fault(fault)} on {fault.gpu}.")
        request_cycle(node.cluster_id)


def _lock_node(node_id: int) -> Node | None:
    return Node.objects.select_for_update(no_key=True).filter(pk=node_id).first()
