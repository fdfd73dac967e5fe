"""The cordons in force, and what else keeps a node closed after its cordon is lifted. Only admins see these."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from scheduling.models import Cordon, LayoutStep, Node
from scheduling.queries.fleet.nodes import list_node_statuses
from tenants.actor import Actor
from tenants.models import Cluster

MAX_NAMED = 3


@dataclass(frozen=True)
class CordonGroup:
    """The nodes that an admin cordoned in one action, such as a rack."""

    cordon: Cordon  # that of its first node
    nodes: list[str]


@dataclass(frozen=True)
class ClosureCause:
    """One thing that keeps a node closed to new jobs."""

    node: str
    cause: str  # cordon, kubectl, maintenance, layout, fault, stuck_pod or down
    text: str
    cordon: int | None = None


def list_cordon_groups(actor: Actor) -> list[CordonGroup]:
    """Returns the cordons in force, grouped by the action that made them, the newest first."""
    actor.require_admin()
    groups = defaultdict(list)
    for cordon in Cordon.objects.in_force().select_related("cluster").order_by("-since", "node"):
        groups[cordon.cluster_id, cordon.place, cordon.reason, cordon.since].append(cordon)
    return [CordonGroup(rows[0], [row.node for row in rows]) for rows in groups.values()]


def list_kubectl_cordoned_nodes(actor: Actor) -> list[Node]:
    """Returns the nodes that are marked unschedulable in their cluster by someone other than Fairway."""
    actor.require_admin()
    own = {
        *Cordon.objects.filter(is_written=True).values_list("cluster", "node"),
        *LayoutStep.objects.filter(has_cordoned=True).values_list("change__cluster", "node"),
    }
    marked = Node.objects.filter(cordoned=True).select_related("cluster")
    return [node for node in marked if (node.cluster_id, node.name) not in own]


def list_closure_causes(actor: Actor, cluster: Cluster, names: Collection[str], now: datetime) -> list[ClosureCause]:
    """Returns each thing that keeps one of these nodes closed to new jobs."""
    selected, by_kubectl = set(names), list_kubectl_cordoned_nodes(actor)
    found = [
        ClosureCause(each.node, "cordon", f"the cordon of {each.place} by {each.by}, “{each.reason}”", each.pk)
        for each in cluster.cordons.in_force().order_by("since", "pk")
        if each.node in selected
    ]
    nodes = (node for node in cluster.nodes.all() if node.name in selected)
    for status in list_node_statuses(actor, cluster, nodes, now):
        node, begun = status.node, [window for window in status.windows if window.starts_at <= now]
        found += [
            ClosureCause(node.name, "maintenance", f"maintenance, “{each.reason}”")
            for each in begun
            if status.in_maintenance
        ]
        causes = (
            (node in by_kubectl, "kubectl", "a cordon made with kubectl"),
            (node.recut, "layout", "a layout change"),
            (node.has_fault, "fault", "a GPU fault"),
            (node.stuck_run, "stuck_pod", "a stuck pod"),
            (node.down_since, "down", "not being ready"),
        )
        found += [ClosureCause(node.name, cause, text) for holds, cause, text in causes if holds]
    return sorted(found, key=lambda cause: cause.node)


def describe_closure_causes(found: Collection[ClosureCause]) -> str:
    """Returns sentences such as `node-001 is still closed by a GPU fault.`, or an empty text if there are no causes."""
    nodes = defaultdict(list)
    for cause in found:
        nodes[cause.text].append(cause.node)
    sentences = [
        f"{', '.join(some) if len(some) <= MAX_NAMED else f'{len(some):,} nodes'} "
        f"{'is' if len(some) == 1 else 'are'} still closed by {text}."
        for text, some in nodes.items()
    ]
    more = len(sentences) - MAX_NAMED
    return " ".join(sentences[:MAX_NAMED]) + (f" The map shows {more:,} more." if more > 0 else "")
