"""Launching, watching and stopping on a real API server and scheduler."""

import json
from base64 import b64decode
from datetime import UTC, datetime

import pytest

from scheduling.clusters.base import ClusterUnavailable, LaunchRejected, Phase
from scheduling.manifests.desired import DesiredTier, Notice
from tests.support.backends import NAMESPACE, RealCluster, any_queueing, bindings
from tests.support.builders.desired_state import GIB, TRAINING, team, tenancy, workload
from tests.support.controlplane.client import is_true
from tests.support.controlplane.fleet import environment
from tests.support.waiting import eventually

with_kueue = pytest.mark.parametrize("cluster", ["kueue"], indirect=True)


@pytest.fixture
def cluster(request):
    return RealCluster(request, getattr(request, "param", "native"))


def grace_of(pod):
    return pod["metadata"]["deletionGracePeriodSeconds"]


def limit_pods(cluster, count):
    quota = {"metadata": {"name": "pods", "namespace": NAMESPACE}, "spec": {"hard": {"pods": str(count)}}}
    cluster.client.create("resourcequotas", quota)
    eventually(lambda: cluster.client.get("resourcequotas", "pods", NAMESPACE)["status"].get("used"))
    return quota


@any_queueing
def test_each_worker_is_bound_to_the_node_planned_for_its_rank(cluster):
    a, b, c, _ = cluster.nodes
    gang = workload(c, c, c, c, a, b)
    cluster.start(gang)
    assert bindings(cluster.pods(gang)) == gang.nodes


def test_any_process_can_take_the_next_step_of_a_launch(cluster):
    gang = workload(*reversed(cluster.nodes))
    eventually(lambda: cluster.connect().launch(gang) or cluster.run_of(gang).phase == Phase.RUNNING)
    assert bindings(cluster.pods(gang)) == gang.nodes


def test_a_launch_is_rejected_if_the_server_is_too_old_for_managed_by(cluster, monkeypatch):
    create = cluster.backend.api.create

    def as_before_1_32(manifest, **options):
        manifest.get("spec", {}).pop("managedBy", None)
        return create(manifest, **options)

    monkeypatch.setattr(cluster.backend.api, "create", as_before_1_32)
    with pytest.raises(LaunchRejected, match="needs Kubernetes"):
        cluster.backend.launch(workload(*cluster.nodes[:2]))
    eventually(lambda: not cluster.client.list("jobs") and not cluster.client.list("pods", NAMESPACE))


def test_no_worker_is_created_until_the_namespace_has_room_for_all(cluster):
    quota = limit_pods(cluster, 1)
    gang = workload(*cluster.nodes[:2])
    run = cluster.launch_until(gang, lambda run: "ResourceQuota" in run.message)
    assert (run.message, cluster.pods(gang)) == ("Its pods need 2 of pods, and the ResourceQuota pods has 1 left.", [])

    cluster.client.delete("resourcequotas", quota)
    assert cluster.start(gang).message == ""


@any_queueing
@pytest.mark.parametrize("is_gone", [False, True])
def test_an_evicted_worker_is_never_created_again(cluster, is_gone):
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    _, evicted = cluster.pods(gang)
    if not is_gone:
        cluster.kubelet.hold(evicted)
    cluster.fleet.evict(evicted)
    left = eventually(lambda: len(pods := cluster.pods(gang)) == 2 - is_gone and pods)

    cluster.connect().launch(gang)
    assert cluster.run_of(gang).phase == Phase.EVICTED
    assert [pod["metadata"]["uid"] for pod in cluster.pods(gang)] == [pod["metadata"]["uid"] for pod in left]


@any_queueing
def test_a_stopped_run_holds_a_node_until_its_pod_is_gone_and_leaves_nothing(cluster):
    cluster.kubelet.exit_code_on_sigterm = 0
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    slow = cluster.pods(gang)[1]
    cluster.kubelet.hold(slow)

    cluster.backend.stop(gang.ref, 45)
    eventually(lambda: len(cluster.pods(gang)) == 1)
    run = cluster.run_of(gang)
    assert (run.phase, run.occupied) == (Phase.DELETED, {gang.nodes[1]})
    assert 45 <= grace_of(*cluster.pods(gang)) < gang.grace_s

    cluster.backend.stop(gang.ref, 0)
    assert cluster.run_of(gang).occupied == {gang.nodes[1]}

    cluster.kubelet.release(slow)
    leftovers = ("secrets", "services", "workloads", "podgroups")
    cluster.wait_until_gone(gang)
    eventually(lambda: not any(cluster.client.list(kind, NAMESPACE) for kind in leftovers))


def test_stopping_again_with_the_time_that_is_left_does_not_shorten_the_grace(cluster):
    gang = workload(cluster.nodes[0])
    cluster.start(gang)
    cluster.kubelet.hold(*cluster.pods(gang))
    for left in (300, 299, 298):
        cluster.backend.stop(gang.ref, left)
    assert grace_of(*cluster.pods(gang)) == 300

    cluster.backend.stop(gang.ref, 30)
    assert 30 <= grace_of(*cluster.pods(gang)) < 300


def test_a_worker_can_read_its_token_and_its_notice(cluster):
    gang = workload(cluster.nodes[0])
    cluster.start(gang)
    cluster.backend.give_notice(gang.ref, Notice("reclaim", datetime(2100, 1, 1, tzinfo=UTC)))

    (pod,) = cluster.pods(gang)
    notice = json.loads(pod["metadata"]["annotations"]["fairway.internal/notice"])
    assert notice == {"reason": "reclaim", "deadline": "2100-01-01T00:00:00+00:00"}
    reference = environment(pod)["FAIRWAY_TOKEN"]["secretKeyRef"]
    secret = cluster.client.get("secrets", reference["name"], NAMESPACE)
    assert b64decode(secret["data"][reference["key"]]).decode() == gang.token


@any_queueing
def test_special_characters_in_names_commands_and_variables_reach_the_pod_unchanged(cluster):
    text = '"}]\n---\nkind: Pod # $(FAIRWAY_TOKEN) {{x}} %s \u202e\U0001f680'
    gang = workload(cluster.nodes[0], key="9_Odd.KEY" + "x" * 54, job_name=text, command=(text,), env={"TEXT": text})
    cluster.start(gang)
    (job,), (pod,) = cluster.client.list("jobs"), cluster.pods(gang)
    assert job["metadata"]["annotations"]["fairway.internal/job-name"] == text
    assert pod["spec"]["containers"][0]["command"] == [environment(pod)["TEXT"]] == [text.replace("$", "$$")]


def test_a_failure_names_the_worker_and_the_cause(cluster):
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    cluster.kubelet.finish(cluster.pods(gang)[1], 137, "OOMKilled")
    assert cluster.run_of(gang).message == "Worker 1 exited with code 137 (OOMKilled)."


def test_a_program_that_cannot_be_started_fails_with_the_runtimes_reason(cluster):
    lone, cause = workload(cluster.nodes[0]), 'exec: "pyhton": executable file not found in $PATH'
    cluster.start(lone)
    cluster.kubelet.finish(cluster.pods(lone)[0], 128, "StartError", "failed to create a task:\n" * 99 + cause)
    message = cluster.run_of(lone).message
    assert message.startswith("Worker 0 exited with code 128 (StartError). …")
    assert message.endswith(f"task: {cause}")
    assert len(message) < 600


def test_a_worker_that_exits_0_when_it_is_deleted_has_not_finished(cluster):
    lone, cluster.kubelet.exit_code_on_sigterm = workload(cluster.nodes[0]), 0
    cluster.start(lone)
    (pod,) = cluster.pods(lone)
    cluster.client.patch("pods", pod, {"metadata": {"finalizers": ["example.com/keep"]}})
    cluster.client.delete("pods", pod)
    eventually(lambda: cluster.pods(lone)[0]["status"]["phase"] == "Succeeded")
    run = cluster.run_of(lone)
    assert (run.phase, run.message) == (Phase.EVICTED, "Worker 0 lost its pod, which was deleted.")


def test_a_gang_still_runs_when_one_worker_has_finished(cluster):
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    cluster.kubelet.finish(cluster.pods(gang)[0])
    run = cluster.run_of(gang)
    assert (run.phase, run.occupied) == (Phase.RUNNING, {gang.nodes[1]})


def test_a_worker_that_was_seen_to_finish_stays_finished_when_its_pod_is_collected(cluster):
    gang = workload(*cluster.nodes[:2])
    cluster.start(gang)
    early, late = cluster.pods(gang)
    cluster.kubelet.finish(early)
    cluster.run_of(gang)
    cluster.fleet.evict(early)
    eventually(lambda: len(cluster.pods(gang)) == 1)
    assert cluster.run_of(gang).phase == Phase.RUNNING

    cluster.kubelet.finish(late)
    eventually(lambda: cluster.run_of(gang).phase == Phase.SUCCEEDED)


def test_a_pending_run_reports_why_its_pods_have_not_started(cluster):
    cluster.kubelet.unpullable_images.add("typo")
    no_image = workload(cluster.nodes[0], image="typo")
    run = cluster.launch_until(no_image, lambda run: "ImagePullBackOff" in run.message)
    assert run.occupied == {cluster.nodes[0]}

    no_volume = workload(cluster.nodes[0], key="j8-a1", volumes=[{"claim": "absent", "path": "/data"}])
    run = cluster.launch_until(no_volume, lambda run: '"absent" not found' in run.message)
    assert run.occupied == set()


def test_a_workload_runs_on_a_tainted_node_if_it_tolerates_the_taint(cluster):
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("nvidia.com/gpu", "spot")]
    (node,) = cluster.fleet.add_nodes(1, taints=taints)
    assert cluster.start(workload(node, tolerations=("spot",))).occupied == {node}


def test_a_workload_whose_pods_are_refused_is_rejected_with_none_created(cluster):
    cluster.fleet.forbid_large_pods(NAMESPACE)
    gang = workload(*cluster.nodes[:2])
    run = cluster.launch_until(gang, lambda run: run.phase == Phase.REJECTED)
    assert ("maximum cpu usage per Container is 1" in run.message, cluster.pods(gang)) == (True, [])


@with_kueue
def test_a_run_whose_pods_are_refused_later_is_rejected(cluster, monkeypatch):
    gang = workload(cluster.nodes[0])
    with monkeypatch.context() as unanswered:  # or a quick Kueue starts it in this one step, and its pods get in
        unanswered.setattr("scheduling.clusters.kubernetes.launch.job.admit", lambda *_: "")
        cluster.backend.launch(gang)
    # Kueue would reserve nothing for pods that a LimitRange forbids.
    eventually(lambda: any(is_true(each, "QuotaReserved") for each in cluster.client.list("workloads")), "its quota")
    cluster.fleet.forbid_large_pods(NAMESPACE)
    assert "maximum cpu usage" in cluster.launch_until(gang, lambda run: run.phase == Phase.REJECTED).message


def test_a_launch_waits_for_its_namespace_and_its_tier(cluster):
    with pytest.raises(ClusterUnavailable, match="team-new has not been created"):
        cluster.backend.launch(workload(cluster.nodes[0], namespace="team-new"))
    lone, tiers = workload(cluster.nodes[0], tier="new"), (TRAINING, DesiredTier("new", 1))
    assert cluster.launch_until(lone, lambda run: "no PriorityClass" in run.message).phase == Phase.PENDING

    cluster.backend.apply_tenancy(tenancy(team("vision"), tiers=tiers))
    cluster.fleet.wait_for_policies()
    assert cluster.start(lone).message == ""


def test_another_portal_cannot_see_stop_or_join_our_runs(cluster):
    gang, other = workload(cluster.nodes[0]), cluster.connect(owner="portal-2")
    running = cluster.start(gang)
    other.give_notice(gang.ref, Notice("reclaim", datetime.now(UTC)))
    other.stop(gang.ref, 0)
    with pytest.raises(LaunchRejected, match="not Fairway's"):
        other.launch(gang)

    assert cluster.run_of(gang) == running
    theirs = other.observe()
    assert (theirs.runs, theirs.nodes[0].external_gpus) == ({}, gang.gpus)


@with_kueue
def test_a_job_starts_only_after_quota_is_reserved_and_the_admission_check_is_ready(cluster):
    gang = workload(cluster.nodes[0])
    cluster.backend.launch(gang)

    def is_reserved(found):  # Kueue lists the checks in a write of their own
        return is_true(found, "QuotaReserved") and found["status"].get("admissionChecks")

    (reserved,) = eventually(lambda: list(filter(is_reserved, cluster.client.list("workloads"))))
    assert [check["state"] for check in reserved["status"]["admissionChecks"]] == ["Pending"]
    assert cluster.pods(gang) == []

    cluster.start(gang)
    (admitted,) = cluster.client.list("workloads")
    assert [check["state"] for check in admitted["status"]["admissionChecks"]] == ["Ready"]


@with_kueue
def test_a_job_to_which_kueue_denies_quota_waits_and_is_then_rejected(cluster):
    gang = workload(*cluster.nodes, cluster.nodes[0], gpus=8)  # 40 GPUs, against a limit of 32
    run = cluster.launch_until(gang, lambda run: "insufficient quota" in run.message)
    assert run.phase == Phase.PENDING

    cluster.connect(reservation_timeout_s=0).launch(gang)
    run = cluster.run_of(gang)
    assert (run.phase, "insufficient quota" in run.message) == (Phase.REJECTED, True)
    assert cluster.client.list("workloads")[0]["spec"]["active"] is False


def test_a_worker_gets_its_secrets_ports_and_scratch(cluster):
    secrets = [
        {"name": "wandb", "key": "api-key", "env": "WANDB_API_KEY"},
        {"name": "aws"},
        {"name": "certs", "path": "/certs"},
    ]
    gang = workload(
        cluster.nodes[0], secrets=secrets, pull_secrets=("registry",), ports=(8888,), scratch_bytes=50 * GIB
    )
    cluster.start(gang)

    (pod,) = cluster.pods(gang)
    (container,), volumes = pod["spec"]["containers"], {volume.pop("name"): volume for volume in pod["spec"]["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert environment(pod)["WANDB_API_KEY"] == {"secretKeyRef": {"name": "wandb", "key": "api-key"}}
    assert container["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert mounted["/certs"]["secret"]["secretName"] == "certs"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert [port["containerPort"] for port in container["ports"]] == [8888]
    assert (
        mounted["/scratch"]["emptyDir"]["sizeLimit"] == container["resources"]["limits"]["ephemeral-storage"] == "50Gi"
    )
    assert mounted["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "16Gi"}
