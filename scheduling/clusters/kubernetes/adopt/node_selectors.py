"""Pins each role of a job created with kubectl to its planned nodes, although Kueue passes on only a node selector.

A role on one node selects its host name. A role on several selects a label that Fairway puts on those nodes.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from scheduling.manifests.desired import PlacedRole, Workload
from scheduling.manifests.names import node_run_label
from tenants.formats.labels import HOSTNAME


def build_selector(attempt: Workload, role: PlacedRole, owner: str, hostnames: Mapping[str, str]) -> dict[str, str]:
    """Returns the node selector of a role's pods. `hostnames` are by the name of the node."""
    if len(set(role.nodes)) == 1:
        return {HOSTNAME: hostnames[role.nodes[0]]}
    return {_role_label(attempt, role, owner): attempt.ref.namespace}


def build_node_labels(attempt: Workload, owner: str, bound: Mapping[str, int]) -> dict[str, dict[str, str]]:
    """Returns, by node, the labels that it should have by now. `bound` counts the pods that have a node, by role.

    Each labelled node also has the run's own label, by which it is found again.
    """
    labels: dict[str, dict[str, str]] = {}
    for role in attempt.roles:
        keys = (node_run_label(owner, attempt.ref.key), _role_label(attempt, role, owner))
        for node in _list_selectable_nodes(attempt, role, bound.get(role.name, 0)) if len(set(role.nodes)) > 1 else ():
            labels.setdefault(node, {}).update(dict.fromkeys(keys, attempt.ref.namespace))
    return labels


def is_run_label(key: str, owner: str, run: str) -> bool:
    """Whether a node's label is that of this run, or of one of its roles."""
    return f"{key}.".startswith(f"{node_run_label(owner, run)}.")


def _list_selectable_nodes(attempt: Workload, role: PlacedRole, bound: int) -> Iterator[str]:
    """Yields the nodes that a role has to itself, and each shared node once the nodes before it are full.

    kube-scheduler spreads a role's pods over all the nodes that they select, and so could take another role's room.
    """
    planned = Counter(role.nodes)
    shared = {node for other in attempt.roles if other is not role for node in other.nodes}
    room = 0
    for node in sorted(planned, key=lambda node: (node in shared, -planned[node], node)):
        if node in shared and bound < room:
            return
        room += planned[node]
        yield node


def _role_label(attempt: Workload, role: PlacedRole, owner: str) -> str:
    index = attempt.roles.index(role)
    return node_run_label(owner, attempt.ref.key) + (f".{index}" if len(attempt.roles) > 1 else "")
