"""Fake Nodes on the test control plane, and the sweep that leaves it clean for the next test."""

from tests.controlplane.client import KUEUE_CLUSTER_WIDE, KUEUE_NAMESPACED, eventually, path_of

MODEL = "H100-80GB"
MODEL_LABEL = "nvidia.com/gpu.product"
RACK_LABEL = "example.com/rack"
RANK = "batch.kubernetes.io/job-completion-index"

SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
NAMESPACED = ("jobs", "pods", "secrets", "services", "resourcequotas", "limitranges", "persistentvolumeclaims")


class Fleet:
    def __init__(self, client, kubelet):
        self.client = client
        self.kubelet = kubelet
        self.nodes = []

    def add_nodes(self, count, *, model=MODEL, gpus=8, nodes_per_rack=2, taints=()):
        """Returns their names. As on some clouds, a node's hostname label is not its name."""
        first = len(self.nodes)
        for index in range(first, first + count):
            labels = {"kubernetes.io/hostname": f"host-{index}", RACK_LABEL: f"rack-{index // nodes_per_rack}"}
            resources = {"cpu": "64", "memory": "512Gi", "pods": "110"}
            if gpus:
                labels[MODEL_LABEL] = model
                resources["nvidia.com/gpu"] = str(gpus)
            status = {"capacity": resources, "conditions": [{"type": "Ready", "status": "True"}]}
            node = self.client.create(
                "nodes", {"metadata": {"name": f"node-{index}", "labels": labels}, "status": status}
            )
            self.client.patch("nodes", node, {"spec": {"taints": list(taints)}})  # it was born tainted not-ready
            self.nodes.append(node["metadata"]["name"])
        return self.nodes[first:]

    def add_claim(self, namespace, name):
        """A PersistentVolumeClaim that is already bound, and that every node can mount."""
        volume, size, modes = f"{namespace}-{name}", {"storage": "1Ti"}, ["ReadWriteMany"]
        spec = {"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}}
        self.client.create("persistentvolumes", {"metadata": {"name": volume}, "spec": spec})
        meta = {"name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        spec = {"accessModes": modes, "resources": {"requests": size}, "volumeName": volume}
        self.client.create("persistentvolumeclaims", {"metadata": meta, "spec": spec})

    def pods(self, namespace, labels=None):
        """In order of rank."""
        pods = self.client.list("pods", namespace, labels)
        return sorted(pods, key=lambda pod: int(pod["metadata"].get("labels", {}).get(RANK, 0)))

    def wait_for_namespace(self, name):
        """A namespace takes no pods until it has its ServiceAccount."""
        eventually(lambda: self.client.get("serviceaccounts", "default", name), f"the namespace {name}")

    def evict(self, pod):
        """As a drain does."""
        meta = {key: pod["metadata"][key] for key in ("name", "namespace")}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta}
        self.client.request("POST", path_of("pods", pod, "eviction"), eviction)


def environment(pod):
    """A worker's variables: the text of each, or where it comes from."""
    variables = pod["spec"]["containers"][0]["env"]
    return {variable["name"]: variable.get("valueFrom", variable.get("value", "")) for variable in variables}


def sweep(client):
    """Does the namespace controller's work, which would take it several seconds a test."""
    for namespace in client.list("namespaces"):
        name = namespace["metadata"]["name"]
        if name in SYSTEM_NAMESPACES:
            continue
        terminating = client.delete("namespaces", namespace)  # from here on nothing can be created in it
        eventually(lambda name=name: _empty(client, name), f"{name} to empty")
        client.request("PUT", path_of("namespaces", namespace, "finalize"), {**terminating, "spec": {}})
    for plural in ("nodes", "persistentvolumes", *KUEUE_CLUSTER_WIDE):
        client.delete_all(plural)
    client.delete_all("priorityclasses", labels="fairway.internal/owner")


def _empty(client, namespace):
    """Deletes what the namespace holds. True if that was nothing."""
    kinds = (*NAMESPACED, *KUEUE_NAMESPACED, "serviceaccounts")
    return not sum(len(client.delete_all(plural, namespace)["items"]) for plural in kinds)
