"""What a team can and cannot do with kubectl, on the real API server."""

import pytest

from scheduling.manifests.desired import DesiredTier
from scheduling.manifests.names import CREATED, GANG_RANK, OBJECT, ROLE_SIZES, tier_name
from tests.support.backends import RealCluster
from tests.support.builders.desired_state import GIB, OWNER, TRAINING, team, tenancy, workload
from tests.support.controlplane.client import ApiError, path, path_of
from tests.support.controlplane.kubectl import PLURALS, manifest
from tests.support.waiting import eventually

NAMESPACE = "team-vision"
RUN, QUEUE = "fairway.internal/run", "kueue.x-k8s.io/queue-name"


class Guarded(RealCluster):
    def __init__(self, request, queueing):
        super().__init__(request, queueing)
        self.kubectl = self.plane.client_for("tenant")
        self.fleet.wait_for_policies()

    def create(self, kind, labels=None, name="mine", **shape):
        wanted = manifest(kind, name, NAMESPACE, **shape)
        wanted["metadata"]["labels"] = labels
        return self.kubectl.create(PLURALS[kind], wanted)


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    assert raised.value.status in (403, 422)
    return str(raised.value)


def container(**fields):
    return [{"name": "main", "image": "example.com/tool", **fields}]


@pytest.mark.parametrize("queueing", ["native", "kueue", "volcano"])
def test_a_team_cannot_bypass_the_engine_with_its_own_pods_or_jobs(request, queueing):
    cluster = Guarded(request, queueing)
    create, kubectl = cluster.create, cluster.kubectl
    gang = workload(cluster.nodes[0])
    cluster.start(gang)
    (worker,), (job,) = cluster.pods(gang), cluster.client.list("jobs")

    assert "nodeName" in refusal(create, "Pod", gpus=0, nodeName="node-0")
    assert "tiers" in refusal(create, "Pod", gpus=0, priorityClassName="system-cluster-critical")
    all_gpus = container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
    assert "was not given" in refusal(create, "Pod", containers=all_gpus)
    create("Pod", name="launcher", gpus=0, containers=container(env=[{"name": "NVIDIA_VISIBLE_DEVICES"}]))
    gated = {"schedulingGates": [{"name": "fairway.internal/placement"}]}
    assert "Only Fairway" in refusal(create, "Pod", worker["metadata"]["labels"], **gated)
    copy = manifest("Job", "copy", NAMESPACE, gpus=0)
    copy["spec"]["template"]["metadata"] = {"labels": {RUN: gang.ref.key}}
    assert "Only Fairway" in refusal(kubectl.create, "jobs", copy)

    for edit in ({"labels": {RUN: None}}, {"annotations": {"fairway.internal/notice": "{}"}}):
        assert "Only Fairway" in refusal(kubectl.patch, "pods", worker, {"metadata": edit})
    assert "belongs to the portal" in refusal(kubectl.patch, "jobs", job, {"spec": {"activeDeadlineSeconds": 9}})
    assert "Only Fairway" in refusal(kubectl.patch, "jobs", job, {"metadata": {"labels": {RUN: "r9"}}})
    for key in (OBJECT, CREATED, ROLE_SIZES):  # every observation parses these
        assert "Only Fairway" in refusal(kubectl.patch, "jobs", job, {"metadata": {"annotations": {key: "x"}}})
    assert "Only Fairway" in refusal(kubectl.patch, "pods", worker, {"metadata": {"labels": {GANG_RANK: "7"}}})

    tool = create("Pod", gpus=0, priorityClassName=tier_name(OWNER, "training"))
    assert "Only Fairway" in refusal(kubectl.patch, "pods", tool, {"metadata": {"labels": {RUN: gang.ref.key}}})
    kubectl.patch("pods", tool, {"metadata": {"labels": {"mine": "to-change"}}})
    eventually(lambda: kubectl.get("pods", "mine", NAMESPACE)["status"]["phase"] == "Running", "a CPU pod to run")

    if queueing != "kueue":
        claim = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}], "gpus": 0}
        in_init = {"initContainers": container(name="init", resources={"limits": {"nvidia.com/mig-1g.10gb": 1}})}
        kueues_gate = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
        for kind, shape in (
            ("Job", {}),
            ("Pod", {}),
            ("Pod", claim),
            ("Pod", {"gpus": 0, **in_init}),
            ("Pod", kueues_gate),
        ):
            assert "through the Fairway portal" in refusal(create, kind, name="gpu", **shape)


def test_under_kueue_a_job_waits_and_its_author_cannot_start_it(request):
    cluster = Guarded(request, "kueue")
    kubectl, start = cluster.kubectl, {"suspend": False}
    for kind in PLURALS.keys() & {"Job", "JobSet", "PyTorchJob", "RayJob", "Pod"}:
        made = cluster.create(kind, {QUEUE: "pool-h100"})
        assert "chooses the queue" in refusal(
            kubectl.patch, PLURALS[kind], made, {"metadata": {"labels": {QUEUE: "x"}}}
        )
        spec = {"Pod": {"schedulingGates": None}, "PyTorchJob": {"runPolicy": start}}.get(kind, start)
        assert "Fairway" in refusal(kubectl.patch, PLURALS[kind], made, {"spec": spec})
    pod, job = (kubectl.get(plural, "mine", NAMESPACE) for plural in ("pods", "jobs"))
    unmanaged = {"metadata": {"labels": {"kueue.x-k8s.io/managed": None}}}
    assert "kueue" in refusal(kubectl.patch, "pods", pod, unmanaged).lower()
    parent = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "mine",
        "uid": job["metadata"]["uid"],
        "controller": True,
    }
    child = {"metadata": {"ownerReferences": [parent]}}
    assert "part of another" in refusal(kubectl.patch, "jobsets", kubectl.get("jobsets", "mine", NAMESPACE), child)
    copy = manifest("JobSet", "copy", NAMESPACE)
    copy["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"] = {"labels": {RUN: "r1"}}
    assert "Only Fairway" in refusal(kubectl.create, "jobsets", copy)
    prebuilt = {"kueue.x-k8s.io/prebuilt-workload-name": "other"}
    assert "prebuilt" in refusal(cluster.create, "Job", prebuilt, name="prebuilt")
    assert [pod["spec"].get("nodeName") for pod in cluster.client.list("pods")] == [None]


def test_a_team_cannot_reach_the_host_its_namespaces_limits_or_another_team(request):
    cluster = Guarded(request, "native")
    kubectl, tiers = cluster.kubectl, (TRAINING, DesiredTier("critical", 1000))
    vision = team("vision", limit=16, tiers=("training",), cpu_limit=8000, min_memory=GIB)
    assert cluster.backend.apply_tenancy(tenancy(vision, team("speech"), tiers=tiers)) == {}
    cluster.fleet.wait_for_policies()

    host = {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}
    for shape in (host, {"hostNetwork": True}, {"hostPID": True}):
        assert "PodSecurity" in refusal(cluster.create, "Pod", gpus=0, **shape)
    assert "tiers" in refusal(cluster.create, "Pod", gpus=0, priorityClassName=tier_name(OWNER, "critical"))
    assert "minimum memory" in refusal(
        cluster.create, "Pod", containers=container(resources={"requests": {"memory": "1Mi"}})
    )
    eventually(lambda: "requests.cpu" in cluster.client.list("resourcequotas", NAMESPACE)[0]["status"]["used"])
    assert "exceeded quota" in refusal(
        cluster.create, "Pod", containers=container(resources={"requests": {"cpu": "9"}})
    )
    larger = cluster.create("Pod", containers=container(resources={"requests": {"cpu": "4"}}), name="larger")
    plain = cluster.create("Pod", gpus=0)
    requests = [pod["spec"]["containers"][0]["resources"]["requests"] for pod in (larger, plain)]
    assert requests == [{"cpu": "4", "memory": "2Gi"}, {"cpu": "1", "memory": "2Gi"}]

    for plural in ("resourcequotas", "limitranges", "networkpolicies", "roles", "rolebindings"):
        (guard,) = cluster.client.list(plural, NAMESPACE)
        assert "cannot delete" in refusal(kubectl.delete, plural, guard)
    assert cluster.client.list("resourcequotas", NAMESPACE)[0]["spec"]["hard"]["requests.nvidia.com/gpu"] == "16"
    assert "cannot patch" in refusal(kubectl.patch, "namespaces", {"metadata": {"name": NAMESPACE}}, {})
    assert "cannot create" in refusal(kubectl.request, "POST", path_of("pods", plain, "binding"), {})
    assert "cannot create" in refusal(kubectl.request, "POST", path("services", NAMESPACE), {})
    assert "cannot list" in refusal(kubectl.list, "pods", "team-speech")


def test_a_disruption_budget_for_a_jobs_pods_works_only_with_an_integer_min_available(request):
    """Kubernetes accepts no other form, which is why Fairway rewrites its budgets as jobs come and go."""
    cluster = RealCluster(request, "native")
    cluster.start(workload(*cluster.nodes, cluster.nodes[0]))
    forms = {"percent": {"minAvailable": "80%"}, "most": {"maxUnavailable": 1}, "whole": {"minAvailable": 4}}
    for name, form in forms.items():
        meta = {"name": name, "namespace": NAMESPACE}
        cluster.client.create("poddisruptionbudgets", {"metadata": meta, "spec": {"selector": {}, **form}})

    def verdicts():
        found = {budget["metadata"]["name"]: budget["status"] for budget in cluster.client.list("poddisruptionbudgets")}
        return {
            name: (s["conditions"][0]["reason"], s["disruptionsAllowed"])
            for name, s in found.items()
            if s.get("conditions")
        }

    broken = ("SyncFailed", 0)
    eventually(lambda: verdicts() == {"percent": broken, "most": broken, "whole": ("SufficientPods", 1)})
