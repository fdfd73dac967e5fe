"""Taking nodes out of service, and putting them back."""

from scheduling.models import Attempt, Node
from tenants.actions.audit import record
from tenants.actor import SCHEDULER


def quarantine(node: Node, attempt: Attempt) -> None:
    """A pod of this attempt will not die, so its GPUs cannot be counted on until it has."""
    node.stuck_run = attempt.key
    node.save(update_fields=["stuck_run"])
    record("node.quarantine", node, actor=SCHEDULER, note=f"A pod of {attempt} is still there after it was killed.")


def lift_quarantine(node: Node) -> None:
    node.stuck_run = ""
    node.save(update_fields=["stuck_run"])
    record("node.reopen", node, actor=SCHEDULER, note="The stuck pod is gone.")
