"""What Fairway expects of Kueue. These must pass with the stand-in and, given FAIRWAY_TEST_KUEUE, with the real one."""

import pytest

from tests.support.controlplane.client import ApiError, condition, is_true
from tests.support.controlplane.fleet import MODEL, MODEL_LABEL, RACK_LABEL
from tests.support.controlplane.kinds import PLURALS, QUEUE, controller_of, is_suspended, pod_sets
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.queues import NAMESPACE, TOLERATION, Queues
from tests.support.waiting import eventually

POD_SETS = {
    "Job": {"main": 2},
    "JobSet": {"workers": 2},
    "PyTorchJob": {"master": 1, "worker": 1},
    "RayJob": {"head": 1, "workers": 2},
    "Pod": {"main": 1},
}


@pytest.fixture
def queues(fleet, kueue, operators):
    return Queues(fleet)


def says(name, reason):
    return lambda workload: condition(workload, name).get("reason") == reason


def holds_nothing(workload):
    return condition(workload, "QuotaReserved").get("status") == "False" and "admission" not in workload["status"]


def start(queues, jobs, run):
    """Admits each job, and returns its running pods."""
    for job in jobs:
        queues.answer(job, f"{job['kind']}-{run}", **{RACK_LABEL: f"rack-{run}"})
    return [queues.running(f"{job['kind']}-{run}", sum(POD_SETS[job["kind"]].values())) for job in jobs]


def test_each_kind_is_queued_admitted_evicted_and_finished(queues):
    client, kubelet = queues.client, queues.fleet.kubelet
    client.create("priorityclasses", {"metadata": {"name": "high"}, "value": 7})
    eventually(lambda: queues.accepts(manifest("Pod", "probe", NAMESPACE, priorityClassName="high")))
    jobs = [queues.submit(kind, workers=2, priorityClassName="high") for kind in PLURALS]
    for job in jobs:
        assert (is_suspended(job), job["metadata"]["labels"][QUEUE]) == (True, "default")
        workload = queues.workload(job, holds_nothing)
        assert {each["name"]: each["count"] for each in workload["spec"]["podSets"]} == POD_SETS[job["kind"]]
        assert controller_of(workload).items() >= {"apiVersion": job["apiVersion"], "kind": job["kind"]}.items()
        assert workload["spec"]["priorityClassRef"] == {
            "group": "scheduling.k8s.io",
            "kind": "PriorityClass",
            "name": "high",
        }
        assert "nvidia.com/gpu unavailable" in condition(workload, "QuotaReserved")["message"]
        queues.move(job, "gpus")

    for pods in start(queues, jobs, run=0):
        worker = pods[-1]
        assert worker["spec"]["nodeSelector"] == {MODEL_LABEL: MODEL, RACK_LABEL: "rack-0"}
        assert TOLERATION in worker["spec"]["tolerations"]
        assert {"run", "kueue.x-k8s.io/workload"} <= worker["metadata"]["annotations"].keys()
    assert len(client.list("workloads")) == len(jobs)
    eventually(lambda: client.get("clusterqueues", "gpus")["status"]["reservingWorkloads"] == len(jobs))
    for job in jobs:
        with pytest.raises(ApiError, match="immutable"):
            queues.move(job, "default")
        queues.activate(job, False)

    *jobs, pod = jobs
    for job in jobs:
        workload = queues.workload(job, holds_nothing)
        assert says("Evicted", "Deactivated")(workload)
        (check,) = workload["status"]["admissionChecks"]
        assert (check["state"], "podSetUpdates" in check) == ("Pending", True)  # the old answer is left behind
        assert is_suspended(queues.read(job))
        assert not any("nodeSelector" in each.template["spec"] for each in pod_sets(queues.read(job)))
    eventually(lambda: not client.list("pods") and not queues.workloads(pod), "the pods to go")

    for job in jobs:
        queues.activate(job, True)
    ends = {"Job": "Succeeded", "JobSet": "Succeeded", "PyTorchJob": "Failed", "RayJob": "Succeeded"}
    for job, pods in zip(jobs, start(queues, jobs, run=1), strict=True):
        for each in reversed(pods):
            kubelet.finish(each, int(ends[job["kind"]] == "Failed"))
    for job in jobs:
        queues.workload(job, says("Finished", ends[job["kind"]]))
    eventually(lambda: client.get("clusterqueues", "gpus")["status"]["reservingWorkloads"] == 0)


def test_quota_and_checks_hold_only_gpu_jobs_in_managed_namespaces(queues):
    assert not is_suspended(queues.client.create("jobs", manifest("Job", "free", "default"), dry_run=True))
    groups = [queue["spec"]["resourceGroups"][0] for queue in queues.client.list("clusterqueues")]
    assert [group["flavors"][0]["resources"][0]["nominalQuota"] for group in groups] == ["1k", "12"]  # made as numbers
    queues.add("WorkloadPriorityClass", "tier", value=3)
    cpu = queues.submit("Pod", gpus=0, labels={"run": "cpu", "kueue.x-k8s.io/priority-class": "tier"})
    assert queues.workload(cpu)["spec"]["priorityClassRef"]["kind"] == "WorkloadPriorityClass"
    queues.fleet.kubelet.finish(*queues.running("cpu", 1), 1)
    queues.workload(cpu, says("Finished", "Failed"))

    first = queues.submit("Job", "first", {QUEUE: "gpus"}, gpus=8)
    queues.workload(first, says("QuotaReserved", "QuotaReserved"))
    second = queues.submit("Job", "second", {QUEUE: "gpus"}, gpus=8, nodeSelector={RACK_LABEL: "rack-0"})
    assert "insufficient" in condition(queues.workload(second, holds_nothing), "QuotaReserved")["message"]
    assert is_suspended(queues.read(first))

    queues.client.delete("jobs", first, propagationPolicy="Background")
    queues.answer(second, "contradiction", **{RACK_LABEL: "rack-1"})
    queues.workload(second, says("Finished", "FailedToStart"))
    eventually(lambda: not queues.workloads(first))


def test_an_evicted_workload_does_not_follow_its_owners_queue_label(queues):
    job = queues.submit("Pod")
    queues.workload(job, holds_nothing)
    queues.activate(job, False)
    queues.workload(job, says("Evicted", "Deactivated"))
    queues.move(job, "gpus")
    queues.activate(job, True)
    later = queues.submit("Pod", "later", {QUEUE: "gpus"})  # once this one is dealt with, so is the first
    queues.workload(later, says("QuotaReserved", "QuotaReserved"))
    assert queues.workload(job)["spec"]["queueName"] == "default"

    queues.client.patch("workloads", queues.workload(job), {"spec": {"queueName": "gpus"}})
    queues.answer(job, "moved")
    (pod,) = queues.running("moved", 1)
    with pytest.raises(ApiError, match="immutable"):
        queues.answer(job, "again")

    queues.fleet.kubelet.hold(pod)
    queues.client.delete("pods", pod)
    queues.workload(job, says("Finished", "OwnerNotFound"))
    assert queues.running("moved", 1)


def test_a_running_job_that_changes_size_gets_a_new_workload(queues):
    job = queues.submit("Job", labels={QUEUE: "gpus"}, workers=2)
    queues.answer(job, "both")
    queues.running("both", 2)
    old = queues.workload(job)["metadata"]

    queues.patch(job, {"spec": {"parallelism": 1}})
    new = queues.workload(job, lambda w: w["metadata"]["uid"] != old["uid"] and is_true(w, "QuotaReserved"))
    assert (new["metadata"]["name"], new["spec"]["podSets"][0]["count"]) == (old["name"], 1)
    assert is_suspended(queues.read(job))
    queues.answer(job, "one")
    queues.running("one", 1)
