"""A job made with kubectl that uses the helper, as a local process under the real control plane."""

import json
import sys
from functools import partial

import pytest

from scheduling.models import Job
from scheduling.pods.merge import merged
from tenants.models import Tier
from tests.support.controlplane.kubectl import manifest
from tests.support.controlplane.portal import NAMESPACE, with_queueing
from tests.support.controlplane.process_kubelet import LOCAL_IMAGE, ProcessKubelet

pytestmark = with_queueing("kueue")
State = Job.State
PROGRAM = """
import sys, time
sys.path.append("/etc/fairway")
from fairway_checkpoint import Checkpoints

checkpoints = Checkpoints()
if path := checkpoints.resume_path():
    checkpoints.restored()
    print("resumed from", (path / "state").read_text(), flush=True)
while not checkpoints.should_stop():
    time.sleep(0.02)
with checkpoints.saving(7) as path:
    (path / "state").write_text(checkpoints.notice()["reason"])
checkpoints.stop()
"""
# As in docs/user-guide/kubectl.md.
SOURCES = [
    {"secret": {"name": "fairway-checkpoints"}},
    {"downwardAPI": {"items": [{"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}}]}},
]


@pytest.fixture
def make_kubelet(tmp_path):
    return partial(ProcessKubelet, folder=tmp_path / "pods", image_env={})


def saving_job(name, folder, sources=SOURCES, **annotations):
    written = {"path": folder, "on-notice": "true", **annotations}
    mounts = [{"name": "fairway", "mountPath": "/etc/fairway"}, {"name": "ckpt", "mountPath": folder}]
    template = {
        "metadata": {"annotations": {f"fairway.internal/checkpoint-{key}": text for key, text in written.items()}},
        "spec": {
            "containers": [
                {
                    "name": "main",
                    "image": LOCAL_IMAGE,
                    "command": [sys.executable, "-c", PROGRAM],
                    "volumeMounts": mounts,
                }
            ],
            "automountServiceAccountToken": False,
            "volumes": [
                {"name": "fairway", "projected": {"sources": sources}},
                {"name": "ckpt", "persistentVolumeClaim": {"claimName": "checkpoints"}},
            ],
        },
    }
    return merged(manifest("Job", name, NAMESPACE, gpus=4), {"spec": {"template": template}})


def test_a_kubectl_job_gets_a_notice_reports_its_save_is_moved_and_resumes(portal, live_server, settings, tmp_path):
    settings.FAIRWAY_PUBLIC_URL = live_server.url
    Tier.objects.update(min_run_s=0)
    portal.fleet.add_claim(NAMESPACE, "checkpoints")
    for job in (portal.submit("neighbour", workers=2), portal.submit(gpus=4), leaving := portal.submit(gpus=4)):
        portal.wait_for(job, State.RUNNING)
    portal.kubectl.create("jobs", saving_job("saver", str(tmp_path / "ckpt"), every="30m"))
    job = portal.adopted("saver")
    assert job.checkpoint == {"path": str(tmp_path / "ckpt"), "every_s": 1800, "on_notice": True}
    portal.wait_for(job, State.RUNNING)
    portal.finish(leaving)  # two nodes are now half full

    token = job.attempts.get().token
    readable = [portal.client.list(plural) for plural in ("pods", "jobs", "workloads", "configmaps", "events")]
    assert token not in json.dumps(readable)

    whole_node = portal.submit("neighbour", gpus=8)
    portal.wait_for(whole_node, State.RUNNING)
    portal.tick_until(job.events.filter(action="restored").exists, "the program to resume")
    moved, resumed = job.attempts.all()
    assert (moved.reason, moved.lost_s, moved.nodes) == ("move", 0, whole_node.attempts.get().nodes)
    assert (resumed.resumed_from, resumed.resumed_from.step) == (moved.checkpoints.get(), 7)
    assert moved.checkpoints.get().completed_at == moved.signalled_at
    (pod,) = portal.pods(job)
    assert [pod["spec"]["nodeName"]] == resumed.nodes != moved.nodes
    portal.tick_until(lambda: "resumed from move" in portal.client.request("GET", log_of(pod)), "its state")
    files = portal.client.get("secrets", "fairway-checkpoints", NAMESPACE)["data"]
    assert set(files) == {"fairway_checkpoint.py", f"token-{resumed.key}"}


def log_of(pod):
    return f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/log"


@pytest.mark.slow
def test_an_unusable_checkpoint_policy_is_refused_with_its_cause(portal):
    cases = {
        "no-helper": ({"sources": SOURCES[:1]}, "mount this volume at /etc/fairway"),
        "elsewhere": ({"path": "/tmp/saves"}, "checkpoint-path: /tmp/saves is on none of the job's volumes"),
        "often": ({"every": "often"}, "fairway.internal/checkpoint-every: "),
    }
    for name, (changes, cause) in cases.items():
        portal.kubectl.create("jobs", saving_job(name, "/ckpt", **changes))
        job = portal.adopted(name)
        assert job.state == State.FAILED
        assert cause in job.message
