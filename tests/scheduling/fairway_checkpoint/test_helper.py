"""The checkpoint helper as a library, against a portal that answers when the test lets it."""

import ast
import os
import signal
import subprocess
import sys
import threading
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from portal.cli.main import main
from scheduling.fairway_checkpoint import LEDGER, Checkpoints
from scheduling.manifests.workload.checkpoints import HELPER_FILE, helper_map, helper_source
from tests.support.api_client import Api
from tests.support.builders.desired_state import OWNER, first_pod, workload
from tests.support.checkpoint_worker import output
from tests.support.controlplane.fleet import environment

LOOP = """
    checkpoints, step = Checkpoints(), 0
    while not checkpoints.should_stop():
        time.sleep(0.01)
    with checkpoints.saving(7) as path:
        (path / "state").write_text("7")
    print(checkpoints.notice()["reason"])
    checkpoints.stop()
"""
SAVES_THREE_TIMES = """
    checkpoints = Checkpoints()
    for step in (1, 2, 3):
        with checkpoints.saving(step):
            checkpoints.should_stop()
    with checkpoints.saving(4):
        print("in the fourth")
        input()
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Returns a factory for `Checkpoints` in this process, outside any job."""
    for name in [name for name in os.environ if name.startswith("FAIRWAY_") or name.endswith(("RANK", "WORLD_SIZE"))]:
        monkeypatch.delenv(name)
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda **options: Checkpoints(tmp_path, **options)
    signal.signal(signal.SIGTERM, handler)


def save(checkpoints, step):
    with checkpoints.saving(step) as path:
        (path / "state").write_text(str(step))
    return path


def test_a_program_saves_on_a_notice_from_the_api_and_then_waits_for_sigterm(worker):
    worker.reclaim()
    process = worker.program(LOOP)
    worker.until(lambda: worker.attempt.signalled_at)
    assert (process.stdout.readline(), worker.saves(), process.poll()) == ("reclaim\n", [(7, True)], None)
    process.terminate()
    assert worker.until(process.poll) == 143


def test_training_goes_on_while_the_portal_hangs_or_is_down_and_reports_follow(worker):
    process = worker.program(SAVES_THREE_TIMES)
    assert process.stdout.readline() == "in the fourth\n"  # and no request has been answered
    worker.is_down = True
    worker.answer()
    worker.is_down = False
    worker.until(lambda: worker.saves()[-2:] == [(3, True), (4, False)])
    assert (2, True) not in worker.saves()


def test_the_next_attempt_reports_a_save_that_the_portal_missed_and_skips_an_incomplete_one(worker):
    process = worker.program(SAVES_THREE_TIMES, FAIRWAY_URL="")
    process.stdout.readline()
    process.kill()
    worker.reclaim()
    worker.world.run_for(600, step=60)
    assert (worker.attempt.number, worker.attempt.resumed_from) == (2, None)

    process = worker.program("print(Checkpoints().resume_path())")
    assert process.stdout.readline() == f"{worker.volume}/job-{worker.job.pk}/step-3-attempt-1\n"
    worker.until(lambda: worker.saves() == [(3, True)])


def test_a_late_report_of_a_save_from_before_the_notice_does_not_end_the_grace(worker):
    worker.reclaim()
    report = {"path": f"{worker.volume}/old", "age_seconds": 20}
    assert Api(worker.attempt.token).post(f"jobs/{worker.job.pk}/checkpoints/", report).status == 201
    assert worker.attempt.signalled_at is None
    worker.world.run_for(600, step=150)
    assert worker.job.attempts.first().lost_s >= 320


def test_ranks_stop_together_and_a_save_needs_all_of_them(make):
    barrier, votes = threading.Barrier(2), {}

    def any_rank(flag):
        votes[threading.get_ident()] = flag
        barrier.wait(10)
        result = any(votes.values())
        barrier.wait(10)
        return result

    def train(checkpoints):
        step = 0
        while not checkpoints.should_stop():
            step += 1
            checkpoints.signalled = step == 3 and not checkpoints.is_leader
        path = save(checkpoints, step)
        with pytest.raises((OSError, RuntimeError)), checkpoints.saving(4) as torn:
            (torn / ("part" if checkpoints.is_leader else "no/such/folder")).touch()
        return path

    leader, other = make(any_rank=any_rank), make(any_rank=any_rank)
    other.is_leader = False
    with ThreadPoolExecutor(2) as ranks:
        assert set(ranks.map(train, (leader, other))) == {leader.resume_path()} == {leader.folder / "step-3-attempt-1"}


def test_several_ranks_without_a_way_to_synchronise_raise_an_error(make, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="any_rank"):
        make().should_stop()


def test_the_newest_complete_save_that_still_exists_is_resumed_from(make, monkeypatch, tmp_path):
    checkpoints = make(keep=3)
    assert checkpoints.resume_path() is None
    first, second, third, again = (save(checkpoints, step) for step in (1, 2, 3, 3))
    assert ([path.exists() for path in (first, second, third)], checkpoints.resume_path()) == ([0, 1, 1], again)

    monkeypatch.setenv("FAIRWAY_RESUME_FROM", str(again))
    checkpoints.begin(again)  # it is being overwritten, which the portal's own record does not show
    assert checkpoints.resume_path() == third
    (third / "checkpoint-is-incomplete.txt").touch()
    assert checkpoints.resume_path() == second

    monkeypatch.setenv("FAIRWAY_RESUME_FROM", str(tmp_path))  # reported without the helper
    for step, expected in (("1", second), ("9", tmp_path)):
        monkeypatch.setenv("FAIRWAY_RESUME_STEP", step)
        assert checkpoints.resume_path() == expected
    (tmp_path / LEDGER).write_text("[{")
    assert checkpoints.resume_path() == tmp_path


def test_sigterm_is_a_notice_but_still_ends_a_forked_child(worker):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: print("the program's own handler"))
        checkpoints = Checkpoints()
        child = os.fork()
        os.kill(os.getpid(), signal.SIGTERM)
        print(checkpoints.should_stop(), os.WTERMSIG(os.waitpid(child, 0)[1]))
    """
    assert output(worker.program(source, FAIRWAY_URL="")) == "the program's own handler\nTrue 15\n"


def test_every_worker_is_given_the_helper_and_keeps_its_images_pythonpath():
    pod, held = first_pod(workload("a")), helper_map(OWNER, "team-vision")
    (volume,) = (volume for volume in pod["spec"]["volumes"] if "projected" in volume)
    (given,) = (source["configMap"] for source in volume["projected"]["sources"] if "configMap" in source)
    assert given["name"] == held["metadata"]["name"]
    assert {item["path"]: held["data"][item["key"]] for item in given["items"]} == {HELPER_FILE: helper_source()}
    assert not [name for name in environment(pod) if name.startswith("PYTHON")]


def test_the_command_prints_and_installs_a_file_that_needs_only_an_old_python(tmp_path):
    ast.parse(CliRunner().invoke(main, ["checkpoint-helper"]).stdout, feature_version=(3, 8))
    venv.create(tmp_path, symlinks=True)
    python = str(tmp_path / "bin" / "python")
    assert CliRunner().invoke(main, ["checkpoint-helper", "--install", python]).exit_code == 0
    subprocess.run([python, "-I", "-c", "from fairway_checkpoint import Checkpoints"], check=True)

    refused = CliRunner().invoke(main, ["checkpoint-helper", "--install", f"{sys.executable}-missing"])
    assert (refused.exit_code, "-missing: No such file" in refused.output) == (1, True)
