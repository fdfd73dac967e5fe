"""Requests, retries and cancels changes to the MIG and time-slicing layouts of nodes.

The control cycle carries them out.
"""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import request_cycle
from scheduling.actions.fleet.layout_steps import cancel_step, lock_change
from scheduling.manifests.workload.dra import PARTITIONS
from scheduling.models import LayoutChange, LayoutStep, Node
from scheduling.specs.fleet import DEFAULT_TIMEOUT_S
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.errors import Conflict, Invalid
from tenants.hardware.accelerators import GPU_RESOURCE, get_card
from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster


@transaction.atomic
def request_layout(
    nodes: Sequence[Node],
    layout: Layout,
    *,
    actor: Actor,
    preempt: bool = False,
    timeout_s: int = DEFAULT_TIMEOUT_S,
    reason: str = "",
) -> LayoutChange:
    """Creates a change that gives these nodes the layout, in the order given. Those that have it are left out."""
    actor.require_admin()
    if len({node.cluster_id for node in nodes}) != 1:
        raise Invalid({"nodes": "Choose one or more nodes, all of one cluster."})
    cluster = _lock_managed(nodes[0].cluster_id)
    require_device_plugin(cluster)
    current = cluster.nodes.in_bulk([node.pk for node in nodes])
    rows = [current[pk] for pk in dict.fromkeys(node.pk for node in nodes) if pk in current]
    require_nvidia(cluster, rows)
    for node in rows:
        _check_fit(node, layout)
    names = [node.name for node in rows if node.layout != layout]
    _require_no_open_step(cluster, rows)
    if not names:
        raise Conflict("layout_unchanged", "These nodes have that layout already.", field="layout")
    change = LayoutChange.objects.create(
        cluster=cluster,
        target=layout.to_json(),
        preempts=preempt,
        timeout_s=timeout_s,
        reason=reason[:200],
        requested_by=actor.name,
        requested_at=timezone.now(),
    )
    LayoutStep.objects.bulk_create(LayoutStep(change=change, node=name) for name in names)
    asked = {"nodes": names, "layout": change.target, "preempt": preempt}
    record("layout.request", change, actor=actor, new=asked, note=reason)
    request_cycle(cluster.pk)
    return change


@transaction.atomic
def retry_layout_change(change: LayoutChange, *, actor: Actor) -> None:
    """Queues the failed steps of a change again.

    Each gets a new config name, since the MIG manager acts only when the label's value changes.
    """
    actor.require_admin()
    _lock_managed(change.cluster_id)
    change = lock_change(change.pk)
    if change.state != LayoutChange.State.FAILED:
        raise Conflict("not_failed", f"Only a failed change can be retried, and this one is {change.state}.")
    afresh = dict.fromkeys(("published_at", "labelled_at", "deadline"))
    failed = change.steps.filter(state=LayoutStep.State.FAILED)
    failed.update(state=LayoutStep.State.QUEUED, message="", tries=F("tries") + 1, **afresh)
    change.state = LayoutChange.State.RUNNING
    change.save(update_fields=["state"])
    record("layout.retry", change, actor=actor)
    request_cycle(change.cluster_id)


@transaction.atomic
def cancel_layout_change(change: LayoutChange, *, actor: Actor) -> None:
    """Cancels the steps of a change that have not labelled their nodes.

    A label cannot be taken back, so a node that has one is still seen through. A node that has failed stays closed.
    """
    actor.require_admin()
    change, now = lock_change(change.pk), timezone.now()
    if change.is_open:
        change.state, change.ended_at = LayoutChange.State.CANCELLED, now
        change.save(update_fields=["state", "ended_at"])
        for step in change.steps.open().exclude(state=LayoutStep.State.APPLYING):
            cancel_step(step, "", now)
        record("layout.cancel", change, actor=actor)
        request_cycle(change.cluster_id)


@transaction.atomic
def reopen_node(node: Node, *, actor: Actor) -> None:
    """Reopens a node whose layout change failed and that was fixed by hand, with whatever it now advertises."""
    actor.require_admin()
    _require_no_open_step(_lock_managed(node.cluster_id), [node])
    if Node.objects.filter(pk=node.pk, recut=Node.Reconfiguration.FAILED).update(recut=""):
        record("node.reopen", node, actor=actor, note="Its layout change had failed.")
        request_cycle(node.cluster_id)


def require_device_plugin(cluster: Cluster) -> None:
    """Refuses a cluster that gives out its GPUs through DRA, where Fairway changes no layout."""
    if cluster.dra:
        raise Conflict("uses_dra", f"{cluster} uses DRA, where a node's annotation {PARTITIONS} says how it is cut.")


def require_nvidia(cluster: Cluster, nodes: Sequence[Node]) -> None:
    """Refuses a node whose pool has another vendor's GPUs."""
    pools = list(cluster.pools.exclude(resource=GPU_RESOURCE))
    for node in nodes:
        if pool := node.pool_among(pools):
            cause = f"MIG and time slices need NVIDIA's GPUs, and {node} has {pool.resource}."
            raise Conflict("no_slices", cause, field="nodes")


def _require_no_open_step(cluster: Cluster, nodes: Sequence[Node]) -> None:
    names = [node.name for node in nodes]
    if taken := LayoutStep.objects.open().filter(change__cluster=cluster, node__in=names).first():
        detail = f"{taken.node} is part of layout change {taken.change_id}. Let that end, or cancel it."
        raise Conflict("node_changing", detail, field="nodes")


def _lock_managed(cluster_id: int) -> Cluster:
    """Locks a cluster and returns it. Refuses one that Fairway does not manage."""
    cluster = Cluster.objects.select_for_update(no_key=True).get(pk=cluster_id)
    if not cluster.is_managed:
        raise Conflict("cluster_not_managed", f"Fairway does not manage {cluster}, so it changes no node there.")
    return cluster


def _check_fit(node: Node, layout: Layout) -> None:
    """Refuses a layout that the node's cards cannot have."""
    if node.cards != layout.cards:
        raise Invalid({"layout": f"{node} has {node.cards} cards, and this layout is for {layout.cards}."})
    if problem := layout.why_illegal(get_card(node.model)):
        raise Invalid({"layout": f"{node} cannot be cut so. {problem}"})
