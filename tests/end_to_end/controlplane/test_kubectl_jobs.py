"""Jobs that people make with kubectl wait in Kueue, and the engine places and stops them like any other."""

from collections import Counter
from datetime import timedelta

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.clusters.kubernetes.adopt import launch
from scheduling.control.jobs import attempt_status
from scheduling.manifests.names import tier_name
from scheduling.models import Job
from tests.support.controlplane.client import is_true
from tests.support.controlplane.fleet import MODEL_LABEL, RACK_LABEL
from tests.support.controlplane.kubectl import PLURALS, manifest
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.waiting import eventually

pytestmark = with_queueing("kueue")
State = Job.State
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def holding_quota(portal):
    workloads = portal.client.list("workloads", NAMESPACE)
    return [found for found in workloads if is_true(found, "QuotaReserved") and not is_true(found, "Finished")]


def run_labels(portal):
    labels = (key for node in portal.client.list("nodes") for key in node["metadata"]["labels"])
    return [key for key in labels if key.startswith("run.fairway.internal/")]


def test_each_kind_is_placed_by_the_engine_and_followed_to_its_end(portal, operators, visit):
    shapes = {"Job": 2, "JobSet": 2, "PyTorchJob": 2, "RayJob": 1, "Pod": 1}
    for kind, workers in shapes.items():
        portal.create(kind, kind.lower(), workers=workers, gpus=4)
    jobs = {kind: portal.adopted(kind.lower()) for kind in shapes}
    for kind, job in jobs.items():
        portal.wait_for(job, State.RUNNING)
        assert (job.origin, job.tenant.name, job.total_gpus) == ("kubectl", "vision", shapes[kind] * 4)
        eventually(lambda job=job: len(portal.pods(job)) >= shapes[job.source["kind"]])
        assert Counter(nodes_of(portal.pods(job))) <= Counter(job.attempts.get().nodes)
    assert not Job.objects.filter(origin="stray").exists()
    assert "PyTorchJob team-vision/pytorchjob" in visit("viewer").open(f"/jobs/{jobs['PyTorchJob'].pk}/").text

    portal.kubelet.write_log(portal.pods(jobs["JobSet"])[0], "out of memory\n")
    portal.kubelet.finish(portal.pods(jobs["JobSet"])[0], 1)
    portal.wait_for(jobs.pop("JobSet"), State.FAILED)
    for pod in portal.client.list("pods", NAMESPACE):
        if "jobset" not in pod["metadata"]["name"]:
            portal.kubelet.finish(pod)
    for job in jobs.values():
        portal.wait_for(job, State.SUCCEEDED)
    portal.tick_until(lambda: not portal.client.list("workloads", labels="fairway.internal/run"), "the clean-up")
    assert Job.objects.count() == len(shapes)
    assert portal.client.get("jobs", "job", NAMESPACE)  # it is its author's to delete
    assert "out of memory" in Job.objects.get(name="jobset").attempts.get().log_tails.get().text


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
@pytest.mark.slow
def test_a_borrower_is_reclaimed_and_resumes_on_other_nodes(portal, operators, kind):
    portal.create(kind, "borrower", workers=3, gpus=8)
    borrower = portal.adopted("borrower")
    portal.wait_for(borrower, State.RUNNING)
    assert len(run_labels(portal)) >= 2
    pods = eventually(lambda: len(found := portal.pods(borrower)) == 3 and found)
    portal.kubelet.hold(*pods)

    owner = portal.submit("neighbour", workers=2)
    portal.tick_until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in portal.pods(borrower)), "SIGTERM")
    portal.tick_until(lambda: not holding_quota(portal), "Kueue to free the quota")
    portal.tick()
    assert not owner.attempts.exists()  # Kueue's quota is free before the GPUs are
    portal.kubelet.release(*pods)
    portal.wait_for(owner, State.RUNNING)
    portal.wait_for(borrower, State.WAITING)
    first = borrower.attempts.get()
    assert (first.outcome, first.reason) == ("preempted", "reclaim")
    portal.tick_until(lambda: not run_labels(portal), "the labels to leave the nodes")

    portal.client.patch("nodes", {"metadata": {"name": first.nodes[0]}}, {"spec": {"unschedulable": True}})
    portal.finish(owner)
    portal.wait_for(borrower, State.RUNNING)
    assert nodes_of(eventually(lambda: len(found := portal.pods(borrower)) == 3 and found)) == sorted(
        set(portal.fleet.nodes) - {first.nodes[0]}
    )


@pytest.mark.slow
def test_a_kubectl_job_queues_with_portal_jobs_and_holds_no_quota_meanwhile(portal):
    first = portal.submit(workers=4)
    portal.wait_for(first, State.RUNNING)
    portal.create("Job", "second", workers=4, gpus=8)
    second, third = portal.adopted("second"), portal.submit(workers=4)
    portal.create("Job", "cpu-only", gpus=0)
    eventually(lambda: any("cpu-only" in pod["metadata"]["name"] for pod in portal.client.list("pods")))
    assert sorted(found["spec"]["queueName"] for found in holding_quota(portal)) == ["default", "pool-h100"]

    portal.finish(first)
    portal.wait_for(second, State.RUNNING)
    third.refresh_from_db()
    assert (third.state, Job.objects.count()) == (State.WAITING, 3)


@pytest.mark.slow
def test_small_workers_are_recorded_where_the_scheduler_put_them(portal):
    portal.create("Job", "small", workers=5, gpus=2)
    job = portal.adopted("small")
    portal.wait_for(job, State.RUNNING)
    portal.tick_until(lambda: job.attempts.get().bound_at, "the binding")
    attempt = job.attempts.get()
    assert (attempt.nodes, len(set(attempt.nodes))) == (nodes_of(portal.pods(job)), 2)

    rest = portal.submit(workers=11, gpus=2)  # only fits if every free GPU is where the engine takes it to be
    portal.wait_for(rest, State.RUNNING)


@pytest.mark.slow
def test_a_job_that_is_changed_or_deleted_is_followed(portal):
    blocker = portal.submit(workers=4)
    portal.wait_for(blocker, State.RUNNING)
    doomed, changed = portal.create("Job", "doomed"), manifest("Job", "changed", NAMESPACE, workers=1, gpus=8)
    changed["spec"]["completions"] = 10
    changed = portal.kubectl.create("jobs", changed)
    waiting = portal.adopted("doomed")
    portal.kubectl.delete("jobs", doomed, propagationPolicy="Background")
    portal.wait_for(waiting, State.CANCELLED)
    assert "outside the portal" in waiting.message

    portal.finish(blocker)
    before = portal.adopted("changed")
    portal.wait_for(before, State.RUNNING)
    blocker = portal.submit("neighbour", workers=3)
    portal.wait_for(blocker, State.RUNNING)
    portal.kubectl.patch("jobs", changed, {"spec": {"parallelism": 2}})
    portal.wait_for(before, State.FAILED)
    after = portal.tick_until(Job.objects.filter(name="changed", workers=2).first, "the new Workload")
    portal.tick_until(lambda: not holding_quota(portal), "the quota that it took by itself to be given up")
    assert after.state == State.WAITING
    portal.finish(blocker)
    portal.wait_for(after, State.RUNNING)


@pytest.mark.slow
def test_a_kubectl_job_that_can_never_start_or_is_cancelled_gets_an_event(portal):
    mig = [{"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}]
    vast = [{"name": "main", "image": "x\0", "resources": {"limits": {"nvidia.com/gpu": 1, "memory": "1e5000"}}}]
    cases = {
        "wide": ({"gpus": 9}, "have 8 at most"),
        "picky": ({"nodeSelector": {RACK_LABEL: "rack-9"}}, "rule out all nodes"),
        "sliced": ({"containers": mig}, "has the profile 1g.5gb"),
        "vast": ({"containers": vast}, "of memory"),
        "clingy": ({"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": RACK_LABEL}]}}}, "required pod affinity"),
        "rooted": ({"hostNetwork": True}, "PodSecurity"),
    }
    for name, (shape, _) in cases.items():
        portal.create("Job", name, **shape)
    portal.create("Job", "unwanted", nodeSelector={MODEL_LABEL: "H100-80GB"})
    unwanted = portal.adopted("unwanted")
    portal.wait_for(unwanted, State.RUNNING)
    cancel_job(unwanted, actor=portal.actor("member"))
    portal.wait_for(unwanted, State.CANCELLED)

    def told():
        events = [event for event in portal.kubectl.list("events", NAMESPACE) if event["reason"] == "NotScheduled"]
        return len(events) == len(cases) + 1 and {event["involvedObject"]["name"]: event["message"] for event in events}

    messages = portal.tick_until(told, "an event on each")
    assert messages["unwanted"] == "Cancelled by member."
    for name, (_, cause) in cases.items():
        assert cause in messages[name] == Job.objects.get(name=name, state=State.FAILED).message
    assert all(job["spec"]["suspend"] for job in portal.client.list("jobs"))


@pytest.mark.slow
def test_a_job_names_its_tier_and_topology_and_a_bare_pod_is_stopped_for_good(portal):
    critical = tier_name(portal.cluster.uid.hex, "critical")
    low = manifest("Job", "low", NAMESPACE, workers=2, gpus=8)
    marks = {"labels": {"fairway.internal/tier": "experiment"}, "annotations": {"fairway.internal/topology": "rack"}}
    low["spec"]["template"]["metadata"] = marks
    portal.kubectl.create(PLURALS["Job"], low)
    portal.create("Pod", "high", gpus=8, priorityClassName=critical)
    low, high = portal.adopted("low"), portal.adopted("high")
    assert (low.tier.name, low.topology, high.tier.name) == (
        "experiment",
        {"level": "rack", "required": True},
        "critical",
    )
    for job in (low, high):
        portal.wait_for(job, State.RUNNING)
    cancel_job(low, actor=portal.actor("member"))

    portal.create("Pod", "bare", gpus=8)
    bare = portal.adopted("bare")
    portal.wait_for(bare, State.RUNNING)
    filler = portal.submit("neighbour", workers=1)
    portal.wait_for(filler, State.RUNNING)
    portal.client.patch("nodes", {"metadata": {"name": free_node(portal)}}, {"spec": {"unschedulable": True}})
    portal.wait_for(portal.submit("neighbour", gpus=8), State.RUNNING)
    portal.wait_for(bare, State.FAILED)
    assert "A bare Pod cannot be started again" in bare.message


def free_node(portal):
    portal.tick_until(lambda: len(portal.client.list("pods")) == 3, "three nodes to be in use")
    (name,) = set(portal.fleet.nodes) - set(nodes_of(portal.client.list("pods")))
    return name


@pytest.mark.slow
def test_releasing_the_cluster_leaves_every_job_running_and_kueue_in_charge(portal):
    portal.create("Job", "adopted", workers=2, gpus=8)
    portal.create("Job", "cpu-only", gpus=0)
    adopted, own = portal.adopted("adopted"), portal.submit(workers=2)
    for job in (adopted, own):
        portal.wait_for(job, State.RUNNING)
    portal.create("Job", "waiting", gpus=8)
    waiting = portal.adopted("waiting")
    running = eventually(lambda: len(pods := portal.client.list("pods")) == 5 and pods)

    portal.set_mode("released")
    portal.wait_for(waiting, State.CANCELLED)
    portal.fleet.wait_for_policies()
    eventually(lambda: not portal.client.list("admissionchecks"))
    still = [pod for pod in portal.client.list("pods") if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["metadata"]["uid"] for pod in still] == [pod["metadata"]["uid"] for pod in running]

    portal.finish(own)  # still followed, though nothing is written
    later = manifest("Job", "later", NAMESPACE, gpus=8)
    later["spec"]["completions"] = 2
    portal.kubectl.create("jobs", later)

    def started():
        bound = [pod for pod in portal.client.list("pods") if pod["status"]["phase"] == "Running"]
        return {pod["metadata"]["labels"]["job-name"] for pod in bound}

    eventually(lambda: started() == {"adopted", "cpu-only", "waiting", "later"}, "Kueue to start jobs by itself")

    portal.manage()
    portal.create("Job", "again", gpus=8)
    again = portal.adopted("again")
    portal.tick_until(lambda: portal.client.list("admissionchecks"), "the check")
    assert (again.state, started()) == (State.WAITING, {"adopted", "cpu-only", "waiting", "later"})

    # Its next pod would be refused, so with its last one gone it joins the queue rather than keep Kueue's quota.
    portal.kubelet.finish(*portal.fleet.pods(NAMESPACE, "job-name=later"))
    portal.wait_for(again, State.RUNNING)
    assert portal.adopted("later").state == State.WAITING


@pytest.mark.slow
def test_a_portal_job_that_outlasts_a_release_and_loses_a_worker_frees_its_gpus(portal):
    job = portal.submit(workers=2)
    portal.wait_for(job, State.RUNNING)
    portal.set_mode("released")
    portal.tick_until(lambda: portal.cluster.status.handed_back_at, "the release")
    portal.fleet.evict(portal.pods(job)[1])
    portal.tick_until(lambda: not (portal.pods(job) or holding_quota(portal)), "the rest of its gang to go")


@pytest.mark.slow
def test_no_job_keeps_gpus_by_a_slow_exit_by_hiding_from_kueue_or_with_no_pods(portal, monkeypatch):
    monkeypatch.setattr(launch, "SUSPEND_TIMEOUT", timedelta(seconds=1))
    monkeypatch.setattr(attempt_status, "NO_PODS_TIMEOUT", timedelta(seconds=1))
    slow = manifest("Job", "slow", NAMESPACE, workers=1, gpus=2)
    slow["spec"] |= {"backoffLimit": 9}
    portal.kubectl.create("jobs", slow)
    apart = {
        "podAntiAffinity": {
            REQUIRED: [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"job-name": "apart"}}}
            ]
        }
    }
    portal.create("Job", "apart", workers=2, gpus=4, affinity=apart)
    portal.create("Pod", "hidden", gpus=8)
    slow, apart, hidden = map(portal.adopted, ("slow", "apart", "hidden"))
    for job in (slow, apart, hidden):
        portal.wait_for(job, State.RUNNING)
    assert len(set(apart.attempts.get().nodes)) == 2

    portal.client.patch("pods", *portal.pods(hidden), {"metadata": {"labels": {"kueue.x-k8s.io/managed": None}}})
    cancel_job(hidden, actor=portal.actor("member"))
    portal.wait_for(hidden, State.CANCELLED)
    assert all("deletionTimestamp" in pod["metadata"] for pod in portal.pods(hidden))

    (first,) = portal.pods(slow)
    portal.kubelet.hold(first)
    portal.kubectl.delete("pods", first, gracePeriodSeconds=10**7)
    stray = portal.tick_until(Job.objects.filter(origin="stray").first, "the replaced pod to be charged")
    assert stray.name == first["metadata"]["name"]
    portal.tick_until(
        lambda: portal.client.get("pods", stray.name, NAMESPACE)["metadata"]["deletionGracePeriodSeconds"] < 100,
        "a shorter grace",
    )

    limit = {"metadata": {"name": "none", "namespace": NAMESPACE}, "spec": {"hard": {"pods": "0"}}}
    portal.client.create("resourcequotas", limit)
    portal.fleet.wait_for_namespace(NAMESPACE)
    for pod in portal.pods(slow):
        portal.kubelet.finish(pod, 1)
    portal.wait_for(slow, State.FAILED)
    assert "no pod on its GPUs" in slow.message
