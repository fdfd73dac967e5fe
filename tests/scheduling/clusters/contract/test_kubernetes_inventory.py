"""What the backend reads from Nodes and from other people's pods."""

from dataclasses import replace

import pytest

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.kubernetes.client import api
from tests.support.backends import RealCluster
from tests.support.builders.desired_state import GIB, workload
from tests.support.controlplane.fleet import RACK_LABEL


@pytest.fixture
def cluster(request):
    cluster = RealCluster(request, "native")
    cluster.client.create("namespaces", {"metadata": {"name": "elsewhere"}})
    cluster.fleet.wait_for_namespace("elsewhere")
    return cluster


def nodes(backend):
    return {node.name: node for node in backend.observe().nodes}


def container(name, cpu, memory="1Gi", gpus=0, **fields):
    limits = {"cpu": cpu, "memory": memory, "nvidia.com/gpu": gpus}
    return {"name": name, "image": "other", "resources": {"limits": limits}, **fields}


def foreign_pod(cluster, name, *containers, namespace="elsewhere", labels=None, **spec):
    meta = {"name": name, "namespace": namespace, "labels": labels}
    spec = {"nodeName": "node-0", "restartPolicy": "Never", "containers": containers, **spec}
    return cluster.client.create("pods", {"metadata": meta, "spec": spec})


def test_nodes_are_read_with_their_capacity_topology_and_health(cluster):
    cluster.fleet.add_nodes(1, gpus=0)
    cluster.kubelet.set_ready("node-1", False)
    effects = {"repair": "NoSchedule", "slow": "PreferNoSchedule", "nvidia.com/gpu": "NoSchedule"}
    spec = {"unschedulable": True, "taints": [{"key": key, "effect": effect} for key, effect in effects.items()]}
    cluster.client.patch("nodes", {"metadata": {"name": "node-2"}}, {"spec": spec})
    no_gpus = {"status": {"allocatable": {"nvidia.com/gpu": "0"}}}
    cluster.client.patch("nodes", {"metadata": {"name": "node-3"}}, no_gpus, "status")

    found = nodes(cluster.connect(topology_labels=("example.com/block", RACK_LABEL)))
    assert list(found) == ["node-0", "node-1", "node-2", "node-3", "node-4"]
    assert (found["node-4"].model, found["node-4"].gpus) == ("", 0)
    assert replace(found["node-0"], labels={}, resources={}) == ObservedNode(
        "node-0", "H100-80GB", 8, 64_000, 512 * GIB, 110, ("", "rack-0")
    )
    assert not found["node-1"].ready
    assert (found["node-2"].cordoned, found["node-2"].taints) == (True, ("repair",))
    assert found["node-3"].gpus == 0


def test_lists_are_read_to_their_last_page(cluster, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 3)
    assert list(nodes(cluster.backend)) == cluster.nodes


def test_external_pods_are_counted_as_kube_scheduler_counts_them(cluster):
    init = [container("proxy", "500m", restartPolicy="Always"), container("fetch", "4")]
    foreign_pod(cluster, "serving", container("main", "1", "8Gi", gpus=2), initContainers=init)
    foreign_pod(cluster, "agent", container("main", "250m"))
    foreign_pod(cluster, "unbound", container("main", "999"), nodeName=None)
    ended = foreign_pod(cluster, "ended", container("main", "1", gpus=4))
    cluster.kubelet.finish(ended)

    node = nodes(cluster.backend)["node-0"]
    used = node.external_gpus, node.external_cpu_millis, node.external_memory_bytes, node.external_pods
    assert used == (2, 4750, 10 * GIB, 2)


def test_a_pod_with_a_runs_labels_in_another_namespace_is_external(cluster):
    gang = workload("node-1")
    running = cluster.start(gang)
    labels = cluster.pods(gang)[0]["metadata"]["labels"]
    foreign_pod(cluster, "copy", container("main", "1", gpus=3), labels=labels)

    assert nodes(cluster.backend)["node-0"].external_gpus == 3
    assert cluster.run_of(gang) == running


def test_quantities_are_read_as_kubernetes_means_them(cluster):
    for name, memory in (("thousandths", "500m"), ("decimal", "500M"), ("bare", "8589934592"), ("exponent", "1e3")):
        foreign_pod(cluster, name, container("main", "1", memory))
    half_a_byte_rounded_up = 1
    assert nodes(cluster.backend)["node-0"].external_memory_bytes == half_a_byte_rounded_up + 5 * 10**8 + 8 * GIB + 1000


def test_external_usage_is_capped_at_the_nodes_capacity(cluster):
    foreign_pod(cluster, "vast", container("main", "100E", "1e5000"))
    node = nodes(cluster.backend)["node-0"]
    assert (node.external_cpu_millis, node.external_memory_bytes) == (node.cpu_millis, node.memory_bytes)
