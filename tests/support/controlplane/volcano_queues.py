"""The tree of Volcano's Queues, and what its webhook refuses."""

from collections import Counter

from tests.support.controlplane.resources import amounts
from tests.support.controlplane.webhooks import Denied

ROOT = "root"
BUILT_IN = (ROOT, "default")
MAX_DEPTH = 5


class Tree:
    def __init__(self, queues):
        self.queues = {queue["metadata"]["name"]: queue for queue in queues}

    def parent(self, name):
        return None if name == ROOT else self.queues[name].get("spec", {}).get("parent") or ROOT

    def children(self, name):
        return [other for other in self.queues if self.parent(other) == name]

    def lineage(self, name):
        """Returns the names of the queue and of those of its ancestors that exist."""
        found = []
        while name in self.queues and name not in found:
            found.append(name)
            name = self.parent(name)
        return found

    def figure(self, name, field):
        value = self.queues[name].get("spec", {}).get(field, {})
        return amounts(value.get("resource") if field == "guarantee" else value)


def review(client, request):
    """Raises `Denied` if Volcano's webhook would deny this change to a Queue."""
    tree, name, old = Tree(client.list("queues")), request["name"], request.get("oldObject")
    if request["operation"] == "DELETE":
        if name in BUILT_IN:
            raise Denied(f"`{name}` queue can not be deleted")
        if children := tree.children(name):
            raise Denied(f"queue {name} can not be deleted because it has {len(children)} child queues")
        return
    new = tree.queues[name] = request["object"]
    if name == ROOT or (old and old.get("spec") == new.get("spec")):
        return
    guarantee, deserved, capability = (tree.figure(name, field) for field in ("guarantee", "deserved", "capability"))
    if any(resource not in deserved or deserved[resource] < amount for resource, amount in guarantee.items()):
        raise Denied("deserved must be >= guarantee")
    if any(deserved[resource] > amount for resource, amount in capability.items()):
        raise Denied("deserved must be <= capability")
    if (parent := tree.parent(name)) != ROOT:
        if not old or old.get("spec", {}).get("parent") != parent:
            _check_place(tree, name, parent)
        _check_sums(tree, parent)
    _check_sums(tree, name)
    _check_capabilities(tree, name)


def _check_place(tree, name, parent):
    if parent == name or parent not in tree.queues:
        raise Denied(f"failed to get parent queue {parent} of queue {name}")
    if len(set(tree.lineage(name)) - {ROOT}) > MAX_DEPTH:
        raise Denied(f"queue {name} exceeds the maximum allowed depth of {MAX_DEPTH}")
    if tree.children(parent) == [name] and amounts(tree.queues[parent].get("status", {}).get("allocated"))["pods"]:
        raise Denied(f"queue {parent} cannot be the parent queue of queue {name} because it has allocated Pods")


def _check_sums(tree, parent):
    for field in ("guarantee", "deserved"):
        if sum((tree.figure(child, field) for child in tree.children(parent)), Counter()) - tree.figure(parent, field):
            raise Denied(f"queue {parent} validation failed: sum of children's {field} exceeds parent's {field} limit")


def _check_capabilities(tree, name):
    for lower in tree.queues:
        for upper in tree.lineage(lower)[1:]:
            if name in (lower, upper) and upper != ROOT:
                # Volcano's webhook reads a capability of zero as none.
                for resource, limit in (+tree.figure(upper, "capability")).items():
                    if tree.figure(lower, "capability")[resource] > limit:
                        raise Denied(f"queue {lower} capability[{resource}] exceeds that of its ancestor {upper}")
