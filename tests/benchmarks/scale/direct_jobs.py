"""Jobs that run a copy of one of Fairway's pods, as a team would create them on a cluster that has no Fairway."""

from itertools import count

from tests.support.controlplane.client import GROUPS, is_true, refuses
from tests.support.controlplane.kinds import GPU, MANAGED_NAMESPACES, QUEUE
from tests.support.waiting import eventually

QUOTA = 10_000


class DirectJobs:
    """Creates Jobs in a namespace that has what a shared cluster would give it: a ResourceQuota and, under Kueue, a
    queue.
    """

    def __init__(self, plane, fleet, namespace, model, queueing):
        self.client, self.namespace, self.numbers = plane.client_for("admin"), namespace, count()
        self.labels = {QUEUE: "gpus"} if queueing == "kueue" else {}
        ours = ("nodeName", "nodeSelector", "hostname", "priority", "priorityClassName", "preemptionPolicy")
        pod = {key: value for key, value in model["spec"].items() if key not in ours}
        self.spec = {"completionMode": "Indexed", "completions": 1, "backoffLimit": 0, "template": {"spec": pod}}
        self.spec["suspend"] = bool(self.labels)
        self.client.create("namespaces", {"metadata": {"name": namespace, "labels": MANAGED_NAMESPACES["matchLabels"]}})
        self.client.create("resourcequotas", self._named("gpus") | {"spec": {"hard": {f"requests.{GPU}": QUOTA}}})
        if self.labels:
            self._add_queue()
        fleet.wait_for_namespace(namespace)

    def create(self, jobs):
        for _ in range(jobs):
            job = self._named(f"train-{next(self.numbers)}") | {"spec": self.spec}
            job["metadata"]["labels"] = self.labels
            self.client.create("jobs", job)

    def _named(self, name):
        return {"metadata": {"name": name, "namespace": self.namespace}}

    def _add_queue(self):
        own, kueue = {"metadata": {"name": self.namespace}}, {"apiVersion": GROUPS["workloads"]}
        flavor = own | kueue | {"kind": "ResourceFlavor"}
        eventually(lambda: not refuses(self.client, "resourceflavors", flavor), "Kueue's webhooks")
        self.client.create("resourceflavors", flavor)
        covered = [GPU, "cpu", "memory", "ephemeral-storage"]  # Kueue admits nothing that asks for another resource
        flavors = [{"name": self.namespace, "resources": [{"name": name, "nominalQuota": "1P"} for name in covered]}]
        spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": covered, "flavors": flavors}]}
        self.client.create("clusterqueues", own | kueue | {"kind": "ClusterQueue", "spec": spec})
        local = self._named("gpus") | kueue | {"kind": "LocalQueue", "spec": {"clusterQueue": self.namespace}}
        self.client.create("localqueues", local)
        eventually(lambda: is_true(self.client.get("clusterqueues", self.namespace), "Active"), "the queue")
