"""Creates fake Nodes on the test control plane, and cleans the cluster for the next test."""

import secrets
from contextlib import suppress

from tests.support.controlplane.client import KUEUE_CLUSTER_WIDE, KUEUE_NAMESPACED, POLICIES, ApiError, path_of, refuses
from tests.support.waiting import eventually

MODEL = "H100-80GB"
MODEL_LABEL = "nvidia.com/gpu.product"
RACK_LABEL = "example.com/rack"
ZONE_LABEL = "topology.kubernetes.io/zone"
EFA, HUGE_PAGES = "vpc.amazonaws.com/efa", "hugepages-2Mi"
AGENTS = "node-agents"  # the namespace of the DaemonSet
RANK = "batch.kubernetes.io/job-completion-index"

SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
# Owners come before what they make.
NAMESPACED = (
    *("trainjobs", "trainingruntimes", "jobsets", "pytorchjobs", "mpijobs", "rayjobs", "rayclusters", "vcjobs"),
    *("leaderworkersets", "statefulsets", "controllerrevisions", "deployments", "jobs", "pods", "podgroups"),
    "daemonsets",
    *KUEUE_NAMESPACED,
    *("secrets", "configmaps", "services", "resourcequotas", "limitranges", "persistentvolumeclaims"),
    *("roles", "rolebindings", "networkpolicies", "poddisruptionbudgets", "serviceaccounts", "events"),
    *("resourceclaimtemplates", "resourceclaims"),
)
CLUSTER_WIDE = (
    "nodes",
    "persistentvolumes",
    "queues",
    "hypernodes",
    "resourceslices",
    "deviceclasses",
    "storageclasses",
    "clustertrainingruntimes",
    *KUEUE_CLUSTER_WIDE,
)


class Fleet:
    def __init__(self, client, kubelet):
        self.client = client
        self.kubelet = kubelet
        self.nodes = []

    def add_nodes(
        self, count, *, model=MODEL, gpus=8, nodes_per_rack=2, taints=(), labels=None, resources=None, gpu=None
    ):
        """Adds nodes, and returns their names. As on some clouds, a node's hostname label is not its name.

        `labels` and `resources` are added to the usual ones, and `gpu` is the resource name of another vendor's GPUs.
        """
        first = len(self.nodes)
        given_labels, given_resources = labels or {}, resources or {}
        for index in range(first, first + count):
            labels = {"kubernetes.io/hostname": f"host-{index}", RACK_LABEL: f"rack-{index // nodes_per_rack}"}
            labels |= {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", **given_labels}
            resources = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "2Ti", "pods": "110", **given_resources}
            if gpus:
                labels |= {MODEL_LABEL: model} if model else {}
                resources[gpu or "nvidia.com/gpu"] = str(gpus)
            status = {
                "capacity": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                **self.kubelet.endpoint,
            }
            node = self.client.create(
                "nodes", {"metadata": {"name": f"node-{index}", "labels": labels}, "status": status}
            )
            self.client.patch("nodes", node, {"spec": {"taints": list(taints)}})  # it was born tainted not-ready
            self.nodes.append(node["metadata"]["name"])
        return self.nodes[first:]

    def add_daemon_pods(self, nodes, *, cpu="2", memory="8Gi"):
        """Puts a DaemonSet's pod on each node. No DaemonSet controller runs here, so it makes the pods itself."""
        container = {"name": "agent", "image": "agent", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
        spec = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
        meta = {"generateName": "agent-", "namespace": AGENTS, "labels": {"app": "agent"}}
        if not self.client.get("namespaces", AGENTS):
            self.client.create("namespaces", {"metadata": {"name": AGENTS}})
            self.wait_for_namespace(AGENTS)
        template = {"metadata": {"labels": meta["labels"]}, "spec": spec}
        owner = self.client.create(
            "daemonsets",
            {"metadata": meta, "spec": {"selector": {"matchLabels": meta["labels"]}, "template": template}},
        )
        reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
        meta["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
        for node in nodes:
            self.client.create("pods", {"metadata": meta, "spec": {**spec, "nodeName": node}})

    def add_cloud_nodes(self, *, east=8, west=2, without_gpus=2, nodes_per_rack=4):
        """Adds a fleet as a cloud has it, and returns the names in zone east-1a, in west-1a and without GPUs.

        A GPU node has 8 GPUs, 192 CPUs, 2000Gi, 32 EFA adapters, 40Gi of huge pages and the taint nvidia.com/gpu.
        Those without GPUs are in east-1a. On every node a DaemonSet's pod holds 2 CPUs and 8Gi.
        """
        offered = {"cpu": "192", "memory": "2000Gi", EFA: "32", HUGE_PAGES: "40Gi"}
        taints = [{"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}]
        groups = []
        for zone, count in (("east-1a", east), ("west-1a", west)):
            names = []
            for index in range(count):
                labels = {ZONE_LABEL: zone, RACK_LABEL: f"{zone}-rack-{index // nodes_per_rack}"}
                labels["node.kubernetes.io/instance-type"] = "p5.48xlarge"
                names += self.add_nodes(1, labels=labels, resources=offered, taints=taints)
            groups.append(names)
        groups.append(self.add_nodes(without_gpus, gpus=0, labels={ZONE_LABEL: "east-1a", RACK_LABEL: "east-1a-cpu"}))
        self.add_daemon_pods([name for group in groups for name in group])
        return groups

    def add_claim(self, namespace, name):
        """Creates a PersistentVolumeClaim that is already bound, and that every node can mount."""
        volume, size, modes = f"{namespace}-{name}", {"storage": "1Ti"}, ["ReadWriteMany"]
        spec = {"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}}
        self.client.create("persistentvolumes", {"metadata": {"name": volume}, "spec": spec})
        meta = {"name": name, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        spec = {"accessModes": modes, "resources": {"requests": size}, "volumeName": volume}
        self.client.create("persistentvolumeclaims", {"metadata": meta, "spec": spec})

    def pods(self, namespace, labels=None):
        """Returns the namespace's pods in order of rank."""
        pods = self.client.list("pods", namespace, labels)
        return sorted(pods, key=lambda pod: int(pod["metadata"].get("labels", {}).get(RANK, 0)))

    def is_open(self, namespace):
        """Returns whether the namespace accepts pods: it has a ServiceAccount, and its quotas have a status."""
        counted = all(quota["status"].get("used") for quota in self.client.list("resourcequotas", namespace))
        return counted and self.client.get("serviceaccounts", "default", namespace)

    def forbid_large_pods(self, namespace):
        spec = {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}
        self.client.create("limitranges", {"metadata": {"name": "small", "namespace": namespace}, "spec": spec})
        large = {"name": "probe", "image": "probe", "resources": {"limits": {"cpu": "2"}}}
        probe = {"metadata": {"name": "probe", "namespace": namespace}, "spec": {"containers": [large]}}

        def is_enforced():
            try:
                self.client.create("pods", probe, dry_run=True)
            except ApiError as error:
                return "maximum cpu usage" in str(error)
            return False

        eventually(is_enforced, "the API server's cache to have the LimitRange")

    def wait_for_namespace(self, name):
        eventually(lambda: self.is_open(name), f"the namespace {name}")

    def wait_for_policies(self):
        """Waits until the API server enforces the latest change of admission policies, which takes up to a second."""
        name = f"marker-{secrets.token_hex(4)}"
        meta = {"name": name}
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        policy = {
            "matchConstraints": {"resourceRules": [{**rule, "resourceNames": [name]}]},
            "validations": [{"expression": "false"}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        for plural, spec in zip(POLICIES, (binding, policy), strict=True):
            self.client.create(plural, {"metadata": meta, "spec": spec})
        eventually(lambda: refuses(self.client, "configmaps", {"metadata": {**meta, "namespace": "default"}}), name)
        for plural in POLICIES:
            self.client.delete(plural, {"metadata": meta})

    def evict(self, pod):
        """Evicts the pod through the Eviction API, as a drain does."""
        meta = {key: pod["metadata"][key] for key in ("name", "namespace")}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta}
        self.client.request("POST", path_of("pods", pod, "eviction"), eviction)


def environment(pod):
    """Returns a worker's environment variables, each as its value or its `valueFrom`."""
    variables = pod["spec"]["containers"][0]["env"]
    return {variable["name"]: variable.get("valueFrom", variable.get("value", "")) for variable in variables}


def clean_cluster(client):
    """Deletes all that a test created. The namespace controller would take several seconds a test to do it."""
    for plural in POLICIES:
        client.delete_all(plural)
    # From its deletion on, nothing can be created in a namespace.
    namespaces = [found for found in client.list("namespaces") if found["metadata"]["name"] not in SYSTEM_NAMESPACES]
    namespaces = [client.delete("namespaces", namespace) for namespace in namespaces]
    for namespace in namespaces:
        _empty(client, NAMESPACED, namespace["metadata"]["name"])
        client.replace("namespaces", {**namespace, "spec": {}}, "finalize")
    _empty(client, CLUSTER_WIDE)
    for found in client.list("priorityclasses"):
        if not found["metadata"]["name"].startswith("system-"):
            client.delete("priorityclasses", found)


def _empty(client, plurals, namespace=None):
    left = list(plurals)

    def is_empty():
        left[:] = [plural for plural in left if _delete(client, plural, namespace)]
        return not left

    eventually(is_empty, f"{namespace or 'the cluster'} to empty")


def _delete(client, plural, namespace):
    """Deletes all objects of the kind, despite finalizers, and returns whether there were any."""
    objects = client.delete_all(plural, namespace)["items"]
    for obj in objects:
        if obj["metadata"].get("finalizers"):
            with suppress(ApiError):  # gone already, or guarded by a policy that the server has yet to forget
                client.patch(plural, obj, {"metadata": {"finalizers": None}})
    return bool(objects)
