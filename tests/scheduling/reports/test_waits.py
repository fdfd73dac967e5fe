"""The wait report's counts and percentiles."""

import random

import pytest

from scheduling.reports.waits import WaitFigures, measure_waits
from scheduling.simulator.figures import percentile
from tests.support.usage_records import at

HOUR = 3600


@pytest.mark.parametrize(
    ("values", "median", "p95"),
    [([], None, None), ([7], 7, 7), ([2, 1], 1, 2), (range(1, 21), 10, 19), (range(1, 22), 11, 20)],
)
def test_percentiles_go_by_nearest_rank(values, median, p95):
    assert (percentile(values, 50), percentile(values, 95)) == (median, p95)


def test_the_report_takes_the_same_rank_as_the_simulator_for_every_count(records):
    for hours in range(1, 62):
        records.job(-hours, finished=hours)  # so that one fewer is left in each hour
    for hour, figures in enumerate(measure_waits(records.scope(0, 62)).over_time):
        lengths = [(hours + min(hours, hour + 1)) * HOUR for hours in range(max(1, hour), 62)]
        assert (figures.median_s, figures.p95_s) == (percentile(lengths, 50), percentile(lengths, 95))


def test_jobs_still_waiting_count_at_their_wait_so_far(records):
    records.ran(0, 1)
    records.job(1)
    records.job(2)
    assert measure_waits(records.scope(0, 5)).to_start == WaitFigures(3, 2, 0, 3 * HOUR, 4 * HOUR, 4 * HOUR)


def test_a_job_cancelled_before_it_started_counts_until_it_gave_up(records):
    records.job(0, finished=2)
    assert measure_waits(records.scope(0, 9)).to_start == WaitFigures(1, 0, 1, 2 * HOUR, 2 * HOUR, 2 * HOUR)


def test_a_job_stuck_since_before_the_period_shows_in_each_hour_until_it_starts(records):
    records.ran(2.5, 3, job=records.job(-10))
    records.ran(-1, 1, job=records.job(-5))
    waits = measure_waits(records.scope(0, 4))
    assert [hour.median_s for hour in waits.over_time] == [11 * HOUR, 12 * HOUR, 12.5 * HOUR, None]
    assert waits.to_start.count == 1


def test_waits_after_a_stop_are_counted_apart(records):
    job = records.job(0)
    records.ran(1, 2, job=job, outcome="preempted")
    records.ran(2.5, 3, job=job, outcome="failed")
    records.ran(4, 5, job=job, outcome="node_failed")
    waits = measure_waits(records.scope(0, 8))
    assert waits.to_start == WaitFigures(1, 0, 0, HOUR, HOUR, HOUR)
    assert waits.to_resume == WaitFigures(2, 1, 0, HOUR / 2, 3 * HOUR, 3 * HOUR)


def test_a_wait_belongs_to_the_pool_that_ended_it_or_else_to_the_first_choice(records):
    records.ran(1, 2, pool="a100", job=records.job(0, pool="h100"))
    records.job(0, pool="h100")
    assert measure_waits(records.scope(0, 3, pool="a100")).to_start.longest_s == HOUR
    assert measure_waits(records.scope(0, 3, pool="h100")).to_start == WaitFigures(1, 1, 0, *[3 * HOUR] * 3)


def test_a_reader_sees_only_their_own_teams(records):
    records.job(0, team="speech")
    records.ran(0, 1, team="speech", outcome="preempted")
    records.job(2)
    waits = measure_waits(records.scope(0, 3, "viewer"))
    assert [team.name for team in waits.teams] == ["vision"]
    assert (waits.to_start.longest_s, waits.to_resume.count) == (HOUR, 0)


@pytest.mark.parametrize("seed", range(3))
def test_percentiles_agree_with_going_through_every_job_for_every_hour(records, seed):
    chance, spans = random.Random(seed), []
    for _ in range(120):
        since = chance.randrange(-10 * HOUR, 24 * HOUR)
        until = chance.choice([None, *[since + int(chance.expovariate(1 / HOUR))] * 9])
        spans.append((since, 99 * HOUR if until is None else until))
        if until is not None and chance.random() < 0.8:
            records.ran(until / HOUR, None, job=records.job(since / HOUR))
        else:
            records.job(since / HOUR, finished=None if until is None else until / HOUR)

    for hour, figures in enumerate(measure_waits(records.scope(0, 48, end=at(24))).over_time):
        start, end = hour * HOUR, (hour + 1) * HOUR
        lengths = [min(until, end) - since for since, until in spans if since < end and until >= start]
        assert figures.count == len(lengths)
        for found, share in ((figures.median_s, 0.5), (figures.p95_s, 0.95)):
            enough = [limit for limit in lengths if sum(other <= limit for other in lengths) >= share * len(lengths)]
            assert found == pytest.approx(min(enough))
