"""Jobs as labs write them, on a fleet with EFA, huge pages, zones and DaemonSet pods."""

from collections import Counter

import pytest
import yaml

from scheduling.actions.jobs.submit import submit_job
from scheduling.models import Job
from scheduling.pods.requests import pod_requests
from scheduling.queries.queue.dry_run import dry_run
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tests.support.controlplane.fleet import EFA, HUGE_PAGES, RACK_LABEL, ZONE_LABEL, environment
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.external import shared

GIB = 2**30
NOTICE = "fairway.internal/notice"
IPC_LOCK = {"spec": {"containers": [{"name": "worker", "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}]}}
SAVES = {"checkpoint": {"path": "/ckpt", "on_notice": True}}
RL = {
    "name": "rl",
    "image": "registry.example.com/rl:3",
    "roles": {
        "trainer": {"workers": 4, "gpus": 8, "command": ["torchrun", "train.py"]},
        "rollout": {"workers": 16, "gpus": 1, "image": "registry.example.com/vllm:1"},
        "head": {"gpus": 0, "cpu": 8, "memory": "32Gi"},
    },
    "node_selector": {ZONE_LABEL: "east-1a"},
    "resources": {HUGE_PAGES: "5Gi"},
    "volumes": [{"claim": "checkpoints", "path": "/ckpt"}],
    "pod": {
        "spec": {
            "serviceAccountName": "s3-reader",
            "initContainers": [{"name": "fetch", "image": "registry.example.com/fetch:1"}],
        }
    },
    **SAVES,
}


@pytest.fixture
def cloud(portal):
    """A portal in which vision borrows all that it runs, and speech is guaranteed zone east-1a: two racks of four
    nodes.
    """
    for name in portal.fleet.nodes:
        portal.client.delete("nodes", portal.client.get("nodes", name))
    portal.east, portal.west, _ = portal.fleet.add_cloud_nodes(without_gpus=0)
    ready = portal.cluster.nodes.filter(taints=[], down_since=None).exclude(daemon_resources={})
    portal.tick_until(lambda: portal.pool().found_gpus == 80 and ready.count() == 10, "the new nodes")
    quotas = {"vision": {"guaranteed": 0, "limit": 80}, "speech": {"guaranteed": 64, "limit": 80}}
    tenants = [{"name": name, "quotas": {"h100": quota}} for name, quota in quotas.items()]
    apply_platform({"pools": [{"name": "h100", "per_gpu": {EFA: 4}}], "tenants": tenants}, actor=COMMAND_LINE)
    for plural, name in (("serviceaccounts", "s3-reader"), ("configmaps", "heron-config")):
        portal.client.create(plural, {"metadata": {"name": name, "namespace": NAMESPACE}})
    for claim in ("corpus", "checkpoints"):
        portal.fleet.add_claim(NAMESPACE, claim)
    portal.tick()
    return portal


def submit(cloud, values):
    return submit_job(values, actor=cloud.actor("member"))[0]


def racks_of(cloud, pods):
    return {cloud.client.get("nodes", pod["spec"]["nodeName"])["metadata"]["labels"][RACK_LABEL] for pod in pods}


def is_part_of(written, found):
    if isinstance(written, dict):
        return all(key in found and is_part_of(value, found[key]) for key, value in written.items())
    if isinstance(written, list):
        return all(any(is_part_of(item, other) for other in found) for item in written)
    return str(written) == str(found)


def preempt_and_resume(cloud, job, folder):
    """Has speech preempt the job, lets it resume, and returns the pods of its second attempt."""
    owner = cloud.submit("neighbour", workers=8, node_selector={ZONE_LABEL: "east-1a"})
    cloud.tick_until(lambda: all(NOTICE in pod["metadata"].get("annotations", {}) for pod in cloud.pods(job)), "notice")
    pods = cloud.pods(job)
    assert not any("deletionTimestamp" in pod["metadata"] for pod in pods)

    cloud.report_from(pods[0], {"path": f"{folder}/step-7", "step": 7})
    cloud.wait_for(owner, Job.State.RUNNING)
    stopped = job.attempts.get()
    assert (stopped.outcome, stopped.reason, stopped.lost_s, cloud.pods(job)) == ("preempted", "reclaim", 0, [])

    cloud.finish(owner)
    cloud.wait_for(job, Job.State.RUNNING)
    resumed = cloud.pods(job)
    assert [environment(pod)["FAIRWAY_RESUME_FROM"] for pod in resumed] == [f"{folder}/step-7"] * len(pods)
    return resumed


@with_queueing("native", "kueue")
def test_an_rl_job_of_three_roles_is_charged_48_gpus_and_resumes_after_a_reclaim(cloud):
    job = submit(cloud, RL)
    cloud.wait_for(job, Job.State.RUNNING)
    assert (job.total_gpus, job.attempts.get().charged_gpus) == (48, 48)

    for pods in (cloud.pods(job), preempt_and_resume(cloud, job, "/ckpt")):
        asked = [pod_requests(pod["spec"]) for pod in pods]
        shapes = Counter((a["nvidia.com/gpu"], a[EFA], a[HUGE_PAGES] // GIB) for a in asked)
        assert shapes == {(8, 32, 5): 4, (1, 4, 5): 16, (0, 0, 5): 1}
        assert {(a["cpu"], a["memory"] // GIB) for a in asked if not a["nvidia.com/gpu"]} == {(8000, 32)}
        assert {(a["cpu"], a["memory"] // GIB) for a in asked if a["nvidia.com/gpu"] == 1} == {(23_750, 249)}
        with_gpus = [pod for pod, a in zip(pods, asked, strict=True) if a["nvidia.com/gpu"]]
        assert len({pod["spec"]["nodeName"] for pod in with_gpus}) == 6
        assert racks_of(cloud, pods) == {"east-1a-rack-0", "east-1a-rack-1"}
        assert all(is_part_of(RL["pod"], pod) for pod in pods)


@with_queueing("native", "kueue")
def test_a_pretraining_job_runs_as_written_once_its_pool_grants_ipc_lock(cloud):
    text = shared("data/field/jobs/pretraining.yaml").read_text()
    with pytest.raises(Invalid, match="IPC_LOCK") as refusal:
        submit(cloud, {"manifest": text})
    assert "securityContext.capabilities.add" in next(iter(refusal.value.problems))

    apply_platform({"pools": [{"name": "h100", "pod": IPC_LOCK}]}, actor=COMMAND_LINE)
    written = yaml.safe_load(text)
    template = written["spec"]["template"]
    template["spec"]["volumes"].append({"name": "ckpt", "persistentVolumeClaim": {"claimName": "checkpoints"}})
    template["spec"]["containers"][0]["volumeMounts"].append({"name": "ckpt", "mountPath": "/ckpt"})

    def is_accepted():
        try:
            return dry_run({"manifest": text}, actor=cloud.actor("member")).verdict == "now"
        except Invalid:
            return False

    cloud.tick_until(is_accepted, "the grant")
    job = submit(cloud, {"manifest": written, **SAVES})
    cloud.wait_for(job, Job.State.RUNNING)
    for pods in (cloud.pods(job), preempt_and_resume(cloud, job, "/ckpt")):
        assert [is_part_of(template, pod) for pod in pods] == [True] * 4
        assert racks_of(cloud, pods) in ({"east-1a-rack-0"}, {"east-1a-rack-1"})
        assert "memory" not in pods[0]["spec"]["containers"][0]["resources"]["limits"]


def test_a_misspelt_pod_field_is_refused_by_name_at_submission(portal):
    with pytest.raises(Invalid, match="serviceAcountName") as refusal:
        portal.submit(pod={"spec": {"serviceAcountName": "s3-reader"}})
    assert list(refusal.value.problems) == ["pod.spec.serviceAcountName"]


def test_a_pod_that_is_refused_only_in_the_cycle_fails_its_job_and_preempts_nobody(portal, monkeypatch):
    borrower = portal.submit("neighbour", workers=4)
    portal.wait_for(borrower, Job.State.RUNNING)
    monkeypatch.setattr(
        "scheduling.actions.jobs.submit.check_in_cluster", lambda job: None
    )  # as when no worker answers
    job = portal.submit(pod=IPC_LOCK)
    portal.wait_for(job, Job.State.FAILED)
    assert "IPC_LOCK" in job.message
    assert (job.attempts.count(), borrower.attempts.get().outcome) == (0, "")


def with_settings(rate):
    mounts = {"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "hub"}}]}
    container = {"name": "main", "image": "train:1", "resources": {"limits": {"nvidia.com/gpu": 1}}, **mounts}
    objects = [
        {"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {f"RATE_{rate}": "on"}},
        {"kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"TOKEN": "hf_private"}},
        {
            "kind": "Pod",
            "metadata": {"name": f"rate-{rate}"},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        },
    ]
    return {"manifest": yaml.safe_dump_all({"apiVersion": "v1", **each} for each in objects)}


def test_a_config_map_that_comes_with_a_job_is_not_changed_under_an_earlier_one(portal):
    def settings():
        return portal.client.get("configmaps", "settings", NAMESPACE)["data"]

    first, second = submit(portal, with_settings(1)), submit(portal, with_settings(2))
    portal.wait_for(first, Job.State.RUNNING)
    assert (settings(), second.attempts.count()) == ({"RATE_1": "on"}, 0)

    portal.finish(first)
    portal.wait_for(second, Job.State.RUNNING)
    assert settings() == {"RATE_2": "on"}
    assert portal.client.get("secrets", "hub", NAMESPACE)["data"] == {"TOKEN": "aGZfcHJpdmF0ZQ=="}
    assert "hf_private" not in str(list(Job.objects.values()))


def test_an_object_that_fairway_did_not_make_is_never_overwritten(portal):
    own = {"metadata": {"name": "settings", "namespace": NAMESPACE}, "data": {"MINE": "yes"}}
    portal.client.create("configmaps", own)
    with pytest.raises(Invalid, match="The ConfigMap settings exists with other contents"):
        submit(portal, with_settings(1))
    assert portal.client.get("configmaps", "settings", NAMESPACE)["data"] == own["data"]
