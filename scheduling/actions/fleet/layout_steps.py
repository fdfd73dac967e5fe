"""The transitions of a layout step, which is the MIG reconfiguration of one node, and of that node with it.

A step goes from queued through draining, publishing and applying to done. The caller has locked the step's change.
"""

from datetime import datetime, timedelta

from django.db.models import QuerySet

from scheduling.actions.attempts.transitions import Outcome, stop_if_running
from scheduling.models import Attempt, LayoutChange, LayoutStep, Node
from tenants.actions.audit import record
from tenants.actor import SCHEDULER

State, Reconfiguration = LayoutStep.State, Node.Reconfiguration


def lock_change(change_id: int) -> LayoutChange:
    return LayoutChange.objects.select_for_update(no_key=True).get(pk=change_id)


def begin_step(step: LayoutStep, now: datetime) -> None:
    """Closes the step's node to new jobs, and names its MIG config.

    The name has a digest of the layout, the change's id and the number of the try, so the node has never had it before.
    """
    step.state, step.began_at = State.DRAINING, now
    step.config = f"{step.change.layout.digest}-{step.change_id}-{step.tries}"
    step.save()
    _node_query(step).filter(recut="").update(recut=Reconfiguration.DRAINING)
    _record_step(step, "close", f"{step} takes no new jobs.")


def drain_for_layout(attempt: Attempt, step: LayoutStep, now: datetime) -> None:
    """Gives notice to an attempt that runs on the step's node."""
    stop_if_running(attempt, Outcome.DRAINED, f"The GPUs of node {step} are to be given a new layout.", now)


def mark_draining(step: LayoutStep, message: str) -> None:
    """Records that the step is waiting for its node, and why."""
    step.state, step.message, step.deadline = State.DRAINING, message, None
    step.save()


def mark_publishing(step: LayoutStep, now: datetime) -> None:
    """Records that the node is empty and its config is on its way, and starts the step's timeout."""
    step.state, step.message = State.PUBLISHING, "The node is empty. Its new config may not have reached it yet."
    step.deadline = now + timedelta(seconds=step.change.timeout_s)
    step.save()


def mark_applying(step: LayoutStep) -> None:
    """Records that the node is being reconfigured.

    Call it before the node's label is written, so that a worker that dies just after that leaves the node closed.
    """
    step.state, step.message = State.APPLYING, ""
    step.save()
    _node_query(step).update(recut=Reconfiguration.CHANGING)
    _record_step(step, "label", f"{step} is told to take config {step.config}.")


def finish_step(step: LayoutStep, now: datetime) -> None:
    """Records that the node advertises its new layout, and reopens it."""
    step.state, step.message, step.ended_at = State.DONE, "", now
    step.save()
    _node_query(step).update(recut="", given_layout=step.change.target)
    _record_step(step, "reopen", f"{step} advertises {step.change.layout}.")
    _end_if_last(step.change, now)


def fail_step(step: LayoutStep, message: str, now: datetime) -> None:
    """Fails the step and its change. The node stays closed, unless it was never labelled and so is unchanged."""
    step.state, step.message = State.FAILED, message
    step.ended_at = None if step.change.is_open else now
    step.save()
    _node_query(step).filter(recut=Reconfiguration.DRAINING).update(recut="")
    _node_query(step).filter(recut=Reconfiguration.CHANGING).update(recut=Reconfiguration.FAILED)
    LayoutChange.objects.open().filter(pk=step.change_id).update(state=LayoutChange.State.FAILED)
    _record_step(step, "fail", f"{step}: {message}")


def cancel_step(step: LayoutStep, message: str, now: datetime) -> None:
    """Ends a step that will not be carried out, and reopens its node if that was only draining."""
    if step.state != State.FAILED:
        step.state, step.message = State.CANCELLED, message
    step.ended_at = now
    step.save()
    _node_query(step).filter(recut=Reconfiguration.DRAINING).update(recut="")
    _end_if_last(step.change, now)


def _end_if_last(change: LayoutChange, now: datetime) -> None:
    """Marks the change as done if none of its steps is open."""
    if not change.steps.open().exists():
        LayoutChange.objects.open().filter(pk=change.pk).update(state=LayoutChange.State.DONE, ended_at=now)


def _node_query(step: LayoutStep) -> QuerySet[Node]:
    return Node.objects.filter(cluster_id=step.change.cluster_id, name=step.node)


def _record_step(step: LayoutStep, verb: str, text: str) -> None:
    record(f"layout.{verb}", step.change, actor=SCHEDULER, note=text)
