"""The checkpoint helper as a wrapper around a program that knows nothing of Fairway."""

import os
import sys

import pytest

from scheduling import fairway_checkpoint
from tests.support.checkpoint_worker import output

SAVES_ON_USR1 = """
import signal, sys, time
def save(*_):
    open("ckpt/checkpoint-12/weights", "w").close()
    print("half way")
    input()
    open("ckpt/checkpoint-12/done", "w").write("yes")
signal.signal(signal.SIGUSR1, save)
print("started with", *sys.argv[1:])
time.sleep(60)
"""
DIES_IN_A_SAVE = "import os; open('ckpt/checkpoint-3.pt', 'w').write('half'); os._exit({})"


def wrap(worker, program, *options, **env):
    worker.volume.mkdir(exist_ok=True)
    watch = ("--watch", "ckpt/checkpoint-*")
    return worker.start(worker.helper, *watch, *options, "--", sys.executable, "-Iuc", program, **env)


@pytest.mark.parametrize("told_by", ["notice", "sigterm"])
def test_the_program_is_signalled_and_its_finished_save_is_reported_and_resumed_from(worker, told_by):
    for marker in (worker.volume / f"checkpoint-{step}" / "done" for step in (12, 99)):  # of unknown origin
        marker.parent.mkdir(parents=True)
        marker.touch()
        os.utime(marker, (0, 0))
    options = ("--signal", "usr1", "--marker", "done", "--resume-flag=--resume")
    process = wrap(worker, SAVES_ON_USR1, *options)
    assert process.stdout.readline() == "started with\n"
    if told_by == "notice":
        worker.notice_file.write_text('{"reason": "reclaim", "deadline": "2999-01-01T00:00:00+00:00"}')
    else:
        process.terminate()
    assert process.stdout.readline() == "half way\n"
    worker.until(lambda: worker.saves() == [(12, False)])

    print(file=process.stdin, flush=True)
    worker.until(lambda: worker.saves() == [(12, True)])
    if told_by == "notice":
        process.terminate()
    assert worker.until(process.poll) == 143

    worker.notice_file.write_text("")
    process = wrap(worker, "import sys; print(*sys.argv[1:])", *options, FAIRWAY_URL="")
    assert output(process) == f"--resume {worker.volume}/checkpoint-12\n"


def test_a_save_without_a_marker_counts_only_if_the_program_did_not_crash(worker):
    for exit_code, expected in ((9, "None"), (0, f"{worker.volume}/checkpoint-3.pt")):
        assert wrap(worker, DIES_IN_A_SAVE.format(exit_code), "--settle", "60", FAIRWAY_URL="").wait() == exit_code
        assert output(worker.program("print(Checkpoints().resume_path())", FAIRWAY_URL="")) == f"{expected}\n"


@pytest.mark.parametrize(
    ("options", "cause"), [([], "--marker or --settle"), (["--settle=0", "--signal=SAVE"], "SAVE is not the name")]
)
def test_bad_options_are_named(options, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fairway_checkpoint.py", "--watch=x", *options, "--", "true"])
    with pytest.raises(SystemExit):
        fairway_checkpoint.main()
    assert cause in capsys.readouterr().err
