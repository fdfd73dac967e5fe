"""The figures that are measured of a replay."""

import json
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from scheduling.simulator.baselines import POLICIES
from scheduling.simulator.figures import Figures, finished_jobs, mean_gpus_held, measure
from scheduling.simulator.generate import example_trace
from scheduling.simulator.runner import Replay, replay
from scheduling.simulator.trace import TraceGrant
from scheduling.simulator.trace_files import write_attempts, write_trace
from tests.support.external import shared
from tests.support.traces import SCHEDULE, TRACE


def test_the_figures_of_a_small_schedule_match_those_worked_out_by_hand():
    assert measure(TRACE, SCHEDULE) == Figures(
        jobs=2,
        unfinished_jobs=0,
        mean_delay_s=(430 + 30) / 2,
        large_gang_mean_wait_s=400,
        in_guarantee_p99_wait_s=30,
        allocation_when_full_pct=100 * (1360 * 32 + 70 * 8) / (1430 * 32),
        gang_time_rack_local_pct=100 * 330 / 1360,
        wasted_by_preemption_pct=100 * (100 + 30 + 30) * 32 / (1000 * 32 + 70 * 8),
        preemptions={"reclaim": 1},
        most_preemptions_of_one_job=1,
    )


@pytest.mark.parametrize(("start_s", "wait_s"), [(0, 400), (1, 30)])
def test_a_grant_in_force_at_submission_is_part_of_the_guarantee(start_s, wait_s):
    granted = replace(TRACE, grants=(TraceGrant("guest", 32, start_s),))
    assert measure(granted, SCHEDULE).in_guarantee_p99_wait_s == wait_s


def test_a_job_that_has_not_finished_is_only_counted():
    figures = measure(TRACE, Replay(SCHEDULE.attempts[:2]))
    assert (figures.unfinished_jobs, figures.mean_delay_s, figures.large_gang_mean_wait_s) == (1, 30, None)


def test_gpus_held_are_averaged_over_each_slot():
    assert mean_gpus_held(finished_jobs(SCHEDULE), 0, 500, 3) == pytest.approx([28.64, 32, 27.52])


@pytest.mark.parametrize("policy", ["newest", "fairway"])
def test_an_independent_referee_finds_the_same_figures(tmp_path, policy):
    referee, trace = shared("tools/referee"), example_trace(days=2)
    result = replay(trace, POLICIES[policy])
    assert any(attempt.gpus < attempt.job.gpus for attempt in result.attempts) == (policy == "fairway")
    write_trace(tmp_path, trace)
    write_attempts(tmp_path / "attempts.csv", result)
    verdict = subprocess.run([sys.executable, referee, tmp_path, tmp_path / "attempts.csv"], capture_output=True)
    assert verdict.returncode == 0, verdict.stderr
    theirs, ours = json.loads(verdict.stdout), asdict(measure(trace, result))
    assert ours.pop("unfinished_jobs") == 0
    for name, value in ours.items():
        assert value == pytest.approx(theirs[name], abs=0.06 if name.endswith("_s") else 0.001), name
