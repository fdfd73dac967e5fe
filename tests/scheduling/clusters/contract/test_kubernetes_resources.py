"""Queues, quotas and policies for resources other than NVIDIA's GPUs."""

import pytest

from scheduling.manifests.desired import DesiredPool, DesiredTenant, PoolShare, TeamRules
from tenants.hardware.accelerators import is_managed_gpu
from tests.support.backends import RealCluster
from tests.support.builders.desired_state import tenancy
from tests.support.controlplane.client import is_true, refuses
from tests.support.controlplane.fleet import MODEL, MODEL_LABEL
from tests.support.controlplane.kinds import GPU, QUEUE, controller_of
from tests.support.controlplane.kubectl import PLURALS, manifest
from tests.support.waiting import eventually

NAMESPACE, AMD, TPU = "team-vision", "amd.com/gpu", "google.com/tpu"  # no pool has TPUs
EXTRAS = {"vpc.amazonaws.com/efa": 4, "rdma/ib": 1, "nvidia.com/hostdev": 2, "hugepages-2Mi": "2Gi", "cpu": 2}
EAST = DesiredPool("east", MODEL, 16, selector={"zone": "east"})
MI300 = DesiredPool("mi300", "MI300X", 8, resource=AMD, selector={f"key-{index}": "on" for index in range(9)})
NEURON = DesiredPool("trn", "Trainium", 8, resource="aws.amazon.com/neuron")
SHARES = {"east": PoolShare(8, 12), "mi300": PoolShare(2, 4)}
MIXED = tenancy(
    DesiredTenant("vision", None, NAMESPACE, SHARES, TeamRules("fairway:vision")),
    pools=(EAST, MI300, NEURON),
    # More resources than one of Kueue's groups holds, with GPUs that a node might list among them.
    resources=(*(f"example.com/device-{index}" for index in range(100)), *EXTRAS, AMD, NEURON.resource, TPU),
)


def mixed_cluster(request, queueing):
    cluster = RealCluster(request, queueing)
    assert cluster.backend.apply_tenancy(MIXED) == {}
    assert [change for change in cluster.backend.preview(MIXED) if change.action != "delete"] == []
    cluster.fleet.wait_for_policies()
    return cluster


def asking(kind, name, limits):
    containers = [{"name": "main", "image": "example.com/train:1", "resources": {"limits": limits}}]
    return manifest(kind, name, NAMESPACE, containers=containers)


@pytest.mark.parametrize(
    "excluded_resources", [(), pytest.param(("cpu", "memory", "hugepages-", "rdma/"), marks=pytest.mark.slow)]
)
def test_kueue_admits_any_resource_that_nodes_offer_and_holds_only_gpus(request, excluded_resources):
    cluster = mixed_cluster(request, "kueue")

    def workload(name, queue, limits, reserved=True):
        job = asking("Job", name, limits)
        job["metadata"]["labels"] = {QUEUE: queue}
        cluster.client.create(PLURALS["Job"], job)

        def decided():
            found = [each for each in cluster.client.list("workloads") if controller_of(each)["name"] == name]
            conditions = [c for each in found for c in each.get("status", {}).get("conditions", ())]
            wanted = ("QuotaReserved", str(reserved))
            return any((c["type"], c["status"]) == wanted for c in conditions) and found[0]

        return eventually(decided, f"Kueue's word on {name}")

    def node_labels(found):
        flavors = set(found["status"]["admission"]["podSetAssignments"][0]["flavors"].values())
        specs = [cluster.client.get("resourceflavors", name).get("spec", {}) for name in flavors]
        return {key: value for spec in specs for key, value in spec.get("nodeLabels", {}).items()}

    workload("tool", "default", {**EXTRAS, TPU: 4})
    eventually(lambda: cluster.client.list("pods", NAMESPACE), "the job without a pool's GPUs to start")
    assert cluster.backend.observe().kubectl_jobs == ()
    assert node_labels(workload("gang", "pool-east", {GPU: 8, **EXTRAS})) == {MODEL_LABEL: MODEL, "zone": "east"}
    assert node_labels(workload("amd", "pool-mi300", {AMD: 4, **EXTRAS})) == dict(list(MI300.selector.items())[:8])
    head = workload("head", "pool-east", {})
    assert node_labels(head) == {}
    assert not is_true(head, "Admitted")
    for name, queue, limits in (
        ("over-its-limit", "pool-mi300", {AMD: 1}),
        ("amd-in-the-intake", "default", {AMD: 1}),
        ("neuron-in-the-intake", "default", {NEURON.resource: 1}),
    ):
        workload(name, queue, limits, reserved=False)
    assert len(cluster.client.list("pods", NAMESPACE)) == 1


def test_each_kind_of_gpu_has_its_own_quota_and_the_policies_know_which_are_gpus(request):
    cluster = mixed_cluster(request, "volcano")
    limits = {GPU: 12, AMD: 4, NEURON.resource: 0}
    (quota,), (queue,) = (
        cluster.client.list(p, labels="fairway.internal/tenant") for p in ("resourcequotas", "queues")
    )
    assert quota["spec"]["hard"] == {f"requests.{name}": str(count) for name, count in limits.items()}
    assert {name: int(count) for name, count in queue["spec"]["capability"].items()} == limits
    assert [int(queue["spec"]["deserved"][name]) for name in limits] == [8, 2, 0]

    kubectl = cluster.plane.client_for("tenant")
    gpus = [*limits, "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"]
    for name in (*gpus, TPU, "nvidia.com/hostdev", "vpc.amazonaws.com/efa"):
        for kind in ("Pod", "Job"):
            refused = refuses(kubectl, PLURALS[kind], asking(kind, "mine", {name: 1}))
            assert refused == (name in gpus) == is_managed_gpu(name, MIXED.gpu_resources)
