"""Which of a pool's pod settings are grants, and that a job cannot use those of the pool's own containers."""

from scheduling.manifests.tenancy.grants import find_grants
from scheduling.pods.roles import RoleTemplate
from scheduling.pods.sizing import PoolLayer, apply_pool_layer

DAEMON = {"name": "daemon", "image": "example.com/daemon", "securityContext": {"privileged": True}}


def test_a_pod_that_baseline_allows_grants_nothing():
    worker = {"name": "worker", "securityContext": {"privileged": False, "capabilities": {"add": ["CHOWN"]}}}
    assert find_grants({"spec": {"hostNetwork": False, "runtimeClassName": "nvidia", "containers": [worker]}}) == {}


def test_a_job_adds_nothing_to_a_container_of_the_pools_own():
    containers = [{"name": "worker", "image": "train"}, {"name": "daemon", "image": "mine", "command": ["sh"]}]
    role = RoleTemplate("worker", 1, 8, {"spec": {"containers": containers}})
    template = apply_pool_layer(role, PoolLayer(pod={"spec": {"containers": [DAEMON]}}))
    assert template["spec"]["containers"][1:] == [DAEMON]
