"""What a launch costs the API server."""

import pytest

from scheduling.clusters.kubernetes import sightings
from scheduling.clusters.kubernetes.connection import Connection
from scheduling.models import Job
from tests.controlplane.client import eventually
from tests.controlplane.portal import NAMESPACE


@pytest.fixture
def requests(portal, monkeypatch):
    """Each one's method and kind of object, but for those that keep the teams' own objects."""
    sent, send = [], Connection._send

    def noting(connection, method, path, *rest, **options):
        if (kind := next(iter(path.split("/namespaces/team-vision/")[1:]), "").split("/")[0]) in ("jobs", "pods"):
            sent.append((method, kind))
        return send(connection, method, path, *rest, **options)

    monkeypatch.setattr(sightings, "TRY_PODS_EVERY_S", 3600)
    monkeypatch.setattr(Connection, "_send", noting)
    return sent


def test_a_launch_reads_nothing_that_a_watch_has_brought_and_asks_nothing_while_its_image_is_pulled(portal, requests):
    with portal.kubelet.lock:
        job = portal.submit(workers=2)
        eventually(lambda: len(portal.pods(job)) == 2, "its pods")
        portal.tick_until(lambda: all("nodeName" in pod["spec"] for pod in portal.pods(job)), "their nodes")
        assert requests.count(("PATCH", "pods")) >= 2
        assert ("GET", "pods") not in requests

        eventually(lambda: requests.clear() or portal.tick() or not requests, "a cycle that asks nothing")
    portal.wait_for(job, Job.State.RUNNING)


def test_of_like_jobs_that_start_together_only_one_has_its_pod_tried(portal, requests):
    jobs = [portal.submit(gpus=1, env={"SEED": str(seed)}) for seed in range(3)]
    jobs.append(portal.submit(gpus=1, image="registry.example.com/other:1"))

    for job in jobs:
        portal.wait_for(job, Job.State.RUNNING)

    assert (requests.count(("POST", "jobs")), requests.count(("POST", "pods"))) == (4, 2)


def test_a_job_whose_pod_was_not_tried_still_fails_with_the_clusters_refusal(portal, monkeypatch):
    monkeypatch.setattr(sightings.MirroredSightings, "has_let_in", lambda *_: True)
    portal.fleet.forbid_large_pods(NAMESPACE)

    job = portal.submit(cpu=2)

    portal.wait_for(job, Job.State.FAILED)
    assert "maximum cpu usage" in job.message
