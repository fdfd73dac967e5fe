"""torchrun jobs on the real control plane, from `fairway submit --wait` to their final weights."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

import pytest

from scheduling.models import Attempt, Checkpoint, ClusterStatus, Job
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support import waiting
from tests.support.controlplane.process_kubelet import LOCAL_IMAGE, ProcessKubelet
from tests.support.external import ROOT, free_port
from tests.support.serving import FAIRWAY, environment
from tests.support.waiting import TIMEOUT_S

PYTHON = os.environ.get("FAIRWAY_TEST_TORCH_PYTHON", "")
# PyTorch is too large for CI, so this skips even under FAIRWAY_TEST_NO_SKIPS.
pytestmark = pytest.mark.skipif(not PYTHON, reason="FAIRWAY_TEST_TORCH_PYTHON does not name a Python with PyTorch")

TRAIN, TRAIN_ELASTIC = (str(Path(__file__).with_name(name)) for name in ("train.py", "train_elastic.py"))
IMAGE_ENV = {"PATH": f"{Path(PYTHON).parent}:{os.defpath}", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def weights_in(log):
    return set(re.findall(r"ends with weights ([0-9a-f]{64})", log))


def run_without_portal(program, ranks, folder, **env):
    done = subprocess.run(
        ["torchrun", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}", program],
        env=IMAGE_ENV | {"PYTHONPATH": str(ROOT / "scheduling"), **env},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S * 2,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """The weights of the same program, run with no portal."""
    weights = weights_in(run_without_portal(TRAIN, 2, tmp_path_factory.mktemp("uninterrupted")))
    assert len(weights) == 1
    return weights


@pytest.fixture
def make_kubelet(tmp_path):
    return partial(ProcessKubelet, folder=tmp_path / "pods", image_env=IMAGE_ENV)


@pytest.fixture
def follow(live_server, portal, settings, tmp_path, monkeypatch):
    """Yields the job while the command waits for it, and then checks that the command succeeded."""
    monkeypatch.setattr(waiting, "TIMEOUT_S", TIMEOUT_S * 2)  # PyTorch is slow to import
    settings.FAIRWAY_PUBLIC_URL = live_server.url
    portal.fleet.add_claim(portal.tenant("vision").namespace, "checkpoints")
    volume, file, output = str(tmp_path / "ckpt"), tmp_path / "job.json", tmp_path / "output"

    @contextmanager
    def submitted(env, **fields):
        spec = {
            "name": "ddp",
            "image": LOCAL_IMAGE,
            "command": ["torchrun", TRAIN],
            "workers": 2,
            "gpus": 8,
            "env": {"PET_NPROC_PER_NODE": "1", "PYTHONPATH": "/etc/fairway", **env},
            "volumes": [{"claim": "checkpoints", "path": volume}],
            "checkpoint": {"path": volume, "on_notice": True},
        }
        file.write_text(json.dumps(spec | fields))
        login = environment(tmp_path, FAIRWAY_URL=live_server.url, FAIRWAY_TOKEN=portal.token("member"))
        with output.open("w") as sink:
            command = subprocess.Popen([FAIRWAY, "submit", "--wait", file], env=login, stdout=sink, stderr=sink)
        try:
            portal.tick_until(lambda: Job.objects.exists() or command.poll() is not None, "the job")
            assert command.poll() is None
            job = Job.objects.get()
            yield job
            portal.tick_until(lambda: command.poll() is not None, "the command to end")
        finally:
            command.kill()
            command.wait()
            print(output.read_text())
        assert command.returncode == 0

    return submitted


@pytest.fixture
def submit(uninterrupted, follow, tmp_path):
    """Follows a two-worker job, and then checks that it resumed and ended with the right weights."""

    @contextmanager
    def submitted(env, **fields):
        with follow(env, **fields) as job:
            yield job
        assert weights_in((tmp_path / "output").read_text()) == uninterrupted
        resumed = job.attempts.last()
        for rank in "01":
            log = resumed.log_tails.get(worker=rank).text
            assert f"rank {rank} starts at step {resumed.resumed_from.step}\n" in log
            assert weights_in(log) == uninterrupted
        assert job.events.filter(action="restored").exists()

    return submitted


def test_a_job_that_is_preempted_saves_on_notice_and_ends_with_the_same_weights(portal, submit):
    set_quota(portal.tenant("speech"), portal.pool(), {"guaranteed": 24, "limit": 32}, actor=COMMAND_LINE)
    with submit({"DAWDLE_FROM": "21"}) as job:
        portal.tick_until(Checkpoint.objects.latest_complete, "a periodic save")
        owner = portal.submit("neighbour", workers=3)
        portal.wait_for(owner, Job.State.RUNNING)
        portal.finish(owner)

    stopped, resumed = job.attempts.all()
    assert (stopped.outcome, stopped.reason, stopped.stopped_for, stopped.lost_s) == ("preempted", "reclaim", owner, 0)
    periodic, on_notice = stopped.checkpoints.all()
    assert periodic.step == 20 < on_notice.step < 400
    assert stopped.notice_at < on_notice.began_at <= on_notice.completed_at == stopped.signalled_at
    assert (resumed.outcome, resumed.resumed_from) == ("succeeded", on_notice)


def test_a_job_that_is_killed_in_a_save_resumes_from_the_one_before(portal, submit, tmp_path):
    with submit({"HANG_AT": "60"}, retries=1) as job:
        torn = portal.tick_until(Checkpoint.objects.filter(step=60).first, "the third save to begin")
        portal.tick_until(Path(torn.path, "hanging").exists, "rank 1 to be half way through it")
        portal.kubelet.kill(portal.pods(job)[1])

    killed, resumed = job.attempts.all()
    torn.refresh_from_db()
    assert (killed.outcome, killed.log_tails.get(worker="1").exit_code, torn.completed_at) == ("failed", 137, None)
    assert (resumed.outcome, resumed.resumed_from.step) == ("succeeded", 40)


def test_an_elastic_job_that_shrinks_and_grows_again_takes_every_step_once(portal, follow, tmp_path):
    set_quota(portal.tenant("speech"), portal.pool(), {"guaranteed": 24, "limit": 32}, actor=COMMAND_LINE)
    Tier.objects.update(min_run_s=0)
    file, expected_file = tmp_path / "steps", tmp_path / "expected"
    run_without_portal(TRAIN_ELASTIC, 1, tmp_path, STEPS_FILE=str(expected_file))

    def has_worked_on(ranks):
        return file.exists() and file.read_text().count(f'"ranks": {ranks},') >= 3

    def has_grown():
        ClusterStatus.objects.update(swept_at=None)  # the next cycle is then a periodic one
        return Attempt.objects.filter(number=3).exists()

    with follow({"STEPS_FILE": str(file)}, command=["torchrun", TRAIN_ELASTIC], workers=3, min_workers=1) as job:
        portal.tick_until(partial(has_worked_on, 3), "steps on three ranks")
        owner = portal.submit("neighbour", workers=2)
        portal.tick_until(partial(has_worked_on, 2), "steps on two ranks")
        portal.wait_for(owner, Job.State.RUNNING)
        portal.finish(owner)
        portal.tick_until(has_grown, "the job to grow")

    assert [(each.workers, each.outcome, each.reason, each.lost_s) for each in job.attempts.all()] == [
        (3, "preempted", "reclaim", 0),
        (2, "resized", "resize", 0),
        (3, "succeeded", "", 0),
    ]
    taken, expected = (list(map(json.loads, each.read_text().splitlines())) for each in (file, expected_file))
    assert [each["step"] for each in taken] == [each["step"] for each in expected]
    assert [ranks for ranks, _ in groupby(each["ranks"] for each in taken)] == [3, 2, 3]
    assert taken[-1]["weights"] == pytest.approx(expected[-1]["weights"], abs=1e-9)
