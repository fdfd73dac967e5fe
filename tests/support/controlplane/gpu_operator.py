"""A stand-in for one node's MIG manager, device plugin and feature discovery. It shares no code with Fairway.

It has no thread: a test takes each step itself, and so can look at the moments between them, where the races are.
"""

from collections import Counter

import yaml

from tests.support.controlplane.client import is_true
from tests.support.waiting import eventually

NAMESPACE, CRDS = "nvidia", "customresourcedefinitions"
CONFIG, STATE, PLUGIN = (f"nvidia.com/{key}" for key in ("mig.config", "mig.config.state", "device-plugin.config"))
CARDS = 8


def install(client):
    """Creates the GPU Operator's ClusterPolicy with its chart's defaults.

    Returns the CRD, which the caller must delete.
    """
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = client.create(CRDS, {"metadata": {"name": "clusterpolicies.nvidia.com"}, "spec": spec})
    eventually(lambda: is_true(client.get(CRDS, crd["metadata"]["name"]), "Established"), "the CRD")
    client.create("namespaces", {"metadata": {"name": NAMESPACE}})
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    settings = {"spec": {"mig": {"strategy": "single"}}, "status": {"state": "ready", "namespace": NAMESPACE}}
    client.create("clusterpolicies", policy | settings)
    return crd


class Daemons:
    def __init__(self, client, name):
        self.client, self.name = client, name
        self.cards, self.acted_on, self.files = [{}] * CARDS, "all-disabled", {}
        self._label({CONFIG: self.acted_on, STATE: "success", "nvidia.com/mig.capable": "true"})

    @property
    def node(self):
        return self.client.get("nodes", self.name)

    def label(self, key):
        return self.node["metadata"]["labels"].get(key)

    def sync_files(self):
        """Refreshes the mounted ConfigMaps, as the kubelet does. Until then the daemons read the old ones."""
        (policy,) = self.client.list("clusterpolicies")
        for component in ("migManager", "devicePlugin"):
            self.files |= self.client.get("configmaps", policy["spec"][component]["config"]["name"], NAMESPACE)["data"]

    @property
    def mig_configs(self):
        return yaml.safe_load(self.files["config.yaml"])["mig-configs"]

    def react(self):
        """Starts a reconfiguration if the MIG label has a new value. Like the real manager, it never retries."""
        if (name := self.label(CONFIG)) == self.acted_on:
            return
        self.acted_on = name
        if name not in self.mig_configs:
            self._label({STATE: "failed"})
        elif self._wanted() == self.cards:
            self._label({STATE: "success"})
        else:
            self._label({STATE: "pending"})
            self._advertise({})

    def cut(self):
        """Partitions the cards, or fails if a pod uses them. A test that never calls this has a stuck MIG manager."""
        if self.label(STATE) == "pending":
            here = [pod for pod in self.client.list("pods") if pod["spec"].get("nodeName") == self.name]
            is_busy = any(pod["status"]["phase"] == "Running" and "nvidia.com/" in str(pod["spec"]) for pod in here)
            self.cards = self.cards if is_busy else self._wanted()
            self._label({STATE: "failed" if is_busy else "success"})

    def start_plugin(self):
        """Advertises the node's GPUs and slices, as the device plugin and feature discovery do."""
        (policy,) = self.client.list("clusterpolicies")
        config = yaml.safe_load(self.files[self.label(PLUGIN) or policy["spec"]["devicePlugin"]["config"]["default"]])
        sharing = config.get("sharing", {}).get("timeSlicing", {})
        replicas = next((entry["replicas"] for entry in sharing.get("resources", ())), 1)
        offered = Counter({"gpu.shared" if sharing.get("renameByDefault") else "gpu": self.cards.count({}) * replicas})
        for card in self.cards:
            offered.update({f"mig-{profile.replace('+', '.')}": count for profile, count in card.items()})
        self._label({"nvidia.com/gpu.replicas": str(replicas), "nvidia.com/gpu.count": str(CARDS)})
        self._advertise({f"nvidia.com/{name}": str(count) for name, count in offered.items()})

    def work(self):
        for step in (self.sync_files, self.react, self.cut, self.start_plugin):
            step()

    def _wanted(self):
        cards = list(self.cards)
        for entry in self.mig_configs[self.acted_on]:
            assert set(entry) == {"devices", "mig-enabled", *["mig-devices"] * entry["mig-enabled"]}
            for index in range(CARDS) if entry["devices"] == "all" else entry["devices"]:
                cards[index] = entry.get("mig-devices", {})
        return cards

    def _advertise(self, resources):
        """Sets the node's GPU resources. As in Kubernetes, a resource that has gone stays listed at 0."""
        node = self.node
        offered = {name: "0" for name in node["status"]["capacity"] if name.startswith("nvidia.com/")} | resources
        self.client.patch("nodes", node, {"status": {"capacity": offered, "allocatable": offered}}, "status")

    def _label(self, labels):
        self.client.patch("nodes", {"metadata": {"name": self.name}}, {"metadata": {"labels": labels}})
