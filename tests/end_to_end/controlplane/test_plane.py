"""The behaviour of the test control plane that other tests rely on."""

import pytest
import urllib3

from tests.support.controlplane.client import ApiError, path_of
from tests.support.controlplane.kubectl import manifest
from tests.support.waiting import eventually


@pytest.fixture
def namespace(fleet):
    fleet.client.create("namespaces", {"metadata": {"name": "lab"}})
    fleet.wait_for_namespace("lab")
    return "lab"


def running(fleet, namespace):
    return [pod for pod in fleet.pods(namespace) if pod["status"]["phase"] == "Running"]


def test_each_user_has_only_its_own_rights(control_plane):
    def can_list(user, plural):
        try:
            control_plane.client_for(user).list(plural)
        except ApiError:
            return False
        return True

    users, plurals = ("portal", "native", "kueue", "volcano", "tenant"), ("nodes", "workloads", "queues")
    assert {user: [plural for plural in plurals if can_list(user, plural)] for user in users} == {
        "portal": ["nodes", "workloads", "queues"],
        "native": ["nodes"],
        "kueue": ["nodes", "workloads"],
        "volcano": ["nodes", "queues"],
        "tenant": [],
    }


def test_a_pod_has_a_log_once_its_image_is_pulled(fleet, namespace):
    fleet.kubelet.unpullable_images.add("example.com/train:1")
    pod = fleet.client.create("pods", manifest("Pod", "talker", namespace))

    def log(query=""):
        return fleet.client.request("GET", f"{path_of('pods', pod, 'log')}?{query}")

    eventually(lambda: "ImagePullBackOff" in str(fleet.pods(namespace)))
    with pytest.raises(ApiError, match="waiting to start"):
        log()
    fleet.kubelet.unpullable_images.clear()
    eventually(lambda: running(fleet, namespace))
    assert log() == ""
    fleet.kubelet.write_log(pod, "one\ntwo\n")
    fleet.kubelet.write_log(pod, "three\n")
    assert [log(), log("tailLines=2&container=main"), log("tailLines=2&limitBytes=5")] == [
        "one\ntwo\nthree\n",
        "two\nthree\n",
        "two\nt",
    ]


def test_jobs_run_after_a_restart_of_the_api_server(control_plane, fleet, namespace):
    with control_plane.api_server_stopped(), pytest.raises(urllib3.exceptions.HTTPError):
        fleet.client.list("nodes")
    fleet.wait_for_policies()
    fleet.client.create("jobs", manifest("Job", "after", namespace))
    eventually(lambda: running(fleet, namespace))
