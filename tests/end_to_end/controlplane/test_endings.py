"""How attempts end on a real control plane, and what is left of them."""

import pytest

from scheduling.manifests.names import SAFE_TO_EVICT
from scheduling.models import Job
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
State = Job.State
ENDINGS = [(0, State.SUCCEEDED, False), (1, State.FAILED, True)]
ROLES = {"server": {"workers": 2, "gpus": 1}, "trainer": {"workers": 2, "gpus": 4, "wait_for": True}}


def leftovers(portal):
    kinds = ("jobs", "pods", "secrets", "services", "workloads")
    return [found for kind in kinds for found in portal.client.list(kind, NAMESPACE)]


def test_a_job_succeeds_with_the_role_that_it_waits_for_and_its_servers_are_stopped(portal):
    job = portal.submit(roles=ROLES)
    portal.wait_for(job, State.RUNNING)
    for pod in portal.pods(job)[2:]:
        portal.kubelet.finish(pod)
    portal.wait_for(job, State.SUCCEEDED)

    assert job.events.filter(text="Every worker of trainer finished, so the other roles were stopped.").exists()
    portal.tick_until(lambda: not leftovers(portal), "its objects to go")


def test_a_jobs_service_leads_to_the_role_that_has_ports(portal):
    job = portal.submit(
        kind="service", roles={"shard": {"workers": 2, "gpus": 1}, "router": {"gpus": 0, "ports": [80]}}
    )
    portal.wait_for(job, State.RUNNING)

    spec = portal.client.get("services", f"job-{job.pk}", NAMESPACE)["spec"]
    behind = portal.client.list("pods", NAMESPACE, ",".join(map("=".join, spec["selector"].items())))
    assert ([port["port"] for port in spec["ports"]], [pod["spec"]["hostname"] for pod in behind]) == (
        [80],
        ["router-0"],
    )


@with_queueing("native", "kueue")
def test_after_a_cluster_is_released_an_ended_gang_still_frees_its_gpus_and_quota(portal):
    succeeds, fails = portal.submit(workers=2, gpus=1), portal.submit(workers=2, gpus=1)
    for job in (succeeds, fails):
        portal.wait_for(job, State.RUNNING)
    portal.set_mode("released")
    portal.tick_until(lambda: portal.cluster.status.handed_back_at, "the hand-back")
    assert [pod["status"]["phase"] for pod in portal.client.list("pods")] == ["Running"] * 4

    portal.finish(succeeds)
    portal.kubelet.finish(portal.pods(fails)[1], 3)
    portal.wait_for(fails, State.FAILED)

    assert fails.message == "Worker 1 exited with code 3."
    portal.tick_until(lambda: not leftovers(portal), "their objects to go")


@pytest.mark.parametrize(("code", "state", "is_watched"), ENDINGS)
def test_a_pod_that_is_removed_after_its_end_and_before_a_cycle_is_not_run_again(portal, code, state, is_watched):
    job = portal.submit()
    portal.wait_for(job, State.RUNNING)
    if not is_watched:
        portal.restart_worker()
    (pod,) = portal.pods(job)
    portal.kubelet.finish(pod, code)
    portal.client.delete("pods", pod)
    eventually(lambda: not portal.pods(job), "its pod to go")

    portal.wait_for(job, state)
    assert job.attempts.count() == 1


@with_queueing("kueue")
@pytest.mark.parametrize(("code", "state", "is_watched"), ENDINGS)
def test_a_kubectl_job_with_a_ttl_of_zero_gets_its_real_outcome(portal, code, state, is_watched):
    brief = manifest("Job", "brief", NAMESPACE, workers=1, gpus=4)
    brief["spec"] |= {"ttlSecondsAfterFinished": 0, "backoffLimit": 0}
    portal.kubectl.create("jobs", brief)
    job = portal.adopted("brief")
    portal.wait_for(job, State.RUNNING)
    if not is_watched:
        portal.restart_worker()
    portal.kubelet.finish(*portal.pods(job), code)
    eventually(lambda: not portal.client.list("workloads", NAMESPACE), "its Workload to go")

    portal.wait_for(job, state)
    assert job.attempts.get().outcome == state


@with_queueing("kueue")
def test_a_kubectl_job_that_is_deleted_half_way_has_not_succeeded(portal):
    portal.kubelet.exit_code_on_sigterm = 0
    made, job = portal.create("Job", "halved", workers=2, gpus=4), portal.adopted("halved")
    portal.wait_for(job, State.RUNNING)
    portal.kubelet.finish(portal.pods(job)[0])
    portal.kubectl.delete("jobs", made, propagationPolicy="Background")
    eventually(lambda: not portal.client.list("workloads", NAMESPACE) and not portal.pods(job), "it to go")

    portal.wait_for(job, State.FAILED)
    assert job.attempts.get().outcome == "deleted"


@with_queueing("kueue")
def test_an_autoscaler_is_told_not_to_evict_a_worker_unless_its_author_says_so(portal):
    willing = {"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}
    portal.create("Job", "own", workers=1, gpus=1)
    jobs = portal.submit(gpus=1), portal.adopted("own"), portal.submit(gpus=1, pod=willing)
    for job in jobs:
        portal.wait_for(job, State.RUNNING)
    said = [portal.pods(job)[0]["metadata"]["annotations"][SAFE_TO_EVICT] for job in jobs]
    assert said == ["false", "false", "true"]
