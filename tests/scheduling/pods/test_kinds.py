"""The roles that Fairway reads from each kind of job object, and what it writes back."""

import pytest

from scheduling.pods import train_jobs
from scheduling.pods.fields import InvalidField
from scheduling.pods.kinds import Outcome, job_kind
from scheduling.pods.requests import pod_requests
from tests.support.controlplane.operator_jobs import STEP, operator_job, replicated, runtime, template

GPU = "nvidia.com/gpu"
LWS = "leaderworkerset.sigs.k8s.io/"


def stored(kind, **changes):
    job = operator_job(kind, **changes)
    return train_jobs.with_runtime(job, runtime()) if kind == "TrainJob" else job


def roles(job):
    return {found.name: found for found in job_kind(job).pod_sets(job)}


def sizes(job):
    return [(name, each.count, pod_requests(each.template["spec"])[GPU]) for name, each in roles(job).items()]


def ray(cluster=None, group=None, **changes):
    job = stored("RayJob", **changes)
    job["spec"]["rayClusterSpec"] |= cluster or {}
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0] |= group or {}
    return job


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("JobSet", [("driver", 1, 0), ("workers", 4, 4)]),
        ("PyTorchJob", [("master", 1, 4), ("worker", 3, 4)]),
        ("TrainJob", [("node", 4, 4)]),
        ("MPIJob", [("launcher", 1, 0), ("worker", 4, 4)]),
        ("RayJob", [("head", 1, 0), ("gpu", 4, 4), ("submitter", 1, 0)]),
        ("LeaderWorkerSet", [("leader", 2, 4), ("worker", 2, 4)]),
        ("VolcanoJob", [("worker", 4, 4)]),
    ],
)
def test_roles_are_counted_and_their_templates_written_back(kind, expected):
    job = stored(kind)
    assert sizes(job) == expected
    marked = {name: {**each.template, "metadata": {"labels": {"role": name}}} for name, each in roles(job).items()}
    written = job_kind(job).with_templates(job, marked)
    assert {name: each.template for name, each in roles(written).items()} == marked
    assert job == stored(kind)


def test_containers_that_the_operator_adds_are_counted_and_left_for_it_to_add():
    job = ray({"enableInTreeAutoscaling": True}, {"minReplicas": 1, "maxReplicas": 6}, submissionMode="SidecarMode")
    head, workers = roles(job).values()
    assert pod_requests(head.template["spec"])["cpu"] == 2000 + 500 + 500
    assert (workers.count, workers.min_count) == (6, 1)
    written = job_kind(job).with_templates(job, {"head": head.template, "gpu": workers.template})
    assert written == job


def test_an_elastic_pytorch_job_is_counted_at_its_largest_only_if_it_can_grow():
    policy = {"minReplicas": 2, "maxReplicas": 8}
    assert roles(stored("PyTorchJob", elasticPolicy=policy))["worker"].count == 3
    worker = roles(stored("PyTorchJob", elasticPolicy={**policy, "metrics": [{"type": "Resource"}]}))["worker"]
    assert (worker.count, worker.min_count) == (8, 2)


def test_a_role_that_follows_a_finished_one_is_not_needed_at_the_start():
    groups = [
        replicated("fetch", 1, template()),
        replicated("train", 2, template(), dependsOn=[{"name": "fetch", "status": "Complete"}]),
        replicated("watch", 1, template(), dependsOn=[{"name": "train", "status": "Ready"}]),
    ]
    assert [each.min_count for each in roles(stored("JobSet", replicatedJobs=groups)).values()] == [1, 0, 0]


def test_a_pods_index_is_read_from_its_operators_labels():
    jobset = {"jobset.sigs.k8s.io/job-index": "1", "batch.kubernetes.io/job-completion-index": "1"}
    assert roles(stored("JobSet"))["workers"].get_index(jobset) == 3
    mpi = roles(stored("MPIJob", runLauncherAsWorker=True))["worker"]
    assert mpi.get_index({"training.kubeflow.org/replica-index": "1"}) == 0
    second_of_second = {f"{LWS}group-index": "1", f"{LWS}worker-index": "1"}
    assert roles(stored("LeaderWorkerSet"))["worker"].get_index(second_of_second) == 1
    alike = stored("LeaderWorkerSet", leaderWorkerTemplate={"size": 2, "workerTemplate": template()})
    assert roles(alike)["worker"].get_index(second_of_second) == 3
    assert roles(stored("RayJob"))["gpu"].get_index(jobset) is None


POD_CHANGE = {"serviceAccountName": "reader"}
PATCH = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": POD_CHANGE}}}}]}


@pytest.mark.parametrize(
    "overrides",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **POD_CHANGE}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": POD_CHANGE}]},
        {"runtimePatches": [{"manager": "a.b/c", "trainingRuntimeSpec": {"template": {"spec": PATCH}}}]},
    ],
)
def test_a_train_jobs_overrides_move_to_its_own_runtime(overrides):
    job = stored("TrainJob", **overrides)
    spec = roles(job)["node"].template["spec"]
    assert (spec["serviceAccountName"], spec["containers"][0]["image"]) == ("reader", "example.com/train:1")
    own, created = train_jobs.with_own_runtime(job, "r7")
    assert own["spec"] == job["runtime"]["spec"]
    assert created["spec"] == {
        "runtimeRef": {"kind": "TrainingRuntime", "name": "r7-distributed"},
        "trainer": {"numNodes": 4},
    }


def test_an_mpi_runtimes_launcher_may_be_one_of_the_nodes():
    mpi = runtime()
    launcher = {"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": template("node", gpus=False)}}
    groups = [{"name": "launcher", "template": launcher}, replicated("node", 1, template("node", gpus=False))]
    mpi["spec"] = {"mlPolicy": {"mpi": {"runLauncherAsNode": True}}, "template": {"spec": {"replicatedJobs": groups}}}
    assert sizes(train_jobs.with_runtime(operator_job("TrainJob"), mpi)) == [("launcher", 1, 4), ("node", 3, 4)]


@pytest.mark.parametrize(
    ("job", "field", "words"),
    [
        (stored("JobSet", replicatedJobs={"name": "a"}), "replicatedJobs", "a list"),
        (stored("JobSet", replicatedJobs=[replicated("a", "2", template())]), "parallelism", "whole number"),
        (stored("JobSet", replicatedJobs=[replicated("a", 0, template())]), "spec", "no pods"),
        (stored("PyTorchJob", pytorchReplicaSpecs={"Chief": {}}), "Chief", "Master and Worker"),
        (stored("PyTorchJob", pytorchReplicaSpecs={"Worker": {"template": {"spec": {}}}}), "containers", "required"),
        (ray(clusterSelector={"ray.io/cluster": "shared"}), "clusterSelector", "rayClusterSpec"),
        (ray({"enableInTreeAutoscaling": True}, {"maxReplicas": None}), "maxReplicas", "most workers"),
        (operator_job("TrainJob"), "runtimeRef", "no such training runtime"),
    ],
)
def test_an_object_that_cannot_be_run_is_refused_with_the_field_at_fault(job, field, words):
    with pytest.raises(InvalidField, match=words) as refusal:
        roles(job)
    assert refusal.value.path[-1] == field


def test_suspend_and_the_time_to_live_are_removed_from_an_operators_object():
    job = stored("PyTorchJob", runPolicy={"suspend": True, "ttlSecondsAfterFinished": 0, "backoffLimit": 2})
    templates = {name: each.template for name, each in roles(job).items()}
    assert job_kind(job).with_templates(job, templates)["spec"]["runPolicy"] == {"backoffLimit": 2}


@pytest.mark.parametrize(
    ("kind", "status", "end"),
    [
        ("JobSet", {"conditions": [{"type": "Completed", "status": "True"}]}, Outcome(True)),
        ("TrainJob", {"conditions": [{"type": "Failed", "status": "True", "message": "no"}]}, Outcome(False, "no")),
        ("MPIJob", {"conditions": [{"type": "Succeeded", "status": "False"}]}, None),
        ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}, Outcome(False)),
        ("RayJob", {"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED"}, None),
        ("VolcanoJob", {"state": {"phase": "Aborted"}}, Outcome(False, "It is Aborted.")),
    ],
)
def test_an_objects_outcome_is_read_from_its_status(kind, status, end):
    job = {**stored(kind), "status": status}
    assert job_kind(job).get_outcome(job) == end
