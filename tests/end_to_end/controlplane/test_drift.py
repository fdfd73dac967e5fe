"""The portal's records follow the cluster when people and controllers change it without the portal."""

import pytest
from django.utils import timezone

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import Conflict
from scheduling.clusters.kubernetes.launch import pods as pod_launch
from scheduling.control.jobs.logs import record_followed_logs
from scheduling.models import Job, Node
from scheduling.queries.jobs.logs import follow_log
from scheduling.queries.jobs.results import get_latest_failure
from scheduling.queries.queue.reasons import explain_waiting
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.controlplane.client import ApiError
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
State = Job.State
UNMANAGED = {"metadata": {"labels": {"fairway.internal/managed": None}}}


def used():
    return next(held.used for held in list_quota_usage(COMMAND_LINE, timezone.now()) if held.tenant.name == "vision")


def limit(portal, gpus):
    set_quota(portal.tenant("vision"), portal.pool(), {"guaranteed": 8, "limit": gpus}, actor=COMMAND_LINE)


def bound_pod(portal, name, namespace=NAMESPACE, labels=None, gpus=4, **spec):
    """Creates a pod that bypasses Fairway, as only an admin or a controller could, and waits until it is bound."""
    pod = manifest("Pod", name, namespace, gpus=gpus, nodeSelector={"kubernetes.io/hostname": "host-3"}, **spec)
    pod["metadata"]["labels"] = labels
    pod = portal.client.create("pods", pod)
    portal.client.patch("pods", pod, {"spec": {"schedulingGates": None}})
    return eventually(lambda: (found := portal.client.get("pods", name, namespace))["spec"].get("nodeName") and found)


@with_queueing("native", "kueue")
def test_a_job_that_is_deleted_while_the_portal_is_down_is_not_run_again(portal):
    limit(portal, 8)
    first, second = portal.submit(), portal.submit()
    portal.wait_for(first, State.RUNNING)

    portal.kubectl.delete("jobs", portal.client.list("jobs")[0])  # which orphans its pod
    portal.wait_for(second, State.RUNNING)
    for _ in range(3):
        portal.tick()
    first.refresh_from_db()
    assert (first.state, first.message) == (State.FAILED, "It was deleted outside the portal.")
    assert ([attempt.outcome for attempt in first.attempts.all()], portal.pods(first)) == (["deleted"], [])
    assert (used(), Job.objects.count()) == (8, 2)


@with_queueing("kueue")
def test_gpus_stay_charged_for_workers_that_may_come_back(portal):
    limit(portal, 24)
    wanted = manifest("Job", "stages", NAMESPACE, workers=3, gpus=8)
    wanted["spec"]["completions"] = 4
    portal.kubectl.create("jobs", wanted)
    first = portal.adopted("stages")
    portal.wait_for(first, State.RUNNING)

    def running():
        return [pod for pod in portal.pods(first) if pod["status"]["phase"] == "Running"]

    for pod in eventually(lambda: len(running()) == 3 and running()):
        portal.kubelet.finish(pod)
    second = portal.submit(workers=2)
    portal.tick_until(lambda: len(portal.pods(first)) == 4 and len(running()) == 1, "the last stage")
    portal.tick()
    assert (second.attempts.count(), used(), first.attempts.get().outcome) == (0, 24, "")
    portal.finish(first)
    portal.wait_for(second, State.RUNNING)


@with_queueing("kueue", "volcano")
def test_a_partly_created_job_is_cleaned_up_and_a_teams_queues_outlive_its_last_pod(
    portal, queueing, monkeypatch, visit
):
    client, queues = portal.client, "clusterqueues" if queueing == "kueue" else "queues"
    scoped = {"scopes": ["NotTerminating"], "hard": {"pods": "3"}}  # which the engine does not foresee
    client.create("resourcequotas", {"metadata": {"name": "three", "namespace": NAMESPACE}, "spec": scoped})
    portal.fleet.wait_for_namespace(NAMESPACE)
    monkeypatch.setattr(
        pod_launch, "describe_quota_shortage", lambda *_: ""
    )  # as if other pods had taken the room just now
    half = portal.submit(workers=4, gpus=4)
    portal.tick_until(lambda: len(portal.pods(half)) == 3, "three of its four pods")
    held = client.patch("pods", portal.pods(half)[0], {"metadata": {"finalizers": ["example.com/backup"]}})

    real, conflicts = Api.delete_all, [Conflict("the object has been modified")]

    def flaky(*arguments, **options):
        if conflicts:
            raise conflicts.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(Api, "delete_all", flaky)
    cancel_job(half, actor=portal.actor("member"))
    portal.wait_for(half, State.CANCELLED)
    assert (conflicts, used(), client.list("jobs")) == ([], 0, [])
    (leftover,) = portal.tick_until(lambda: portal.cluster.status.leftovers, "the finalizer to be reported")
    assert f"{held['metadata']['name']} is held by the finalizer example.com/backup" in leftover
    eventually(lambda: [pod["metadata"]["finalizers"] for pod in portal.pods(half)] == [["example.com/backup"]])
    client.patch("pods", held, {"metadata": {"finalizers": None}})

    last = portal.submit()
    portal.wait_for(last, State.RUNNING)
    portal.kubelet.hold(*(pods := portal.pods(last)))
    remove_tenant(portal.tenant("vision"), actor=portal.actor("admin"))
    portal.tick_until(lambda: not client.list("rolebindings", NAMESPACE), "the team's access to end")
    of_vision = "fairway.internal/tenant=vision"
    assert client.list("networkpolicies", NAMESPACE)
    assert client.list(queues, labels=of_vision)

    portal.kubelet.release(*pods)
    portal.wait_for(last, State.CANCELLED)
    portal.tick_until(lambda: portal.repair() or not client.list(queues, labels=of_vision), "its queues to go")
    assert client.get("namespaces", NAMESPACE)
    assert "vision" in visit("admin").open("/usage/").text


@with_queueing("native", "kueue")
def test_a_pod_with_a_copied_label_is_charged_reported_and_stopped(portal, visit):
    job = portal.submit()
    portal.wait_for(job, State.RUNNING)
    labels = {key: value for key, value in portal.pods(job)[0]["metadata"]["labels"].items() if "fairway" in key}
    if portal.cluster.queueing == "kueue":
        portal.client.patch("namespaces", {"metadata": {"name": NAMESPACE}}, UNMANAGED)  # out of Kueue's sight
    copy = bound_pod(portal, "copy", labels=labels, schedulingGates=[{"name": "fairway.internal/placement"}])
    portal.kubelet.hold(copy)

    stray = portal.tick_until(Job.objects.filter(origin="stray").first, "the pod to be noticed")
    assert (stray.tenant.name, stray.attempts.get().nodes, used()) == ("vision", ["node-3"], 12)
    portal.tick_until(lambda: "deletionTimestamp" in portal.client.get("pods", "copy", NAMESPACE)["metadata"], "a stop")
    assert "The pod copy took GPUs on node-3" in AuditEntry.objects.get(action="pod.stray").note
    assert "copy" in visit("lead").open("/").text

    portal.kubelet.release(copy)
    portal.wait_for(stray, State.FAILED)
    job.refresh_from_db()
    assert (stray.attempts.get().outcome, job.state, used()) == ("unauthorized", State.RUNNING, 8)


def test_pods_that_predate_management_or_are_in_other_namespaces_are_left_alone(unmanaged):
    portal = unmanaged
    handed_over = {"fairway.internal/owner": portal.cluster.uid.hex}
    for name, labels in ((NAMESPACE, handed_over), ("serving", None)):
        portal.client.create("namespaces", {"metadata": {"name": name, "labels": labels}})
        portal.fleet.wait_for_namespace(name)
    bound_pod(portal, "earlier", gpus=3)
    portal.manage()
    bound_pod(portal, "theirs", "serving", gpus=2)

    portal.tick_until(Node.objects.filter(name="node-3", external_gpus=5).exists, "both to count as external")
    assert not Job.objects.exists()
    assert ["deletionTimestamp" in pod["metadata"] for pod in portal.client.list("pods")] == [False, False]


def test_a_gang_waits_until_its_namespace_has_room_for_all_of_it(portal):
    quota = {"metadata": {"name": "theirs", "namespace": NAMESPACE}, "spec": {"hard": {"requests.cpu": "8"}}}
    portal.client.create("resourcequotas", quota)
    portal.fleet.wait_for_namespace(NAMESPACE)
    tool = portal.create("Pod", "tool", gpus=0)
    portal.tick_until(lambda: portal.cluster.status.namespace_room[NAMESPACE].get("cpu") == 7000, "the room")

    gang = portal.submit(workers=2, cpu=4)
    portal.tick()
    reason = explain_waiting([gang])[gang.pk].text
    assert reason == "A ResourceQuota leaves vision room for 7 CPUs. Its jobs hold 0, and this needs 8."
    portal.kubectl.delete("pods", tool)
    portal.wait_for(gang, State.RUNNING)


def test_disruption_budgets_let_a_drain_evict_a_fifth_of_a_teams_workers_and_no_large_gang(portal):
    gang, singles = portal.submit(workers=4, gpus=2), [portal.submit(gpus=2) for _ in range(6)]
    for job in (gang, *singles):
        portal.wait_for(job, State.RUNNING)
    for node in portal.client.list("nodes"):
        portal.client.patch("nodes", node, {"spec": {"unschedulable": True}})

    def allowances():
        budgets = portal.client.list("poddisruptionbudgets")
        current = all(b["status"].get("observedGeneration") == b["metadata"]["generation"] for b in budgets)
        return current and [(b["status"]["currentHealthy"], b["status"]["disruptionsAllowed"]) for b in budgets]

    portal.tick_until(lambda: allowances() == [(6, 2), (4, 0)], "the budgets")
    for job in singles[:2]:
        portal.fleet.evict(portal.pods(job)[0])
        portal.wait_for(job, State.WAITING)
    portal.tick_until(lambda: portal.tick() or {allowed for _, allowed in allowances() or [(0, 1)]} == {0}, "the end")
    for job in (gang, singles[2]):
        with pytest.raises(ApiError, match="disruption budget"):
            portal.fleet.evict(portal.pods(job)[0])


def test_a_service_keeps_its_address_and_its_logs_through_a_crash(portal, visit):
    job = portal.submit(kind="service", ports=[80, 9090], workers=2)
    portal.wait_for(job, State.RUNNING)
    service = eventually(lambda: portal.client.get("services", f"job-{job.pk}", NAMESPACE))
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
    leader, other = portal.pods(job)
    assert [pod["metadata"]["uid"] for pod in portal.client.list("pods", NAMESPACE, selector)] == [
        leader["metadata"]["uid"]
    ]
    assert (
        f"--namespace team-vision service/job-{job.pk} 8080:80 9090:9090"
        in visit("viewer").open(f"/jobs/{job.pk}/").text
    )

    def read_log(cursor=""):
        follow_log(job, timezone.now(), worker="0")
        record_followed_logs(portal.cluster)
        return follow_log(job, timezone.now(), worker="0", cursor=cursor)

    portal.kubelet.write_log(leader, "again\n\nhalf a ")
    first = read_log()
    portal.kubelet.write_log(leader, "line\nagain\nagain\n")
    assert (first.text, read_log(first.cursor).text) == ("again\n\nhalf a ", "line\nagain\nagain\n")

    portal.kubelet.write_log(other, "loading\n\x1b[31m<b>CUDA error\x00</b>\x1b[0m\n")
    portal.kubelet.finish(other, 1)
    portal.wait_for(job, State.WAITING)
    portal.tick_until(lambda: not portal.pods(job), "its pods to go")
    assert "Last lines of worker 1 Failed loading <b>CUDA error</b>" in visit("viewer").open(f"/jobs/{job.pk}/").text
    failure = get_latest_failure(job)
    assert (failure.worker, failure.node, failure.exit_code) == ("1", other["spec"]["nodeName"], 1)
    assert portal.client.get("services", f"job-{job.pk}", NAMESPACE)["spec"] == service["spec"]

    cancel_job(job, actor=portal.actor("member"))
    portal.tick_until(lambda: not portal.client.list("services", NAMESPACE), "its Service to go")


def test_a_restart_of_the_api_server_costs_no_job(portal, control_plane):
    job = portal.submit(workers=2)
    portal.wait_for(job, State.RUNNING)
    with control_plane.api_server_stopped():
        portal.tick_until(lambda: "could not be reached" in portal.cluster.status.error, "the outage to show")
        late = portal.submit()
        portal.tick()
        assert (Node.objects.filter(down_since=None).count(), job.attempts.get().outcome) == (4, "")
    portal.wait_for(late, State.RUNNING)
    portal.finish(job)
    assert (job.attempts.count(), portal.cluster.status.error) == (1, "")
