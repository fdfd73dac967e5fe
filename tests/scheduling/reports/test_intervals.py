"""The operations on whole tables, against doing the same one row at a time."""

import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from scheduling.reports import ranking
from scheduling.reports.intervals import compute_mean_gpus, split_into_buckets
from scheduling.reports.period import Period, Step
from tests.support.report_oracles import split_by_bucket

START = datetime(2011, 9, 28, 5, 6, tzinfo=UTC)  # Samoa skipped a day that December


def test_polars_runs_the_build_that_needs_no_avx2():
    """Every process imports Polars, and many virtual machines have no AVX2."""
    assert {name for name in sys.modules if name.startswith("_polars_runtime") and "." not in name} == {
        "_polars_runtime_compat"
    }


def draw_intervals(period):
    """Returns 60 intervals, of which some reach outside the period and some begin or end on an edge."""
    chance = Random(1)
    times = [period.start + (period.end - period.start) * chance.uniform(-0.2, 1.2) for _ in range(300)]
    return [sorted(chance.choices([*times, *period.edges], k=2)) for _ in range(60)]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"])
@pytest.mark.parametrize(
    ("step", "days"), [(Step.DAY, 0.1), (Step.DAY, 1), (Step.DAY, 253), (Step.DAY, 300), (Step.HOUR, 9)]
)
def test_intervals_are_split_at_the_edges_of_buckets(zone, step, days):
    period = Period(START, START + timedelta(days=days), step, ZoneInfo(zone))
    intervals = draw_intervals(period)

    table = pl.LazyFrame(intervals, ["since", "until"], orient="row").with_row_index()
    parts = split_into_buckets(table, period.edges).filter(pl.col("since") < pl.col("until"))

    assert parts.select("index", "bucket", "since", "until").sort("index", "bucket").collect().rows() == [
        (index, *part) for index, interval in enumerate(intervals) for part in split_by_bucket(period, *interval)
    ]


def test_mean_gpus_are_the_gpu_time_in_each_bucket_over_its_length():
    period = Period(START, START + timedelta(days=40), Step.DAY, ZoneInfo("Europe/Berlin"))
    rows = [(index % 3, "h100", index / 4, *interval) for index, interval in enumerate(draw_intervals(period))]
    lengths = [end - start for start, end in pairwise(period.edges)]
    expected = {team: [0] * len(lengths) for team in range(3)}
    for team, _, gpus, *interval in rows:
        for bucket, start, end in split_by_bucket(period, *interval):
            expected[team][bucket] += gpus * ((end - start) / lengths[bucket])

    table = pl.LazyFrame(rows, ["team", "pool", "gpus", "since", "until"], orient="row")
    edges = [(edge - START) / timedelta.resolution for edge in period.edges]
    means = dict(compute_mean_gpus(table, START, edges).select("team", "mean_gpus").iter_rows())

    assert means == {team: pytest.approx(series) for team, series in expected.items()}


def test_a_ranking_reads_as_a_sorted_list(monkeypatch):
    monkeypatch.setattr(ranking, "ROWS_PER_BATCH", 7)
    chance = Random(1)
    rows = [(chance.randrange(5), job) for job in chance.sample(range(100), 50)]
    expected = sorted(rows, key=lambda row: (-row[0], row[1]))

    table = pl.DataFrame(rows, ["hours", "job"], orient="row")
    ranked = ranking.Ranking(table, [-pl.col("hours"), pl.col("job")], pl.DataFrame.iter_rows)

    assert (len(ranked), list(ranked)) == (50, expected)
    for index in (0, -1, slice(10, 20), slice(45, 60), slice(60, 70), slice(None, None, -3)):
        assert ranked[index] == expected[index]
    with pytest.raises(IndexError):
        ranked[50]
