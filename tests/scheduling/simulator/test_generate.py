"""The generated workload."""

from collections import Counter
from statistics import median

import pytest

from scheduling.simulator.generate import DAY, HOUR, TeamProfile, example_trace, workload
from scheduling.simulator.trace_files import read_trace, write_trace


def test_the_seed_decides_the_trace():
    assert example_trace(seed=1) == example_trace(seed=1) != example_trace(seed=2)


def test_the_example_is_a_valid_trace(tmp_path):
    write_trace(tmp_path, example_trace())
    assert read_trace(tmp_path).jobs == example_trace().jobs


@pytest.mark.parametrize("seed", range(3))
def test_most_jobs_are_small_and_short_but_a_few_take_most_of_the_gpu_time(seed):
    jobs = example_trace(seed).jobs
    assert median(job.gpus for job in jobs) <= 2
    assert median(job.duration_s for job in jobs) < HOUR / 2
    work = sorted(job.gpus * job.duration_s for job in jobs)
    assert sum(work[-len(work) // 10 :]) > 0.7 * sum(work)
    assert {job.workers for job in jobs} >= {1, 2, 4}
    assert {job.tier for job in jobs} == {"critical", "training", "experiment"}
    assert len({(bool(job.checkpoint_every_s), job.saves_on_notice) for job in jobs}) == 3


def test_afternoons_are_busier_than_nights():
    quarters = Counter(job.submit_s % DAY // (6 * HOUR) for job in example_trace().jobs)
    assert quarters[2] > 2 * quarters[0]


def test_a_team_keeps_about_its_target_gpus_busy():
    jobs = workload([TeamProfile("vision", target_gpus=100, largest_gang=16, quick_per_day=0)], 0, 30 * DAY, seed=0)
    assert sum(job.total_gpus * job.duration_s for job in jobs) / (30 * DAY) == pytest.approx(100, rel=0.1)
    assert max(job.total_gpus for job in jobs) == 16


def test_a_sweep_arrives_all_at_once():
    team = TeamProfile("speech", target_gpus=0, quick_per_day=0, sweep_gpus=48, sweeps_per_day=1)
    jobs = workload([team], 0, 9 * DAY, seed=0)
    assert sum(job.total_gpus for job in jobs if job.submit_s < jobs[0].submit_s + 60) == 48
