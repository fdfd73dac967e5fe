"""From the portal's actions, through the Celery tasks, to a real control plane."""

from base64 import b64decode

import pytest

from portal.celery import app
from scheduling import tasks
from scheduling.actions.checkpoints import actor_for_attempt, report_checkpoint
from scheduling.models import Attempt, Job
from tenants.actions.requests import approve_request, request_quota
from tenants.actions.tenants import save_tenant
from tests.controlplane.client import eventually
from tests.controlplane.fleet import RACK_LABEL, environment
from tests.world import PLATFORM, SAVES_ON_NOTICE, World

NOTICE = "fairway.internal/notice"


class Portal(World):
    """The usual cast and teams, on the test control plane."""

    def __init__(self, fleet, kubeconfig, queueing):
        cluster = {
            "name": "lab",
            "backend": "kubernetes",
            "mode": "manage",
            "queueing": queueing,
            "kubeconfig": kubeconfig,
            "topology": [{"level": "rack", "label": RACK_LABEL}],
        }
        super().__init__(platform={**PLATFORM, "clusters": [cluster]})
        self.fleet = fleet
        for team in ("vision", "speech"):
            namespace = self.tenant(team).namespace
            self.tick_until(lambda name=namespace: fleet.client.get("serviceaccounts", "default", name), namespace)

    def tick(self):
        tasks.tick.delay()

    def tick_until(self, check, what):
        return eventually(lambda: self.tick() or check(), what)

    def wait_for(self, job, state):
        self.tick_until(lambda: job.refresh_from_db() or job.state == state, f"{job} to be {state}")

    def pods(self, job):
        return self.fleet.pods(job.tenant.namespace, f"fairway.internal/job={job.pk}")

    def finish(self, job):
        for pod in self.pods(job):
            self.fleet.kubelet.finish(pod)
        self.wait_for(job, Job.State.SUCCEEDED)

    def report_from(self, pod, checkpoint):
        """As the program would, with nothing but what its pod was given."""
        reference = environment(pod)["FAIRWAY_TOKEN"]["secretKeyRef"]
        secret = self.fleet.client.get("secrets", reference["name"], pod["metadata"]["namespace"])
        attempt = Attempt.objects.for_token(b64decode(secret["data"][reference["key"]]).decode())
        report_checkpoint(attempt, checkpoint, actor=actor_for_attempt(attempt))


@pytest.fixture
def portal(request, transactional_db, control_plane, fleet, monkeypatch):
    monkeypatch.setitem(app.conf, "task_always_eager", True)
    monkeypatch.setitem(app.conf, "task_eager_propagates", True)
    queueing = getattr(request, "param", "native")
    if queueing == "kueue":
        request.getfixturevalue("kueue")
    return Portal(fleet, control_plane.kubeconfig, queueing)


def kueue_quota(client, tenant):
    (queue,) = client.list("clusterqueues", labels=f"fairway.internal/tenant={tenant}")
    (quota,) = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    return int(quota["nominalQuota"]), int(quota["borrowingLimit"])


@pytest.mark.parametrize("portal", ["kueue"], indirect=True)
def test_an_approved_quota_appears_in_kueue(portal):
    client = portal.fleet.client
    asked = {"pool": "h100", "guaranteed": 8, "limit": 8, "reason": "A deadline"}
    request = request_quota(portal.tenant("vision"), asked, actor=portal.actor("lead"))
    portal.tick()
    assert kueue_quota(client, "vision") == (8, 24)

    approve_request(request, {"guaranteed": 4, "note": "Half for now"}, actor=portal.actor("admin"))
    portal.tick()
    assert kueue_quota(client, "vision") == (12, 24)
    cohorts = [cohort["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0] for cohort in client.list("cohorts")]
    assert sum(int(cohort["nominalQuota"]) for cohort in cohorts) == 32 - 12 - 16


@pytest.mark.parametrize("portal", ["native", "kueue"], indirect=True)
def test_a_gang_is_bound_to_its_planned_nodes_by_rank(portal):
    job = portal.submit(workers=6, gpus=2)
    portal.wait_for(job, Job.State.RUNNING)
    planned = job.attempts.get().nodes
    assert [pod["spec"]["nodeName"] for pod in portal.pods(job)] == planned
    assert len({portal.fleet.client.get("nodes", node)["metadata"]["labels"][RACK_LABEL] for node in planned}) == 1

    portal.finish(job)
    portal.tick_until(lambda: not portal.fleet.client.list("jobs") and not portal.pods(job), "the Job to be removed")


@pytest.mark.parametrize("portal", ["native", "kueue"], indirect=True)
def test_a_borrower_saves_gives_way_to_the_owner_and_resumes(portal):
    kubelet = portal.fleet.kubelet
    kubelet.exit_code_on_sigterm = 0  # which must not read as success
    portal.fleet.add_claim(portal.tenant("vision").namespace, "checkpoints")
    borrower = portal.submit(workers=4, **SAVES_ON_NOTICE)
    portal.wait_for(borrower, Job.State.RUNNING)

    owner = portal.submit("neighbour", workers=2)
    portal.tick_until(
        lambda: all(NOTICE in pod["metadata"].get("annotations", {}) for pod in portal.pods(borrower)), "notice"
    )
    pods = portal.pods(borrower)
    assert ["deletionTimestamp" in pod["metadata"] for pod in pods] == [False] * 4

    kubelet.hold(*pods)
    portal.report_from(pods[0], {"path": "/ckpt/step-1200", "step": 1200})
    portal.tick_until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in portal.pods(borrower)), "SIGTERM")
    portal.tick()
    assert not owner.attempts.exists()  # terminating pods still hold the GPUs

    kubelet.release(*pods)
    portal.wait_for(owner, Job.State.RUNNING)
    portal.wait_for(borrower, Job.State.WAITING)
    stopped = borrower.attempts.get()
    assert (stopped.outcome, stopped.reason, stopped.stopped_for, stopped.lost_s) == ("preempted", "reclaim", owner, 0)
    assert portal.pods(borrower) == []

    portal.finish(owner)
    portal.wait_for(borrower, Job.State.RUNNING)
    names = ("FAIRWAY_ATTEMPT", "FAIRWAY_RESUME_FROM", "FAIRWAY_RESUME_STEP")
    resumed = [tuple(map(environment(pod).get, names)) for pod in portal.pods(borrower)]
    assert resumed == [("2", "/ckpt/step-1200", "1200")] * 4


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_exits_0_when_it_is_evicted_has_not_finished(portal, workers):
    portal.fleet.kubelet.exit_code_on_sigterm = 0
    save_tenant(portal.tenant("vision"), {"drain_protected": 0}, actor=portal.actor("admin"))
    job = portal.submit(workers=workers)
    portal.wait_for(job, Job.State.RUNNING)

    portal.fleet.evict(portal.pods(job)[0])  # and it is gone before the portal looks
    eventually(lambda: portal.fleet.client.list("jobs")[0]["status"].get("succeeded"))
    eventually(lambda: len(portal.pods(job)) == workers - 1)

    portal.tick_until(lambda: job.attempts.filter(number=2).exclude(running_at=None), "a second attempt")
    assert [attempt.outcome for attempt in job.attempts.all()] == ["evicted", ""]
