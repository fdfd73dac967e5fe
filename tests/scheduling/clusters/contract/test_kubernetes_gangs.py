"""Gangs of several roles, templates from manifests, and interrupted launches, on a real API server and scheduler."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scheduling.clusters.base import ClusterUnavailable, Phase
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Refused, Throttled
from scheduling.clusters.kubernetes.launch import pods as pod_launch
from scheduling.manifests.desired import PlacedRole
from tests.support.backends import NAMESPACE, RealCluster, any_queueing, bindings
from tests.support.builders.desired_state import role, team, tenancy, workload
from tests.support.controlplane.client import STRATEGIC_MERGE
from tests.support.controlplane.fleet import environment
from tests.support.waiting import eventually

GPU = "nvidia.com/gpu"
SIDECARS = {
    "initContainers": [{"name": "fetch", "image": "fetch"}],
    "containers": [{"name": "proxy", "image": "proxy"}],
}


@pytest.fixture
def cluster(request):
    return RealCluster(request, getattr(request, "param", "native"))


def rl_job(cluster, **rollout):
    a, b, c, d = cluster.nodes
    return workload(
        roles=[
            role("trainer", a, b, gpus=8),
            role("rollout", c, c, c, gpus=1, is_awaited=False, **rollout),
            role("head", d, gpus=0, is_awaited=False),
        ]
    )


def report(cluster, pod, phase, **statuses):
    """Writes these container statuses to a pod, as its kubelet would. `fetch` is an init container."""
    listed = [{"name": name, "image": name, "ready": False, **status} for name, status in statuses.items()]
    status = {
        "phase": phase,
        "initContainerStatuses": [each for each in listed if each["name"] == "fetch"],
        "containerStatuses": [each for each in listed if each["name"] != "fetch"],
    }
    cluster.client.patch("pods", pod, {"status": status}, "status", STRATEGIC_MERGE)


def exited(code):
    return {"terminated": {"exitCode": code, "reason": "Error"}}


def fail_once(monkeypatch, kind, suffix, fault):
    create = Api.create

    def failing(api, manifest, **options):
        if manifest["kind"] == kind and manifest["metadata"]["name"].endswith(suffix) and not options.get("dry_run"):
            monkeypatch.setattr(Api, "create", create)
            raise fault
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", failing)


@any_queueing
def test_roles_launch_as_one_gang_with_their_own_gpus_and_dns_names(cluster):
    gang = rl_job(cluster)
    cluster.start(gang)
    pods, (service,) = cluster.pods(gang), cluster.client.list("services", NAMESPACE)

    assert bindings(pods) == gang.nodes
    assert [pod["spec"]["containers"][0]["resources"]["limits"].get(GPU) for pod in pods] == [*"88111", None]
    names = {f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in pods}
    domain, told = service["metadata"]["name"], environment(pods[4])
    assert {told["FAIRWAY_HEAD_ADDR"], told["FAIRWAY_TRAINER_ADDR"], f"rollout-2.{domain}"} <= names
    assert all(service["spec"]["selector"].items() <= pod["metadata"]["labels"].items() for pod in pods)
    assert pods[4]["spec"]["dnsConfig"]["searches"] == [f"{domain}.{NAMESPACE}.svc.cluster.local"]
    assert (told["FAIRWAY_ROLE"], told["NNODES"], told["MASTER_ADDR"]) == ("rollout", "3", f"rollout-0.{domain}")
    assert [pod["metadata"]["labels"]["fairway.internal/role-index"] for pod in pods] == [*"010120"]
    if cluster.config.queueing == "kueue":
        (admitted,) = cluster.client.list("workloads")
        assert [each["resourceUsage"][GPU] for each in admitted["status"]["admission"]["podSetAssignments"]] == ["19"]
        assert not any(pod["metadata"].get("finalizers") for pod in pods)
    if cluster.config.queueing == "volcano":
        (group,) = cluster.client.list("podgroups")
        assert (group["spec"]["minMember"], group["spec"]["minResources"]) == (6, {GPU: "19"})

    for pod in (pods[5], pods[0]):
        cluster.kubelet.finish(pod)
    assert cluster.run_of(gang).phase == Phase.RUNNING
    cluster.kubelet.finish(pods[1])
    cluster.kubelet.finish(pods[2], 1)  # as a server may, once its client has gone
    assert cluster.run_of(gang).phase == Phase.SUCCEEDED


@any_queueing
def test_a_job_without_gpus_runs(cluster):
    assert cluster.start(workload(*cluster.nodes[:2], gpus=0)).occupied == set(cluster.nodes[:2])


def test_a_failure_names_the_role_the_index_and_the_container_whose_log_is_then_read(cluster):
    gang = rl_job(cluster, pod={"spec": SIDECARS})
    cluster.start(gang)
    pod = cluster.pods(gang)[3]
    for container in ("fetch", "worker", "proxy"):
        cluster.kubelet.write_log(pod, f"{container} speaks\n", container)
    assert [log.text for log in cluster.backend.logs(gang.ref, ["3"])] == ["worker speaks\n"]

    report(cluster, pod, "Running", worker={"state": exited(2)}, proxy={"state": {"running": {}}})
    assert cluster.run_of(gang).message == "Worker rollout-1 exited with code 2 in its container worker."

    report(cluster, pod, "Failed", fetch={"state": exited(7)})
    assert cluster.run_of(gang).message == "Worker rollout-1 exited with code 7 in its init container fetch."
    first = cluster.backend.logs(gang.ref)[0]
    assert (first.rank, first.exit_code, first.text) == (3, 7, "fetch speaks\n")


def test_a_container_that_its_kubelet_restarts_fails_the_gang_only_after_six_restarts(cluster):
    gang = workload(*cluster.nodes[:2], pod={"spec": {"restartPolicy": "OnFailure"}})
    cluster.start(gang)
    for restarts, phase in ((5, Phase.RUNNING), (6, Phase.FAILED)):
        looping = {
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": exited(1),
            "restartCount": restarts,
        }
        report(cluster, cluster.pods(gang)[1], "Running", worker=looping)
        assert cluster.run_of(gang).phase == phase


def test_a_submitted_indexed_job_keeps_its_host_names_and_a_second_of_its_name_is_rejected(cluster):
    own = [{"name": "NAME", "value": "train"}, {"name": "MASTER_ADDR", "value": "$(NAME)-0.mesh"}]
    main = {"name": "main", "image": "train", "env": own, "resources": {"limits": {GPU: "2"}, "requests": {"cpu": "3"}}}
    spec = {"containers": [*SIDECARS["containers"], main], "initContainers": SIDECARS["initContainers"]}
    template = {"spec": spec | {"subdomain": "mesh", "serviceAccountName": "default"}}
    manifest = {"kind": "Job", "metadata": {"name": "train"}, "spec": {"completionMode": "Indexed"}}
    gang = workload(roles=[PlacedRole("worker", tuple(cluster.nodes[:2]), 2, template)], manifest=manifest)
    cluster.start(gang)

    _, second = cluster.client.list("pods", NAMESPACE, "job-name=train")
    spec, index = second["spec"], "batch.kubernetes.io/job-completion-index"
    assert (spec["hostname"], spec["subdomain"], cluster.client.list("services", NAMESPACE)) == ("train-1", "mesh", [])
    assert (second["metadata"]["labels"][index], second["metadata"]["annotations"][index]) == ("1", "1")
    (proxy, main), (fetch,) = spec["containers"], spec["initContainers"]
    assert (main["env"][-2:], "cpu" in main["resources"]["limits"]) == (own, False)
    assert environment({"spec": {"containers": [main]}})["PET_MASTER_ADDR"] == "train-0.mesh"
    given = [{variable["name"] for variable in each["env"]} for each in (fetch, proxy, main)]
    assert [("JOB_COMPLETION_INDEX" in names, "FAIRWAY_TOKEN" in names) for names in given] == [
        (True, False),
        (True, False),
        (True, True),
    ]
    assert any(volume["name"].startswith("kube-api-access") for volume in spec["volumes"])

    again = replace(gang, ref=replace(gang.ref, key="j8-a1"), job_id=8)
    assert "Another Job named train" in cluster.launch_until(again, lambda run: run.phase == Phase.REJECTED).message


@any_queueing
def test_a_preflight_check_returns_the_clusters_refusal_and_creates_nothing(cluster):
    check = cluster.backend.check
    misspelt = rl_job(cluster, pod={"spec": {"containers": [{"name": "worker", "comand": ["serve"]}]}})
    assert check(misspelt).startswith("Role rollout: ")
    assert 'unknown field "spec.containers[0].comand"' in check(misspelt)
    assert "PodSecurity" in check(workload("", pod={"spec": {"hostNetwork": True}}))
    passing = (rl_job(cluster), workload("", gpus=64), workload("", namespace="team-new"), workload("", tier="new"))
    assert list(map(check, passing)) == [""] * 4
    assert (cluster.client.list("pods"), cluster.client.list("jobs")) == ([], [])


def test_a_later_role_that_is_refused_keeps_the_earlier_ones_from_starting(cluster):
    gang = rl_job(cluster, pod={"spec": {"hostPID": True}})
    run = cluster.launch_until(gang, lambda run: run.phase == Phase.REJECTED)
    assert ("PodSecurity" in run.message, cluster.pods(gang)) == (True, [])


@pytest.mark.parametrize(
    ("fault", "phase"),
    [
        (Refused("A webhook says no."), Phase.REJECTED),
        (ClusterUnavailable("The API server could not be reached (TimeoutError)."), Phase.EVICTED),
        (Refused("exceeded quota"), Phase.RUNNING),
        (Throttled("The API server answered 429."), Phase.RUNNING),
    ],
)
def test_a_failed_pod_creation_is_retried_only_if_the_pod_certainly_never_existed(cluster, monkeypatch, fault, phase):
    gang = workload(*cluster.nodes * 3)
    fail_once(monkeypatch, "Pod", "-2", fault)
    cluster.launch_until(gang, lambda run: run.phase == phase)
    cluster.connect().launch(gang)
    assert (cluster.run_of(gang).phase, len(cluster.pods(gang)) == 12) == (phase, phase == Phase.RUNNING)

    cluster.backend.stop(gang.ref, 30)
    cluster.wait_until_gone(gang)


def test_a_request_for_a_pod_that_arrives_after_the_stop_is_refused(cluster, monkeypatch):
    gang, create, late = workload(*cluster.nodes[:2]), Api.create, []

    def hold_up_the_second(api, manifest, **options):
        if manifest["kind"] == "Pod" and manifest["metadata"]["name"].endswith("-1"):
            late.append(manifest)
            raise ClusterUnavailable("The API server could not be reached (TimeoutError).")
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", hold_up_the_second)
    cluster.launch_until(gang, lambda run: run.phase == Phase.EVICTED)
    cluster.backend.stop(gang.ref, 30)
    cluster.backend.apply_tenancy(tenancy(team("vision", limit=16)))
    cluster.fleet.wait_for_policies()

    with pytest.raises(Refused, match="has been stopped"):
        create(cluster.backend.api, *late)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Refused("exceeded quota"), "exceeded quota"), (ClusterUnavailable("failed calling webhook"), "was interrupted.")],
)
def test_a_partly_created_gang_is_evicted_after_a_timeout(cluster, monkeypatch, fault, cause):
    gang = workload(*cluster.nodes)
    fail_once(monkeypatch, "Pod", "-2", fault)
    monkeypatch.setattr(pod_launch, "PARTIAL_GANG_TIMEOUT", timedelta(minutes=-1))
    run = cluster.launch_until(gang, lambda run: run.phase == Phase.EVICTED)
    assert run.message.startswith("One of its workers has no pod: ")
    assert run.message.endswith(cause)


def test_a_launch_interrupted_between_a_single_pod_and_its_secret_is_completed(cluster, monkeypatch):
    lone = workload(cluster.nodes[0])
    fail_once(monkeypatch, "Secret", "", ClusterUnavailable("The API server could not be reached."))
    with cluster.kubelet.lock:
        with pytest.raises(ClusterUnavailable):
            cluster.backend.launch(lone)
        (pod,) = eventually(lambda: bindings(cluster.pods(lone)) == lone.nodes and cluster.pods(lone))
        report(cluster, pod, "Pending", worker={"state": {"waiting": {"reason": "CreateContainerConfigError"}}})
        cluster.connect().launch(lone)

    assert cluster.client.get("secrets", environment(pod)["FAIRWAY_TOKEN"]["secretKeyRef"]["name"], NAMESPACE)
