"""Operators' objects that are submitted to the portal. They run under the real operators if settings name them."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.submit import submit_job
from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.doctor import installation
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.control.backends import get_backend
from scheduling.control.jobs import attempt_status
from scheduling.manifests.names import format_timestamp
from scheduling.models import Catalog, ClusterStatus, Job
from scheduling.pods.kinds import MPI_JOB
from tenants.actions.fleet import save_pool
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.models import Tier
from tests.support.builders.desired_state import tenancy
from tests.support.controlplane.client import is_true
from tests.support.controlplane.fleet import EFA, HUGE_PAGES, RACK_LABEL, ZONE_LABEL, environment
from tests.support.controlplane.operator_jobs import operator_job, replicated, runtime, template
from tests.support.controlplane.operators import OPERATOR_PLURALS
from tests.support.controlplane.portal import NAMESPACE
from tests.support.waiting import eventually
from tests.support.world import SAVES_ON_NOTICE

pytestmark = pytest.mark.slow
PREFIX = "fairway.internal/"
GPU = "nvidia.com/gpu"
PODS = {"JobSet": 5, "MPIJob": 5, "RayJob": 6}  # the others have only their four workers
POOL_LAYER = {
    "metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "efa"}},
    "spec": {"containers": [{"name": "worker", "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}]},
}


@pytest.fixture
def cloud(unmanaged, start_operators):
    """A portal whose pool is four nodes in two racks of one zone, and gives its workers EFA adapters and IPC_LOCK."""
    unmanaged.fleet.add_cloud_nodes(east=4, west=1, without_gpus=1, nodes_per_rack=2)
    pool = {"selector": {ZONE_LABEL: "east-1a"}, "per_gpu": {EFA: 4}, "pod": POOL_LAYER}
    save_pool(unmanaged.pool(), pool, actor=COMMAND_LINE)
    unmanaged.start_operators = start_operators
    return unmanaged


def prepare(portal, kind):
    portal.start_operators(kind, *["JobSet"] * (kind == "TrainJob"))
    if kind == "TrainJob":
        portal.client.create("clustertrainingruntimes", runtime())
    portal.manage()
    portal.fleet.add_claim(NAMESPACE, "checkpoints")
    portal.tick_until(Catalog.objects.exists, "the catalog")


def submit(portal, kind, manifest=None, **fields):
    if not portal.cluster.is_managed:
        prepare(portal, kind)
    return submit_job({"manifest": manifest or operator_job(kind), **fields}, actor=portal.actor("member"))[0]


def label(pod, name):
    return pod["metadata"]["labels"].get(PREFIX + name)


def main(pod):
    return pod["spec"]["containers"][0]


def gpus(pod):
    return int(main(pod)["resources"].get("limits", {}).get(GPU, 0))


def running(portal, job):
    """Returns the job's running pods in order of rank."""
    pods = [
        p for p in portal.pods(job) if p["status"]["phase"] == "Running" and "deletionTimestamp" not in p["metadata"]
    ]
    return sorted(pods, key=lambda pod: int(label(pod, "rank")))


def wait_for_pods(portal, job, count, but=()):
    gone = {pod["metadata"]["uid"] for pod in but}

    def whole():
        pods = [pod for pod in running(portal, job) if pod["metadata"]["uid"] not in gone]
        return len(pods) == count and pods

    return portal.tick_until(whole, f"{count} pods to run")


def assert_as_planned(portal, job, pods):
    assert [pod["spec"]["nodeName"] for pod in pods] == job.attempts.latest("number").nodes
    assert not Job.objects.exclude(origin=Job.Origin.PORTAL).exists()  # no stray, and nothing taken for kubectl's


def assert_as_written(pod):
    container = main(pod)
    assert (container["image"], pod["metadata"]["labels"]["app"]) == ("example.com/train:1", "llm")
    assert environment(pod)["NCCL_DEBUG"] == "INFO"
    assert "fetch" in [each["name"] for each in pod["spec"]["initContainers"]]
    # The pool's 4 adapters a GPU, and half of the 190 CPUs that the DaemonSet leaves, less one for injected sidecars.
    asked = {GPU: "4", HUGE_PAGES: "1Gi", "memory": "64Gi", EFA: "16", "cpu": "94"}
    assert container["resources"]["requests"] == asked
    assert container["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "efa"
    assert "/etc/fairway" in [mount["mountPath"] for mount in container["volumeMounts"]]


def finish(portal, job, kind):
    if kind == "LeaderWorkerSet":  # it never ends by itself
        cancel_job(job, actor=portal.actor("member"))
        portal.wait_for(job, Job.State.CANCELLED)
    else:
        for pod in running(portal, job):
            if label(pod, "role") == {"RayJob": "submitter", "MPIJob": "launcher"}.get(kind, label(pod, "role")):
                portal.kubelet.finish(pod)
        portal.wait_for(job, Job.State.SUCCEEDED)
    left = (OPERATOR_PLURALS[kind], "trainingruntimes", "jobs", "pods", "workloads")
    portal.tick_until(lambda: not any(portal.client.list(plural, NAMESPACE) for plural in left), "its objects to go")


OTHER_INTEGRATIONS = ["batch/job", "pod", "kubeflow.org/mpijob", "trainer.kubeflow.org/trainjob", "statefulset"]
OTHER_INTEGRATIONS += ["leaderworkerset.x-k8s.io/leaderworkerset"]


@pytest.mark.parametrize("kind", OPERATOR_PLURALS)
@pytest.mark.parametrize("queueing", ["native", "kueue", "volcano"])
def test_a_job_starts_whole_is_preempted_with_notice_and_resumes(cloud, kind, queueing):
    run_preempt_and_resume(cloud, kind, queueing)


@pytest.mark.parametrize("kind", [kind for kind in OPERATOR_PLURALS if kind != "VolcanoJob"])
@pytest.mark.parametrize(("queueing", "kueue_frameworks"), [("kueue", OTHER_INTEGRATIONS)], ids=["kueue"])
def test_a_job_is_preempted_and_resumes_with_kueues_other_integrations_enabled(cloud, kind, queueing, kueue_frameworks):
    run_preempt_and_resume(cloud, kind, queueing)


def run_preempt_and_resume(portal, kind, queueing):
    client, count = portal.client, PODS.get(kind, 4)
    portal.kubelet.exit_code_on_sigterm = 0  # which must not read as success
    job = submit(portal, kind, **SAVES_ON_NOTICE)
    portal.wait_for(job, Job.State.RUNNING)
    pods = running(portal, job)
    assert (len(pods), job.total_gpus) == (count, 16)
    assert_as_planned(portal, job, pods)
    workers = list(filter(gpus, pods))
    assert len({client.get("nodes", p["spec"]["nodeName"])["metadata"]["labels"][RACK_LABEL] for p in workers}) == 1
    for pod in workers:
        assert_as_written(pod)
    if queueing == "kueue":
        (workload,) = client.list("workloads", NAMESPACE)
        (assigned,) = workload["status"]["admission"]["podSetAssignments"]
        assert (is_true(workload, "Admitted"), int(assigned["resourceUsage"][GPU])) == (True, 16)

    apply_platform({"tenants": [{"name": "speech", "quotas": {"h100": {"guaranteed": 24}}}]}, actor=COMMAND_LINE)
    owner = portal.submit("neighbour", workers=3)
    portal.tick_until(
        lambda: all(PREFIX + "notice" in p["metadata"]["annotations"] for p in portal.pods(job)), "notice"
    )
    assert len(running(portal, job)) == count
    portal.report_from(workers[0], {"path": "/ckpt/step-1200", "step": 1200})
    portal.wait_for(owner, Job.State.RUNNING)
    stopped = job.attempts.get()
    assert (stopped.outcome, stopped.stopped_for, stopped.lost_s) == ("preempted", owner, 0)
    portal.tick_until(
        lambda: not client.list(OPERATOR_PLURALS[kind], NAMESPACE) and not portal.pods(job), "its object to go"
    )

    portal.finish(owner)
    portal.wait_for(job, Job.State.RUNNING)
    pods = running(portal, job)
    assert_as_planned(portal, job, pods)
    resumed = [(environment(pod)["FAIRWAY_ATTEMPT"], environment(pod)["FAIRWAY_RESUME_FROM"]) for pod in pods]
    assert resumed == [("2", "/ckpt/step-1200")] * count
    finish(portal, job, kind)


@pytest.mark.parametrize("queueing", ["native", "kueue", "volcano"])
def test_an_elastic_pytorch_job_is_created_again_at_each_size(cloud, queueing):
    def restart_on(workers):
        cloud.tick_until(lambda: ClusterStatus.objects.update(swept_at=None) and stopping.exists(), "notice")
        cloud.report_from(running(cloud, job)[0], {"path": f"/ckpt/before-{workers}"})
        cloud.tick_until(lambda: job.attempts.live().filter(outcome="").exclude(running_at=None), "a new attempt")
        pods, (created,) = running(cloud, job), cloud.client.list("pytorchjobs", NAMESPACE)
        assert_as_planned(cloud, job, pods)
        assert created["spec"]["elasticPolicy"].items() >= {"minReplicas": workers, "maxReplicas": workers}.items()
        assert [environment(pod)["FAIRWAY_RESUME_FROM"] for pod in pods] == [f"/ckpt/before-{workers}"] * workers
        assert {environment(pod)["PET_NNODES"] for pod in pods} == {f"{workers}:{workers}"}

    apply_platform({"tenants": [{"name": "speech", "quotas": {"h100": {"guaranteed": 24}}}]}, actor=COMMAND_LINE)
    Tier.objects.update(min_run_s=0)
    manifest = operator_job("PyTorchJob", elasticPolicy={"minReplicas": 2, "maxReplicas": 6})
    job = submit(cloud, "PyTorchJob", manifest, **SAVES_ON_NOTICE)
    stopping = job.attempts.live().exclude(outcome="")
    wait_for_pods(cloud, job, 6)
    cloud.wait_for(job, Job.State.RUNNING)

    owner = cloud.submit("neighbour", workers=2)
    restart_on(4)
    cloud.wait_for(owner, Job.State.RUNNING)
    cloud.finish(owner)
    restart_on(6)
    finish(cloud, job, "PyTorchJob")

    assert list(job.attempts.values_list("gpus", "outcome")) == [(24, "preempted"), (16, "resized"), (24, "succeeded")]


@pytest.mark.parametrize("kind", ["PyTorchJob", "RayJob"])
def test_a_replacement_takes_the_place_of_the_pod_that_has_gone(cloud, kind):
    job = submit(cloud, kind)
    cloud.wait_for(job, Job.State.RUNNING)
    lost = next(pod for pod in running(cloud, job) if label(pod, "role-index") == "2")
    cloud.client.delete("pods", lost, gracePeriodSeconds=0)
    assert_as_planned(cloud, job, wait_for_pods(cloud, job, PODS.get(kind, 4), but=[lost]))
    assert job.attempts.get().outcome == ""


def test_a_jobset_restarts_within_its_attempt_and_then_fails_with_the_workers_exit(cloud):
    job = submit(cloud, "JobSet", operator_job("JobSet", failurePolicy={"maxRestarts": 1}), retries=0)
    cloud.wait_for(job, Job.State.RUNNING)
    first = running(cloud, job)
    cloud.kubelet.finish(first[2], 1)
    second = wait_for_pods(cloud, job, 5, but=first)
    assert_as_planned(cloud, job, second)
    indexes = ("jobset.sigs.k8s.io/job-index", "batch.kubernetes.io/job-completion-index")
    assert ["".join(map(pod["metadata"]["labels"].get, indexes)) for pod in second] == ["00", "00", "01", "10", "11"]

    cloud.kubelet.finish(second[2], 3)
    cloud.wait_for(job, Job.State.FAILED)
    assert job.attempts.get().message.startswith("Worker workers-1 exited with code 3")


def fetch_then_train(workers):
    never, after = {"restartPolicy": "Never"}, [{"name": "fetch", "status": "Complete"}]
    groups = [replicated("fetch", 1, template(gpus=False, **never)), replicated("train", workers, template(**never))]
    groups[1]["dependsOn"] = after
    return operator_job("JobSet", replicatedJobs=groups)


def test_a_role_that_waits_for_another_to_complete_has_its_nodes_reserved(cloud):
    job = submit(cloud, "JobSet", fetch_then_train(4))
    cloud.wait_for(job, Job.State.RUNNING)
    (fetch,) = cloud.pods(job)
    cloud.kubelet.finish(fetch)
    assert_as_planned(cloud, job, [fetch, *wait_for_pods(cloud, job, 4)])
    finish(cloud, job, "JobSet")


def test_an_attempt_whose_late_role_never_starts_gives_its_gpus_back(cloud, monkeypatch):
    job = submit(cloud, "JobSet", fetch_then_train(1))
    cloud.wait_for(job, Job.State.RUNNING)
    cloud.kubelet.unpullable_images.add("example.com/train:1")
    cloud.kubelet.finish(cloud.pods(job)[0])
    cloud.tick_until(lambda: any("ImagePullBackOff" in str(pod["status"]) for pod in cloud.pods(job)), "the pull")
    cloud.tick_until(lambda: job.attempts.get().vacant_since, "the lack to be noted")
    assert job.attempts.get().outcome == ""

    monkeypatch.setattr(attempt_status, "START_TIMEOUT", timedelta(0))
    stalled = cloud.tick_until(job.attempts.filter(number=1, outcome="stalled").first, "the stop")
    assert "Worker train-0: ImagePullBackOff" in stalled.message


def test_a_worker_that_keeps_crashing_gives_its_gangs_gpus_back(cloud, monkeypatch):
    job = submit(cloud, "PyTorchJob")
    cloud.wait_for(job, Job.State.RUNNING)
    pod = running(cloud, job)[1]

    def crashed(minutes_ago):
        at = format_timestamp(datetime.now(UTC) - timedelta(minutes=minutes_ago))
        last = {"terminated": {"exitCode": 2, "finishedAt": at}}
        status = {"name": pod["spec"]["containers"][0]["name"], "image": "x", "restartCount": 6, "lastState": last}
        cloud.client.patch("pods", pod, {"status": {"containerStatuses": [status]}}, "status")

    for minutes_ago, is_lacking in ((1, True), (11, False), (0, True)):
        crashed(minutes_ago)
        cloud.tick_until(
            lambda lacks=is_lacking: bool(job.attempts.get().vacant_since) == lacks, "the crash to be read"
        )
    monkeypatch.setattr(attempt_status, "START_TIMEOUT", timedelta(0))
    stalled = cloud.tick_until(job.attempts.filter(number=1, outcome="stalled").first, "the stop")
    assert "It keeps crashing. Worker worker-0 exited with code 2" in stalled.message


def test_pods_beyond_the_plan_stay_gated(cloud):
    job = submit(cloud, "PyTorchJob")
    cloud.wait_for(job, Job.State.RUNNING)
    (obj,) = cloud.client.list("pytorchjobs", NAMESPACE)
    cloud.client.patch("pytorchjobs", obj, {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 5}}}})
    eventually(lambda: len(cloud.pods(job)) == 6)
    lost = running(cloud, job)[1]
    cloud.client.delete("pods", lost, gracePeriodSeconds=0)  # so that the launch looks at every gated pod
    assert_as_planned(cloud, job, wait_for_pods(cloud, job, 4, but=[lost]))
    assert sum(bool(pod["spec"].get("schedulingGates")) for pod in cloud.pods(job)) == 2


def test_an_eviction_requeues_the_gang_even_if_its_operator_reports_success(cloud):
    cloud.kubelet.exit_code_on_sigterm = 0
    cloud.change("vision", drain_protected=0)
    alone = [replicated("train", 1, template(restartPolicy="Never"))]
    job = submit(cloud, "JobSet", operator_job("JobSet", replicatedJobs=alone))
    cloud.wait_for(job, Job.State.RUNNING)
    cloud.fleet.evict(cloud.pods(job)[0])
    eventually(lambda: is_true(cloud.client.get("jobsets", "llm", NAMESPACE), "Completed") and not cloud.pods(job))
    cloud.tick_until(lambda: job.attempts.filter(number=2).exclude(running_at=None), "a second attempt")
    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]


def test_a_drain_that_evicts_a_finished_pod_leaves_its_gang_running(cloud):
    groups = [replicated(name, 1, template(restartPolicy="Never")) for name in ("prepare", "train")]
    job = submit(cloud, "JobSet", operator_job("JobSet", replicatedJobs=groups))
    cloud.wait_for(job, Job.State.RUNNING)
    first, second = sorted(cloud.pods(job), key=lambda pod: pod["metadata"]["name"])
    cloud.kubelet.finish(first)
    eventually(lambda: any(is_true(each, "Complete") for each in cloud.client.list("jobs", NAMESPACE)))
    cloud.fleet.evict(first)
    eventually(lambda: len(cloud.pods(job)) == 1)
    cloud.kubelet.finish(second)
    cloud.wait_for(job, Job.State.SUCCEEDED)
    assert job.attempts.count() == 1


def test_an_object_that_is_deleted_by_hand_is_not_made_again_in_that_attempt(cloud):
    job = submit(cloud, "PyTorchJob")
    cloud.wait_for(job, Job.State.RUNNING)
    cloud.client.delete("pytorchjobs", cloud.client.get("pytorchjobs", "llm", NAMESPACE))
    cloud.tick_until(lambda: job.attempts.get(number=1).ended_at, "the attempt to end")
    assert job.attempts.get(number=1).outcome == "deleted"


def test_an_uninstalled_operator_is_named_in_the_refusal_and_by_the_doctor(cloud, monkeypatch):
    prepare(cloud, "MPIJob")
    unserved = replace(kinds.OPERATOR_OBJECTS[MPI_JOB], api_version="kubeflow.org/v9")
    monkeypatch.setitem(kinds.OPERATOR_OBJECTS, MPI_JOB, unserved)
    monkeypatch.setitem(kinds._KINDS, (MPI_JOB.api_version, MPI_JOB.name), unserved)
    with pytest.raises(Invalid, match="Kubeflow MPI Operator is not installed"):
        submit(cloud, "MPIJob")
    (finding,) = installation.check_operators(
        CheckContext(ClusterContents(get_backend(cloud.cluster).config), tenancy())
    )
    assert finding.found.endswith("LeaderWorkerSet, Volcano Job. Not installed: MPIJob (Kubeflow MPI Operator).")


def test_somebody_elses_object_of_the_same_name_is_left_alone(cloud):
    prepare(cloud, "JobSet")
    blocker = cloud.submit(workers=4)
    cloud.wait_for(blocker, Job.State.RUNNING)
    job = submit(cloud, "JobSet")
    theirs = operator_job("JobSet", suspend=True, replicatedJobs=[replicated("cpu", 1, template(gpus=False))])
    theirs["metadata"]["namespace"] = NAMESPACE
    theirs = cloud.client.create("jobsets", theirs)

    cloud.finish(blocker)
    cloud.wait_for(job, Job.State.FAILED)
    cause = "The JobSet team-vision/llm exists already, and is not Fairway's."
    assert cause in job.message
    with pytest.raises(Invalid, match=cause):
        submit(cloud, "JobSet")
    cloud.tick_until(lambda: not cloud.client.list("jobs", NAMESPACE, f"{PREFIX}job"), "the attempts' Jobs to go")
    after = cloud.client.get("jobsets", "llm", NAMESPACE)
    assert (after["metadata"]["uid"], after["spec"]) == (theirs["metadata"]["uid"], theirs["spec"])
