"""The `fairway simulate` command."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from portal.cli.main import main
from tests.support.external import shared
from tests.support.traces import CLEAN, JOBS


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)


def write(folder, **files):
    for name, content in (CLEAN | files).items():
        (folder / f"{name}.csv").write_text(content)


def test_the_example_compares_every_policy_and_can_be_replayed_from_its_files(tmp_path):
    assert simulate("--example", "--out", tmp_path).exit_code == 0
    assert simulate(tmp_path / "trace", "--out", tmp_path / "again", "--policy", "newest").exit_code == 0
    schedules = {path.name: path.read_text() for path in tmp_path.glob("*.csv")}
    assert len(set(schedules.values())) == 3
    assert (tmp_path / "again/attempts.csv").read_text() == schedules["attempts-newest.csv"]


def test_a_job_that_cannot_run_is_named_and_the_rest_are_replayed(tmp_path):
    write(tmp_path, jobs=JOBS.replace(",2,8", ",3,8"))
    result = simulate(tmp_path, "--out", tmp_path / "out")
    assert "1 of 2 jobs ran" in result.stdout
    assert "j1 could not run. It needs 3 workers" in result.stderr


def test_a_bad_trace_writes_nothing(tmp_path):
    write(tmp_path, jobs=JOBS.replace(",2,8", ",two,8"))
    result = simulate(tmp_path, "--out", tmp_path / "out")
    assert (result.exit_code, result.stderr) == (1, "Error: jobs.csv, line 2, column workers: 'two' is not a number.\n")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_month_of_production_jobs_is_replayed_into_a_schedule_that_the_referee_accepts(tmp_path):
    trace, referee = shared("data/traces/venus"), shared("tools/referee")
    assert "23859/23859" in simulate(trace, "--out", tmp_path).stderr
    verdict = subprocess.run([sys.executable, referee, trace, tmp_path / "attempts.csv"], capture_output=True)
    assert verdict.returncode == 0, verdict.stderr
    figures = json.loads(verdict.stdout)
    assert figures["jobs"] == 23_859
    assert figures["mean_delay_s"] <= 40
    assert figures["large_gang_mean_wait_s"] <= 60
    assert figures["in_guarantee_p99_wait_s"] <= 60
    assert figures["allocation_when_full_pct"] >= 98
    assert figures["gang_time_rack_local_pct"] >= 99.5
    assert figures["wasted_by_preemption_pct"] <= 0.02
    assert figures["most_preemptions_of_one_job"] <= 8
