"""DRA and NodeResourceTopology on the real API server, where kube-scheduler allocates the claims."""

import os
from contextlib import ExitStack

import pytest

from scheduling.actions.jobs.rules import NeverFits
from scheduling.clusters.kubernetes.client.connection import Connection
from scheduling.clusters.kubernetes.launch.pods import PodLaunch
from scheduling.control.backends import get_backend
from scheduling.control.fleet.inspection import Inspection
from scheduling.manifests.install.settings import get_required_settings
from scheduling.manifests.workload.dra import PARTITIONS, DeviceFilter, claim_spec
from scheduling.models import Job, Node
from tests.support.builders import dra
from tests.support.builders.desired_state import role, workload
from tests.support.controlplane.client import ApiError, is_true, refuses
from tests.support.controlplane.fleet import Fleet, clean_cluster
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.kubelet import Kubelet
from tests.support.controlplane.kueue import Kueue
from tests.support.controlplane.portal import NAMESPACE, Portal
from tests.support.controlplane.real_kueue import real_kueue
from tests.support.controlplane.users import chart_rules
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
REAL_KUEUE = os.environ.get("FAIRWAY_TEST_KUEUE")
CLAIMING = {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "own"}]}


@pytest.fixture
def connect(transactional_db, control_plane, eager_tasks):
    """Returns a function that makes a portal on two bare nodes, with the chart's rights for its settings, in observe
    mode.
    """
    client = control_plane.client

    def make(queueing, feature, gpus=0, **settings):
        meta = {"name": "test-feature"}
        binding = {"roleRef": {"kind": "ClusterRole", **meta}, "subjects": [{"kind": "User", "name": queueing}]}
        for plural, body in (
            ("clusterroles", {"rules": chart_rules(queueing, feature)}),
            ("clusterrolebindings", binding),
        ):
            stack.callback(client.delete, plural, client.create(plural, {"metadata": meta, **body}))
        fleet = Fleet(client, stack.enter_context(Kubelet(control_plane)))
        fleet.add_nodes(2, gpus=gpus)
        for device_class in dra.device_classes():
            client.create("deviceclasses", device_class)
        if queueing == "kueue":
            resources = get_required_settings("kueue", settings["dra_quota"])["resources"]
            real = REAL_KUEUE and real_kueue(control_plane, REAL_KUEUE, resources=resources)
            stack.enter_context(real or Kueue(control_plane))
        portal = Portal(fleet, control_plane, queueing, **settings)
        stack.callback(lambda: get_backend(portal.cluster).close())
        return portal

    with ExitStack() as stack:
        stack.callback(clean_cluster, client)
        yield make


def publish(portal, node, cards, partitions="", **options):
    for found in dra.slices(node, cards, **options):
        portal.client.create("resourceslices", found)
    portal.client.patch("nodes", {"metadata": {"name": node}}, {"metadata": {"annotations": {PARTITIONS: partitions}}})


def devices_of(portal, job):
    claims = portal.client.list("resourceclaims", NAMESPACE, f"fairway.internal/job={job.pk}")
    results = (result for claim in claims for result in claim["status"]["allocation"]["devices"]["results"])
    return sorted(f"{result['pool']}/{result['device']}" for result in results)


def run(portal, **values):
    job = portal.submit(**values)
    portal.wait_for(job, Job.State.RUNNING)
    return job


def own_template(portal, namespace, spec):
    body = {"metadata": {"name": "own", "namespace": namespace}, "spec": {"spec": spec}}
    portal.client.create("resourceclaimtemplates", body)


def test_the_scheduler_allocates_whole_gpus_and_partitions_as_the_engine_planned(connect):
    portal = connect("native", "dra", allocation="dra")
    publish(portal, "node-0", 4, product="H100 \"]) || ('\\\U0001f600 80GB")  # which must stay text in CEL
    publish(portal, "node-1", 3, "1g.10gb 3g.40gb", dynamic=True)
    portal.manage()
    offers = {node.name: (node.model, node.gpus, node.slices, node.cards) for node in Node.objects.all()}
    assert offers == {"node-0": ("H100-80GB", 4, {}, 4), "node-1": ("H100-80GB", 1, {"1g.10gb": 7, "3g.40gb": 2}, 3)}
    assert [each.found for each in Inspection(portal.cluster).findings() if each.level == "problem"] == []
    hard = portal.client.get("resourcequotas", "fairway", NAMESPACE)["spec"]["hard"]
    assert hard["gpu.nvidia.com.deviceclass.resource.k8s.io/devices"] == "32"

    # Left to itself the scheduler would take the first devices listed: across NUMA nodes, and on the cards to be cut.
    pairs = run(portal, workers=2, gpus=2, locality={"within": "numa", "required": True})
    claims = portal.client.list("resourceclaims", NAMESPACE)
    zones = [{int(r["device"][-1]) % 2 for r in c["status"]["allocation"]["devices"]["results"]} for c in claims]
    assert sorted(map(tuple, zones)) == [(0,), (1,)]
    assert pairs.attempts.get().locality == [{"asked": "numa", "by": ["dra"]}]
    whole, large, small = (
        portal.submit(**values)
        for values in ({"gpus": 1}, {"gpus": 1, "workers": 2, "gpu_memory": "30Gi"}, {"gpus": 7, "mig": "1g.10gb"})
    )
    for job in (whole, large, small):
        portal.wait_for(job, Job.State.RUNNING)
    assert devices_of(portal, whole) == ["node-1/gpu-2"]
    assert devices_of(portal, large) == ["node-1/gpu-1-mig-3g40gb-0", "node-1/gpu-1-mig-3g40gb-4"]
    assert devices_of(portal, small) == [f"node-1/gpu-0-mig-1g10gb-{start}" for start in range(7)]
    assert not Node.objects.exclude(external_gpus=0, external_slices={}).exists()

    # A team cannot claim a device except through the engine.
    assert refuses(portal.kubectl, "pods", manifest("Pod", "own", NAMESPACE, gpus=0, **CLAIMING))
    assert refuses(portal.kubectl, "jobs", manifest("Job", "own", NAMESPACE, gpus=0, **CLAIMING))
    with pytest.raises(ApiError, match="403"):
        portal.kubectl.delete_all("resourceclaimtemplates", NAMESPACE)

    # An admin can, and in a team's namespace such a pod is charged and stopped.
    portal.finish(large)
    own_template(portal, NAMESPACE, claim_spec(workload(device="3g.40gb"), 2, DeviceFilter([dra.PRODUCT])))
    stray = manifest(
        "Pod", "stray", NAMESPACE, gpus=0, schedulingGates=[{"name": "fairway.internal/placement"}], **CLAIMING
    )
    stray["metadata"]["labels"] = {"fairway.internal/run": "r999"}
    portal.client.patch("pods", portal.client.create("pods", stray), {"spec": {"schedulingGates": None}})
    charged = portal.tick_until(Job.objects.filter(origin="stray").first, "the stray").attempts.get()
    assert (charged.device, charged.gpus, charged.charged_gpus) == ("3g.40gb", 2, 1)
    of_large = f"fairway.internal/job={large.pk}"
    portal.tick_until(
        lambda: not portal.client.list("resourceclaimtemplates", NAMESPACE, of_large), "its template to go"
    )

    # The driver now says that the free card is smaller than its model implies, so no device matches.
    portal.finish(whole)
    listed = portal.client.get("resourceslices", "node-1-1-2")
    listed["spec"]["devices"][0]["capacity"]["memory"]["value"] = "1Gi"
    portal.client.replace("resourceslices", listed)
    job = portal.submit(gpus=1, gpu_memory="60Gi")
    attempt = portal.tick_until(job.attempts.exclude(unschedulable_since=None).exclude(message="").first, "a refusal")
    assert "Unschedulable" in attempt.message

    of_small = f"fairway.internal/job={small.pk}"
    assert portal.client.list("resourceclaimtemplates", NAMESPACE, of_small)
    portal.kubectl.delete("jobs", portal.client.list("jobs", NAMESPACE, of_small)[0], propagationPolicy="Orphan")
    portal.tick_until(lambda: not portal.client.list("resourceclaimtemplates", NAMESPACE, of_small), "an orphan to go")


@pytest.mark.parametrize("queueing", ["native", "kueue"])
def test_each_role_claims_its_own_number_of_gpus(connect, queueing):
    portal = connect(queueing, "dra", allocation="dra", dra_quota="memory")
    publish(portal, "node-0", 8, dynamic=True)
    portal.manage()
    backend, roles = get_backend(portal.cluster), [role("big", "node-0", gpus=3), role("small", "node-0", gpus=2)]
    gang = workload(roles=[*roles, role("head", "node-1", gpus=0)])

    def is_running():
        run = backend.observe().runs.get(gang.ref.key)
        return backend.launch(gang) or (run and run.phase == "running")

    eventually(is_running, "the gang to run")
    claims = portal.client.list("resourceclaims", NAMESPACE)
    assert sorted(len(claim["status"]["allocation"]["devices"]["results"]) for claim in claims) == [2, 3]
    assert "nvidia.com/gpu" not in str([pod["spec"]["containers"] for pod in portal.client.list("pods")])
    if REAL_KUEUE and queueing == "kueue":
        (admitted,) = portal.client.list("workloads")[0]["status"]["admission"]["podSetAssignments"]
        assert admitted["resourceUsage"]["fairway.internal/gpu-memory"] == f"{5 * 81152}Mi"


def test_a_waiting_launch_does_not_poll_the_service_that_owns_its_claim_template(connect, monkeypatch):
    portal, paths, send = connect("native", "dra", allocation="dra"), [], Connection._send
    publish(portal, "node-0", 2)
    portal.manage()
    start = PodLaunch.start
    monkeypatch.setattr(PodLaunch, "start", lambda *_: "")
    job = portal.submit(gpus=1)
    (template,) = portal.tick_until(lambda: portal.client.list("resourceclaimtemplates", NAMESPACE), "its template")
    assert {owner["kind"] for owner in template["metadata"]["ownerReferences"]} == {"Job", "Service"}

    def kinds_in_a_step():
        paths.clear()
        portal.tick()
        return {path.rpartition("/")[2] for path in paths} & {"services", "resourceclaimtemplates"}

    monkeypatch.setattr(Connection, "_send", lambda *sent, **options: paths.append(sent[2]) or send(*sent, **options))
    eventually(lambda: kinds_in_a_step() == {"resourceclaimtemplates"}, "a step with one request")
    monkeypatch.setattr(PodLaunch, "start", start)
    portal.wait_for(job, Job.State.RUNNING)


@pytest.mark.parametrize(
    ("quota", "resource", "nominal", "usage"),
    [
        ("memory", "fairway.internal/gpu-memory", "640Gi", "79Gi"),
        *[("devices", "fairway.internal/mig-slices", "64", "2")] * bool(REAL_KUEUE),
    ],
)
def test_kueue_enforces_the_same_quota_on_claims(connect, quota, resource, nominal, usage):
    portal = connect("kueue", "dra", allocation="dra", dra_quota=quota)
    publish(portal, "node-0", 2, "3g.40gb", dynamic=True)
    portal.manage()
    halves, whole = run(portal, workers=2, gpus=1, mig="3g.40gb"), run(portal, gpus=1)
    assert (len(devices_of(portal, halves)), devices_of(portal, whole)) == (2, ["node-0/gpu-1"])
    (queue,) = portal.client.list("clusterqueues", labels="fairway.internal/tenant=vision")
    assert queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][-1]["nominalQuota"] == nominal
    if REAL_KUEUE:  # the stand-in does not read claims
        admitted = [each["status"]["admission"]["podSetAssignments"][0] for each in portal.client.list("workloads")]
        of_whole = {resource: "81152Mi"} if quota == "memory" else {"nvidia.com/gpu": "1"}
        by_count = {each["count"]: each["resourceUsage"] for each in admitted}
        devices = {
            count: {name: amount for name, amount in used.items() if name not in ("cpu", "memory", "pods")}
            for count, used in by_count.items()
        }
        assert devices == {2: {resource: usage}, 1: of_whole}

    portal.create("Job", "plugin", gpus=1)
    assert "through DRA" in portal.adopted("plugin").message
    if REAL_KUEUE:
        own_template(portal, NAMESPACE, claim_spec(workload(), 1, DeviceFilter([dra.PRODUCT])))
        own = portal.create("Job", "own", gpus=0, **CLAIMING)
        assert "through DRA" in portal.adopted("own").message
        assert portal.client.get("jobs", own["metadata"]["name"], NAMESPACE)["spec"]["suspend"]


def test_labels_and_the_kubelets_policy_decide_the_node(connect, control_plane, request):
    client = control_plane.client
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "topology.node.k8s.io",
        "scope": "Cluster",
        "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
        "versions": [{"name": "v1alpha2", "served": True, "storage": True, "schema": schema}],
    }
    name = "noderesourcetopologies.topology.node.k8s.io"
    meta = {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}}
    crd = client.create("customresourcedefinitions", {"metadata": meta, "spec": spec})
    request.addfinalizer(lambda: client.delete_all("noderesourcetopologies"))
    eventually(lambda: is_true(client.get("customresourcedefinitions", crd["metadata"]["name"]), "Established"))
    portal = connect("native", "numaTopology", gpus=8, numa_topology=True)
    for node, policy in (("node-0", "best-effort"), ("node-1", "single-numa-node")):
        counts = {"name": "nvidia.com/gpu", "capacity": "4", "allocatable": "4", "available": "4"}
        topology = {
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": node},
            "attributes": [{"name": "topologyManagerPolicy", "value": policy}],
            "zones": [{"name": f"node-{zone}", "type": "Node", "resources": [counts]} for zone in range(2)],
        }
        client.create("noderesourcetopologies", topology)
    labels = {"nvidia.com/gpu.clique": "a.1", "fairway.internal/pcie-generation": "5"}
    client.patch("nodes", {"metadata": {"name": "node-0"}}, {"metadata": {"labels": labels}})
    portal.manage()

    aligned = run(portal, gpus=4, locality={"within": "numa", "required": True}).attempts.get()
    assert (aligned.nodes, aligned.locality) == (["node-1"], [{"asked": "numa", "by": ["single-numa-node"]}])
    linked = run(portal, gpus=2, locality={"within": "nvlink", "pcie_generation": 4}).attempts.get()
    assert (linked.nodes, [each["by"] for each in linked.locality]) == (["node-0"], [["nvlink-domain"], ["label"]])
    with pytest.raises(NeverFits, match="8 GPUs in one numa zone, but the largest in h100 has 4"):
        portal.submit(gpus=8, locality={"within": "numa", "required": True})
    warnings = [each.found for each in Inspection(portal.cluster).findings() if each.code == "numa"]
    assert warnings == ["NUMA locality cannot be promised on node-0."]
