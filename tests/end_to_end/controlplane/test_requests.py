"""Counts the requests that a launch makes of the API server."""

from collections import Counter

import pytest

from scheduling.clusters.kubernetes.client.connection import Connection
from scheduling.clusters.kubernetes.launch import job as launch_job
from scheduling.models import Job
from tests.support.controlplane.portal import NAMESPACE
from tests.support.waiting import eventually


@pytest.fixture
def requests(portal, monkeypatch):
    """A list that collects the method and kind of each request for an attempt's objects."""
    sent, send = [], Connection._send

    def noting(connection, method, path, *rest, **options):
        kind = next(iter(path.split("/namespaces/team-vision/")[1:]), "").split("/")[0]
        if kind in ("jobs", "pods", "secrets", "services", "configmaps"):
            sent.append((method, kind))
        return send(connection, method, path, *rest, **options)

    monkeypatch.setattr(launch_job, "RECHECK_S", 3600)
    monkeypatch.setattr(Connection, "_send", noting)
    return sent


def writes(requests):
    return Counter(request for request in requests if request[0] != "GET")


def test_a_gang_costs_one_write_a_pod_and_nothing_while_its_image_is_pulled(portal, requests):
    with portal.kubelet.lock:
        job = portal.submit(workers=3)
        portal.tick_until(lambda: sum("nodeName" in pod["spec"] for pod in portal.pods(job)) == 3, "their nodes")
        counts, once = writes(requests), [("PATCH", "configmaps"), ("POST", "secrets"), ("POST", "services")]
        assert min(counts.pop(("POST", "jobs")), counts.pop(("PATCH", "jobs"))) >= 1  # more if a watch lags
        assert counts == {("POST", "pods"): 3, **dict.fromkeys(once, 1)}

        eventually(lambda: requests.clear() or portal.tick() or not requests, "a cycle that asks nothing")
    portal.wait_for(job, Job.State.RUNNING)


def test_a_lone_worker_costs_a_job_a_pod_and_a_secret_and_shares_the_helper(portal, requests):
    jobs = [portal.submit(gpus=1, env={"SEED": str(seed)}) for seed in range(3)]
    for job in jobs:
        portal.wait_for(job, Job.State.RUNNING)

    counts = writes(requests)
    assert counts.pop(("POST", "jobs")) >= 3  # a watch that lags costs a request, which finds that it exists
    assert counts == {("POST", "pods"): 3, ("POST", "secrets"): 3, ("PATCH", "configmaps"): 1}


def test_a_job_whose_pod_is_refused_fails_with_the_clusters_refusal(portal):
    portal.fleet.forbid_large_pods(NAMESPACE)

    job = portal.submit(cpu=2)

    portal.wait_for(job, Job.State.FAILED)
    assert "maximum cpu usage" in job.message
