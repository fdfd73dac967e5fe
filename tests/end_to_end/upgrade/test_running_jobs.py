"""Attempts that the last release started on the real control plane carry on after an upgrade.

The release ran each as an Indexed Job, with a Secret and a Service. `scripts/start_jobs.py` has the jobs.
"""

from base64 import b64decode
from datetime import datetime

import pytest
from django.test import Client

from scheduling import tasks
from scheduling.control.backends import get_backend
from tenants.models import Cluster
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.release import released_portal, upgraded
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.sqlite_only]  # the release and the test share a database file
NOTICE, INDEX = "fairway.internal/notice", "batch.kubernetes.io/job-completion-index"


class UpgradedPortal:
    """Addresses jobs by name, and reads them only through the API and the cluster."""

    def __init__(self, fleet, jobs, token):
        self.client, self.kubelet, self.ids, self.token = fleet.client, fleet.kubelet, jobs, token

    def api(self, path, body=None, token=None):
        client = Client(headers={"Authorization": f"Bearer {token or self.token}"})
        url = f"/api/v1/{path}"
        response = client.get(url) if body is None else client.post(url, body, "application/json")
        assert response.status_code < 300, response.text
        return response.json()

    def job(self, name):
        return self.api(f"jobs/{self.ids[name]}/")

    def objects(self, plural, name):
        return self.client.list(plural, labels=f"fairway.internal/job={self.ids[name]}")

    def pods(self, name):
        return sorted(self.objects("pods", name), key=lambda pod: pod["metadata"]["labels"].get(INDEX, ""))

    def until(self, check, what):
        return eventually(lambda: tasks.cycle.delay(Cluster.objects.get().pk) and check(), what)

    def wait_for(self, name, state, attempts=1):
        def is_there():
            job = self.job(name)
            return (job["state"], len(job["attempts"])) == (state, attempts) and job

        return self.until(is_there, f"{name} to be {state} after {attempts} attempts")

    def finish(self, name, attempts=1):
        for pod in self.pods(name):
            self.kubelet.finish(pod)
        return self.wait_for(name, "succeeded", attempts)

    def token_in(self, pod):
        (variable,) = (each for each in pod["spec"]["containers"][0]["env"] if each["name"] == "FAIRWAY_TOKEN")
        reference = variable["valueFrom"]["secretKeyRef"]
        return b64decode(self.client.get("secrets", reference["name"], NAMESPACE)["data"][reference["key"]]).decode()


@pytest.fixture
def excluded_resources():
    """The resources that the release told admins to exclude from Kueue, since its queues covered only GPUs."""
    return ["cpu", "memory", "ephemeral-storage", "hugepages-", "rdma/"]


@pytest.fixture
def script():
    return "start_jobs"


@pytest.fixture
def portal(request, script, queueing, control_plane, fleet, transactional_db, eager_tasks, tmp_path):
    if queueing != "native":
        request.getfixturevalue(queueing)
    plane = {name: str(getattr(control_plane, name)) for name in ("url", "certificate", "kubeconfig")}
    given = {**plane, "tokens": control_plane.tokens, "queueing": queueing}
    started = released_portal(tmp_path).script(script, tmp_path, given)
    with upgraded(tmp_path):
        yield UpgradedPortal(fleet, **started)
        get_backend(Cluster.objects.get()).close()


def uids(objects):
    return {found["metadata"]["uid"] for found in objects}


def gpu_hours(attempt, gpus):
    started, ended = (datetime.fromisoformat(attempt[edge]) for edge in ("started_at", "ended_at"))
    return gpus * (ended - started).total_seconds() / 3600


@with_queueing("native", "kueue", pytest.param("volcano", marks=pytest.mark.slow))
def test_attempts_run_on_get_notice_stop_cleanly_finish_and_are_billed(portal, queueing):
    client, kubelet = portal.client, portal.kubelet
    gpus = {"borrower": 16, "finishes": 4, "fails": 2, "cancelled": 1, "gated": 2}
    gpus |= {"by-kubectl": 1} if queueing == "kueue" else {}
    assert set(portal.ids) == set(gpus)
    pods_before = uids(client.list("pods", NAMESPACE))
    assert [bool(pod["spec"].get("schedulingGates")) for pod in portal.pods("gated")] == [True, True]

    # The launch that was under way is completed, and no pod is replaced.
    for name in ("gated", *gpus):
        (attempt,) = portal.wait_for(name, "running")["attempts"]
        assert [pod["spec"]["nodeName"] for pod in portal.pods(name)] == attempt["nodes"]
    pods = client.list("pods", NAMESPACE)
    assert uids(pods) == pods_before
    assert not any("deletionTimestamp" in pod["metadata"] for pod in pods)
    assert len(portal.api("jobs/")["results"]) == len(gpus)  # none of the pods is taken for a stray

    # A worker's failure is read with its log, and the retry is launched by this version.
    worker = portal.pods("fails")[1]
    kubelet.write_log(worker, "loss is NaN\n")
    kubelet.finish(worker, 3)
    failure = portal.wait_for("fails", "running", attempts=2)["failure"]
    assert (failure["worker"], failure["exit_code"]) == ("1", 3)
    assert "loss is NaN" in str(portal.api(f"jobs/{portal.ids['fails']}/logs/"))

    # A borrower gets notice, saves with the token that it was started with, and holds its GPUs until its pods are gone.
    owner = {"tenant": "speech", "name": "owner", "image": "train:1", "workers": 2, "gpus": 8}
    portal.ids["owner"] = portal.api("jobs/", owner)["id"]
    portal.until(lambda: all(NOTICE in pod["metadata"]["annotations"] for pod in portal.pods("borrower")), "notice")
    pods = portal.pods("borrower")
    assert ["deletionTimestamp" in pod["metadata"] for pod in pods] == [False, False]
    kubelet.hold(*pods)
    portal.api(f"jobs/{portal.ids['borrower']}/checkpoints/", {"path": "/ckpt/7"}, portal.token_in(pods[0]))
    portal.until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in portal.pods("borrower")), "SIGTERM")
    assert portal.wait_for("borrower", "stopping")["attempts"][0]["reason"] == "reclaim"
    assert portal.job("owner")["attempts"] == []
    kubelet.release(*pods)
    portal.wait_for("owner", "running")
    portal.finish("owner")
    assert "/ckpt/7" in str(portal.wait_for("borrower", "running", attempts=2)["attempts"][1]["resumed_from"])

    portal.api(f"jobs/{portal.ids['cancelled']}/cancel/", {})
    portal.wait_for("cancelled", "cancelled")
    for name in sorted(gpus.keys() - {"cancelled"}):
        portal.finish(name, attempts=2 if name in ("borrower", "fails") else 1)

    billed = {row["name"]: row["billed_gpu_hours"] for row in portal.api("usage/jobs/?tenant=vision")["results"]}
    for name, count in gpus.items():
        held = sum(gpu_hours(attempt, count) for attempt in portal.job(name)["attempts"])
        assert billed[name] == pytest.approx(held, abs=1e-4), name
        assert held > 0

    def left_behind():
        kinds = ("jobs", "pods", "secrets", "services", "workloads", "podgroups")
        found = (each["metadata"]["name"] for kind in kinds for each in client.list(kind, NAMESPACE))
        return [name for name in found if "by-kubectl" not in name]  # which is its author's to delete

    portal.until(lambda: not left_behind(), "the objects of every attempt to go")


@with_queueing("kueue")
@pytest.mark.parametrize("script", ["start_kubectl_jobs"])
def test_jobs_made_with_kubectl_run_on_or_keep_their_place(operators, portal):
    before = uids(portal.pods("running"))
    for name in ("running", "launching"):
        (attempt,) = portal.wait_for(name, "running")["attempts"]
        portal.until(lambda name=name: len(portal.pods(name)) == 2, "its pods")
        portal.until(lambda name=name: all(pod["spec"].get("nodeName") for pod in portal.pods(name)), "their nodes")
        assert sorted(pod["spec"]["nodeName"] for pod in portal.pods(name)) == sorted(attempt["nodes"])
    assert uids(portal.pods("running")) == before
    assert [portal.job(name)["waiting"]["position"] for name in ("first", "second")] == [1, 2]

    portal.finish("running")
    first = portal.wait_for("first", "running")
    assert [(role["name"], role["gpus"]) for role in first["roles"]][:2] == [("head", 0), ("workers", 8)]
    assert portal.job("second")["state"] == "waiting"
    assert len(portal.api("jobs/")["results"]) == 4
