"""A stand-in for Volcano, written from its source: it binds a PodGroup's pods all at once, within its queue's limits.

Of a pod's constraints it heeds only requests, the node selector and taints. It neither packs nor preempts.
"""

from collections import Counter, defaultdict
from functools import partial

from tests.support.controlplane.client import GROUPS, STRATEGIC_MERGE, condition, is_true, path_of
from tests.support.controlplane.controller import Controller
from tests.support.controlplane.kinds import outcome
from tests.support.controlplane.resources import amounts, requests
from tests.support.controlplane.volcano_queues import BUILT_IN, ROOT, Tree, review
from tests.support.controlplane.webhooks import registered_webhooks, serve_webhook, webhook

GROUP = "scheduling.k8s.io/group-name"


class Unschedulable(Exception):
    pass


class Volcano(Controller):
    user = "volcano-scheduler"
    watches = ("nodes", "pods", "podgroups", "queues")

    def __enter__(self):
        for name in BUILT_IN:
            spec = {"weight": 1} if name == ROOT else {"weight": 1, "parent": ROOT}
            queue = {"apiVersion": GROUPS["queues"], "kind": "Queue", "metadata": {"name": name}, "spec": spec}
            self.client.create("queues", queue)
        url = serve_webhook(self.plane, "volcano-queues", partial(review, self.client))
        hook = webhook(self.plane, url, ["queues"], ["CREATE", "UPDATE", "DELETE"])
        self.cleanup.enter_context(
            registered_webhooks(self.plane, "validatingwebhookconfigurations", "volcano", [hook])
        )
        self._bound = {}  # nodes by pod UID: the answer to a binding is not the pod, so the mirror lags
        return super().__enter__()

    def reconcile(self):
        tree = Tree(self.informer.list("queues"))
        members, on_node, allocated = defaultdict(list), defaultdict(Counter), defaultdict(Counter)
        for pod in self.informer.list("pods"):
            if pod["spec"]["schedulerName"] == "volcano":
                members[pod["metadata"]["namespace"], pod["metadata"].get("annotations", {}).get(GROUP)].append(pod)
            if self._holds(pod):
                on_node[self._node_of(pod)] += requests(pod["spec"])
        groups = [
            (group, members[group["metadata"]["namespace"], group["metadata"]["name"]])
            for group in self.informer.list("podgroups")
        ]
        for group, pods in groups:
            for name in tree.lineage(_queue_of(group)):
                allocated[name] += _total(filter(self._holds, pods))
        for name, queue in tree.queues.items():
            held = {resource: f"{amount.normalize():f}" for resource, amount in amounts(allocated[name]).items()}
            status = {**queue.get("status", {}), "allocated": held}
            with self.ignoring_retryable_errors():
                self.set_status("queues", queue, {"state": "Open", **status})
        for group, pods in groups:
            with self.ignoring_retryable_errors():
                if self._schedule(group, pods, tree, on_node, allocated):
                    self.wake.set()
                    return  # the next group must see this one

    def _node_of(self, pod):
        return pod["spec"].get("nodeName") or self._bound.get(pod["metadata"]["uid"])

    def _holds(self, pod):
        return self._node_of(pod) and not outcome(pod)

    def _schedule(self, group, pods, tree, on_node, allocated):
        pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and outcome(pod) != "Failed"]
        pods = [pod for pod in pods if not pod["spec"].get("schedulingGates")]
        waiting = [pod for pod in pods if not self._node_of(pod)]
        if not waiting:
            return False
        try:
            if len(pods) < (needed := group["spec"].get("minMember", 1)):
                raise Unschedulable(f"pod group is not ready, {len(pods)} Pending, {needed} minAvailable")
            _check_queue(tree, _queue_of(group), _total(waiting), allocated)
            nodes = self._place(waiting, on_node)
        except Unschedulable as why:
            refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": str(why)}
            for pod in waiting:
                if condition(pod, "PodScheduled").get("message") != str(why):
                    self.patch("pods", pod, {"status": {"conditions": [refusal]}}, "status", STRATEGIC_MERGE)
            return False
        for pod, node in zip(waiting, nodes, strict=True):
            binding = {"metadata": {key: pod["metadata"][key] for key in ("name", "uid")}, "target": {"name": node}}
            self.client.request("POST", path_of("pods", pod, "binding"), binding)
            self._bound[pod["metadata"]["uid"]] = node
        self.client.patch("podgroups", group, {"status": {"phase": "Running"}})
        return True

    def _place(self, pods, on_node):
        nodes = {node["metadata"]["name"]: node for node in self.informer.list("nodes")}
        free = {name: amounts(node["status"].get("allocatable")) - on_node[name] for name, node in nodes.items()}
        chosen = []
        for pod in pods:
            asked = requests(pod["spec"])
            name = next((name for name, node in nodes.items() if _is_eligible(node, pod) and asked <= free[name]), None)
            if name is None:
                raise Unschedulable(f"0/{len(nodes)} nodes are unavailable: none that a pod may use has room for it")
            free[name] -= asked
            chosen.append(name)
        return chosen


def _queue_of(group):
    return group["spec"].get("queue", "default")


def _total(pods):
    return sum((requests(pod["spec"]) for pod in pods), Counter())


def _check_queue(tree, name, asked, allocated):
    if name not in tree.queues or tree.children(name):
        raise Unschedulable(f"queue {name} does not exist or is not a leaf queue")
    if tree.queues[name].get("status", {}).get("state", "Open") != "Open":
        raise Unschedulable(f"queue {name} is not open")
    for level in tree.lineage(name):
        for resource, limit in tree.figure(level, "capability").items():
            if asked[resource] and allocated[level][resource] + asked[resource] > limit:
                raise Unschedulable(f"queue resource quota insufficient: insufficient {resource} in {level}")


def _is_eligible(node, pod):
    def tolerated(taint):
        return any(each.get("key", taint["key"]) == taint["key"] for each in pod["spec"].get("tolerations", ()))

    return (
        is_true(node, "Ready")
        and not node["spec"].get("unschedulable")
        and pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        and all(tolerated(taint) for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule")
    )
