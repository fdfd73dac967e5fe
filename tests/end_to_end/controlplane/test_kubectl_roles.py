"""Jobs made with kubectl that have unequal roles, adapters, a pool's grant or a queue label of their own."""

import os
from collections import Counter

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.manifests.names import GRANT, ROLE
from scheduling.manifests.tenancy.namespace import ENFORCE
from scheduling.models import Job
from scheduling.pods.merge import merged
from tenants.actions.fleet import save_pool
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tests.support.controlplane.fleet import EFA, RACK_LABEL
from tests.support.controlplane.kinds import GPU, QUEUE
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.operator_jobs import operator_job, replicated, runtime
from tests.support.controlplane.operators import OPERATOR_PLURALS
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.controlplane.real_kueue import FRAMEWORKS
from tests.support.controlplane.real_operators import real_operators

pytestmark = [pytest.mark.slow, with_queueing("kueue")]
State = Job.State
IPC_LOCK = {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}
# By kind, the GPUs of each of its jobs. The stand-ins do not hold the others as Kueue and their operators do.
KINDS = {"JobSet": [16], "PyTorchJob": [16]}
if os.environ.get("FAIRWAY_TEST_KUEUE"):
    REAL_ONLY = {"MPIJob": [16], "TrainJob": [16], "RayJob": [16], "LeaderWorkerSet": [8, 8]}
    KINDS |= {kind: gpus for kind, gpus in REAL_ONLY.items() if kind in real_operators()}


@pytest.fixture
def kueue_frameworks():
    others = ("kubeflow.org/mpijob", "trainer.kubeflow.org/trainjob", "leaderworkerset.x-k8s.io/leaderworkerset")
    return (*FRAMEWORKS, *others)


def pods_of(limits, **spec):
    container = {"name": "main", "image": "example.com/train:1", "resources": {"limits": limits}}
    return {"spec": {"restartPolicy": "Never", "containers": [container], **spec}}


def running_pods(portal, job):
    def all_running():
        pods = [pod for pod in portal.pods(job) if pod["status"]["phase"] == "Running"]
        return len(pods) == job.workers and pods

    portal.wait_for(job, State.RUNNING)
    return portal.tick_until(all_running, f"the pods of {job}")


def bound(pods):
    return Counter((pod["metadata"]["labels"][ROLE], pod["spec"]["nodeName"]) for pod in pods)


def planned(job):
    names = [role.name for role in job.role_sizes for _ in range(role.workers)]
    return Counter(zip(names, job.attempts.last().nodes, strict=True))


def test_each_role_is_charged_for_what_it_asks_and_kept_to_its_own_nodes(portal, start_operators):
    start_operators("JobSet")
    with_efa = portal.fleet.add_nodes(3, resources={EFA: "32"})
    without_gpus = portal.fleet.add_nodes(1, gpus=0, labels={"role": "head"})
    roles = [
        replicated("head", 1, pods_of({"cpu": 8}, nodeSelector={"role": "head"})),
        replicated("trainer", 3, pods_of({GPU: 4, EFA: 16})),
        replicated("rollout", 12, pods_of({GPU: 1, EFA: 1})),  # these fill the trainers' second node, and a third
        replicated("judge", 1, pods_of({GPU: 0, "cpu": 2})),
        replicated("eval", 1, pods_of({GPU: 1}, nodeSelector={RACK_LABEL: "rack-1"})),
    ]
    portal.kubectl.create("jobsets", merged(manifest("JobSet", "rl", NAMESPACE), {"spec": {"replicatedJobs": roles}}))
    job = portal.adopted("rl")
    assert job.role_sizes == [("head", 1, 0), ("trainer", 3, 4), ("rollout", 12, 1), ("judge", 1, 0), ("eval", 1, 1)]
    portal.tick_until(job.attempts.exists, "a place")
    plan = planned(job)

    assert bound(running_pods(portal, job)) == plan
    nodes = {name: {node for role, node in plan if role == name} for name, _ in plan}
    assert (nodes["head"], nodes["trainer"] | nodes["rollout"]) == (set(without_gpus), set(with_efa))
    assert nodes["eval"] <= {"node-2", "node-3"}
    assert (job.total_gpus, job.attempts.get().gpus, planned(job)) == (25, 25, plan)

    cancel_job(job, actor=portal.actor("member"))
    portal.wait_for(job, State.CANCELLED)
    portal.tick_until(lambda: "run.fairway" not in str(portal.client.list("nodes")), "the labels to leave the nodes")
    assert Job.objects.count() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_starts_whole_is_preempted_and_resumes(portal, start_operators, kind):
    start_operators(*(["JobSet"] * (kind == "TrainJob")), kind)
    for node in portal.fleet.nodes:
        offered = {"hugepages-2Mi": "8Gi"}
        portal.client.patch("nodes", {"metadata": {"name": node}}, {"status": {"allocatable": offered}}, "status")
    if kind == "TrainJob":
        portal.client.create("clustertrainingruntimes", runtime())
    set_quota(portal.tenant("vision"), portal.pool(), {"guaranteed": 0, "limit": 32}, actor=COMMAND_LINE)
    set_quota(portal.tenant("speech"), portal.pool(), {"guaranteed": 32, "limit": 32}, actor=COMMAND_LINE)
    portal.tick()
    written = operator_job(kind)
    if kind == "RayJob":  # Kueue needs these
        cluster = written["spec"]["rayClusterSpec"]
        written["spec"]["shutdownAfterJobFinishes"] = True
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
            group["rayStartParams"] = {"num-cpus": "1"}
    portal.kubectl.create(OPERATOR_PLURALS[kind], merged(written, {"metadata": {"namespace": NAMESPACE}}))
    portal.tick_until(lambda: Job.objects.count() == len(KINDS[kind]), "its jobs")
    jobs = list(Job.objects.all())
    assert [(job.total_gpus, job.message) for job in jobs] == [(gpus, "") for gpus in KINDS[kind]]

    def runs_as_planned(attempts):
        for job in jobs:
            pods = running_pods(portal, job)
            portal.tick_until(lambda job=job, pods=pods: planned(job) == bound(pods), "the binding")
            assert job.attempts.count() == attempts

    runs_as_planned(attempts=1)
    owner = portal.submit("neighbour", workers=4)
    portal.wait_for(owner, State.RUNNING)
    assert {(each.outcome, each.reason) for job in jobs for each in job.attempts.all()} == {("preempted", "reclaim")}
    portal.finish(owner)
    runs_as_planned(attempts=2)
    assert Job.objects.count() == len(jobs) + 1  # no pod was taken for a stray


def test_a_queue_label_picks_the_pool_or_is_ignored_and_starts_no_gpu_job(portal):
    portal.fleet.add_nodes(1, model="T4")
    pool = save_pool(None, {"name": "t4", "cluster": "lab", "model": "T4"}, actor=COMMAND_LINE)
    portal.tick()
    set_quota(portal.tenant("vision"), pool, {"guaranteed": 8, "limit": 8}, actor=COMMAND_LINE)
    blocker = portal.submit(pool="t4")
    portal.wait_for(blocker, State.RUNNING)
    for name, queue, gpus in (
        ("picks", "pool-t4", 8),
        ("foreign", "user-queue", 8),
        ("tool", "pool-h100", 0),
        ("foreign-tool", "user-queue", 0),
    ):
        job = manifest("Job", name, NAMESPACE, gpus=gpus)
        portal.kubectl.create("jobs", merged(job, {"metadata": {"labels": {QUEUE: queue}}}))
    picks, foreign = portal.adopted("picks"), portal.adopted("foreign")
    assert (picks.pools, sorted(foreign.pools)) == (["t4"], ["h100", "t4"])

    def started():
        pods = portal.client.list("pods", NAMESPACE, "job-name")
        return {pod["metadata"]["labels"]["job-name"] for pod in pods if pod["status"]["phase"] == "Running"}

    portal.tick_until(lambda: started() >= {"foreign", "tool", "foreign-tool"}, "all but the one whose pool is full")
    assert "picks" not in started()
    portal.finish(blocker)
    assert [pod["spec"]["nodeName"] for pod in running_pods(portal, picks)] == ["node-4"]
    assert Job.objects.count() == 3


def test_another_vendors_gpus_are_given_out_through_a_pool_that_names_them(portal):
    amd = "amd.com/gpu"
    nodes = portal.fleet.add_nodes(2, model="MI300X", gpu=amd)
    pool = save_pool(None, {"name": "mi300", "cluster": "lab", "model": "MI300X", "resource": amd}, actor=COMMAND_LINE)
    portal.tick_until(lambda: pool.refresh_from_db() or pool.found_gpus, "its nodes")
    set_quota(portal.tenant("vision"), pool, {"guaranteed": 16, "limit": 16}, actor=COMMAND_LINE)
    portal.create("Job", "rocm", workers=2, **pods_of({amd: 8})["spec"])
    job = portal.adopted("rocm")
    assert sorted(pod["spec"]["nodeName"] for pod in running_pods(portal, job)) == nodes
    assert (job.pools, job.attempts.get().gpus, Job.objects.count()) == (["mi300"], 16, 1)


def test_a_pools_grant_of_privileges_applies_to_portal_and_kubectl_jobs_and_allows_no_more(portal):
    grant = {"spec": {"containers": [{"name": "worker", **IPC_LOCK}]}}
    locking = merged(pods_of({GPU: 2}), {"spec": {"containers": [{"name": "main", **IPC_LOCK}]}})["spec"]
    portal.create("Job", "too-soon", **locking)
    too_soon = portal.adopted("too-soon")
    portal.wait_for(too_soon, State.FAILED)
    assert "IPC_LOCK" in too_soon.message

    save_pool(portal.pool(), {"pod": grant}, actor=COMMAND_LINE)
    own = portal.submit(gpus=2)
    portal.create("Job", "locking", workers=2, **locking)
    portal.create("Job", "plain", gpus=2)
    portal.create("Job", "greedy", hostIPC=True, **locking)
    for job, is_granted in ((own, True), (portal.adopted("locking"), True), (portal.adopted("plain"), False)):
        for pod in running_pods(portal, job):
            assert (GRANT in pod["metadata"]["labels"], "IPC_LOCK" in str(pod["spec"])) == (is_granted, is_granted)
    greedy = portal.adopted("greedy")
    portal.wait_for(greedy, State.FAILED)
    assert greedy.message.endswith("its pool does not grant: hostIPC=true")

    save_pool(portal.pool(), {"pod": {}}, actor=COMMAND_LINE)
    portal.tick()
    assert portal.client.get("namespaces", NAMESPACE)["metadata"]["labels"][ENFORCE] == "baseline"
    portal.finish(own)  # what runs is left alone
