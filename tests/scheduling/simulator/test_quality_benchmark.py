"""The benchmark of scheduling quality: the traces that it derives, and its reading of Kueue's schedules."""

import gzip
from dataclasses import replace

import pytest

from scheduling.simulator.figures import measure
from scheduling.simulator.generate import example_trace
from scheduling.simulator.runner import replay
from scheduling.simulator.trace_files import write_attempts
from tests.benchmarks.derived_traces import DAY, shifted, with_slow_restarts
from tests.benchmarks.quality import CASES, measure_kueue
from tests.benchmarks.recorded_schedules import read_schedule
from tests.support.external import shared
from tests.support.traces import TRACE


def test_a_shift_moves_all_of_a_tenants_jobs_by_the_same_whole_days():
    trace = example_trace(days=3)
    before, after = {f"c0-{job.job}": job for job in trace.jobs}, shifted(trace, seed=1).jobs
    moves = {(job.tenant, round(job.submit_s - before[job.job].submit_s) % (3 * DAY)) for job in after}
    assert len(after) == len(before)
    assert len(moves) == len({job.tenant for job in after})
    assert {seconds for _, seconds in moves} == {0, DAY, 2 * DAY}


@pytest.fixture
def recorded(tmp_path):
    write_attempts(tmp_path / "attempts.csv", replay(TRACE))
    path = tmp_path / "attempts.csv.gz"
    path.write_bytes(gzip.compress((tmp_path / "attempts.csv").read_bytes()))
    return path


def test_a_recorded_schedule_has_the_figures_of_the_replay_that_made_it(recorded):
    assert measure(TRACE, read_schedule(recorded, TRACE)) == measure(TRACE, replay(TRACE))


def test_a_schedule_of_another_trace_is_refused(recorded):
    with pytest.raises(ValueError, match="only one of them has small"):
        read_schedule(recorded, replace(TRACE, jobs=TRACE.jobs[:1]))
    with pytest.raises(ValueError, match="but its work ends at"):
        read_schedule(recorded, with_slow_restarts(TRACE))


@pytest.mark.slow
def test_kueues_schedule_fits_the_derived_slow_trace_and_has_the_published_delay():
    shared("data/traces/kueue-schedules")
    assert measure_kueue(CASES["slow"]).mean_delay_s == pytest.approx(9198, abs=1)
