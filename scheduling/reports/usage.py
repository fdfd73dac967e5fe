"""The usage report: GPU-hours and their cost, by team, person, pool, tier, size, time and job.

Attempts are split into parts at the period's buckets. Every figure is a sum of the same parts, so a total always agrees
with the jobs behind it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from polars import col

from scheduling.reports.archive.tables import TIME, USEFUL_UNTIL
from scheduling.reports.gpu_hours import FIGURES, PRECISION, GpuHours
from scheduling.reports.history import load_guarantees, load_rates
from scheduling.reports.intervals import MICROSECONDS_PER_HOUR, microseconds, split_into_buckets
from scheduling.reports.labels import Labels, add_labels, match_labels
from scheduling.reports.period import Period
from scheduling.reports.ranking import Ranking
from scheduling.reports.scope import ReportScope
from tenants.models import Tenant

SUMS = col(FIGURES).sum().round(PRECISION)  # the fields of a GpuHours


@dataclass(frozen=True)
class TeamUsage:
    team: Tenant
    total: GpuHours
    over_time: list[GpuHours]  # one for each of the period's buckets


@dataclass(frozen=True)
class GroupUsage:
    names: tuple[str, ...]  # the group's label in each dimension
    total: GpuHours
    jobs: int


@dataclass(frozen=True)
class JobUsage:
    job_id: int
    labels: Labels  # of its first attempt in the period
    pools: Sequence[str]
    total: GpuHours


@dataclass(frozen=True)
class Usage:
    """The usage report of one scope. Each figure is computed when it is first read."""

    scope: ReportScope
    parts: pl.DataFrame  # a row for each part of an attempt, with the columns that `measure_usage` ends with

    @cached_property
    def total(self) -> GpuHours:
        return GpuHours(*self.parts.select(SUMS).row(0))

    @cached_property
    def over_time(self) -> list[GpuHours]:
        """The usage in each of the period's buckets."""
        series = [GpuHours()] * len(self.scope.period.buckets)
        for bucket, *figures in self._by_team_and_bucket.group_by("bucket").agg(SUMS).iter_rows():
            series[bucket] = GpuHours(*figures)
        return series

    @cached_property
    def teams(self) -> list[TeamUsage]:
        """The usage of every team in the scope, idle ones too, with the heaviest first."""
        cells, buckets = self._by_team_and_bucket, len(self.scope.period.buckets)
        totals = {name: GpuHours(*figures) for name, *figures in cells.group_by("tenant").agg(SUMS).iter_rows()}
        series: dict[str, list[GpuHours]] = defaultdict(lambda: [GpuHours()] * buckets)
        for name, bucket, *figures in cells.with_columns(col(FIGURES).round(PRECISION)).iter_rows():
            series[name][bucket] = GpuHours(*figures)
        teams = (
            TeamUsage(team, totals.get(team.name, GpuHours()), series[team.name]) for team in self.scope.teams.values()
        )
        return sorted(teams, key=lambda usage: (-usage.total.held, usage.team.name))

    def by(self, *dimensions: str) -> list[GroupUsage]:
        """Returns the usage of each combination of these labels, with the heaviest first.

        By `stop`, only interrupted attempts count, and the greatest loss comes first.
        """
        is_by_stop, count = "stop" in dimensions, len(dimensions)
        parts = self.parts.lazy().filter(col("stop") != "" if is_by_stop else True)
        # Most jobs have one attempt, and counting those is several times quicker than counting distinct ids.
        jobs = (col("is_only_run") & col("is_first_part")).sum() + col("job").filter(~col("is_only_run")).n_unique()
        rows = parts.group_by(dimensions).agg(SUMS, jobs=jobs).collect().iter_rows()
        groups = [GroupUsage(row[:count], GpuHours(*row[count:-1]), jobs=row[-1]) for row in rows]
        return sorted(groups, key=lambda group: (-(group.total.lost if is_by_stop else group.total.held), group.names))

    @cached_property
    def jobs(self) -> Sequence[JobUsage]:
        """The usage of each job, with the heaviest first or, under a `stop` filter, the greatest loss."""
        keys = ["lost", "held"] if "stop" in self.scope.filters else ["held"]
        parts = self.parts.lazy().with_columns(held=col("guaranteed") + col("borrowed"))
        # Rounding makes equal jobs go by their ids, and not by the error of floats.
        totals = parts.group_by("job").agg(col(keys).sum().round(PRECISION - 2)).collect()
        return Ranking(totals, [*(-col(key) for key in keys), col("job")], partial(_build_job_usage, self.parts))

    @cached_property
    def _by_team_and_bucket(self) -> pl.DataFrame:
        return self.parts.lazy().group_by("tenant", "bucket").agg(col(FIGURES).sum()).collect()


def _build_job_usage(parts: pl.DataFrame, jobs: pl.DataFrame) -> Iterator[JobUsage]:
    """Yields the usage of some jobs, in their order."""
    totals = (
        parts.filter(col("job").is_in(jobs["job"].implode()))
        .group_by("job")
        .agg(col(Labels._fields).first(), SUMS, pools=col("pool").unique())
    )
    ranked = jobs.select("job").join(totals, on="job", maintain_order="left")
    for job, tenant, pool, person, tier, size, *figures, pools in ranked.iter_rows():
        yield JobUsage(job, Labels(tenant, pool, person, tier, size), sorted(pools), GpuHours(*figures))


def measure_usage(scope: ReportScope) -> Usage:
    """Returns the usage report, for which it computes the GPU-hours and the cost of each part of each attempt."""
    parts = _split_and_add_rates(_select_runs(scope), scope.period).filter(col("since") < col("until")).collect()
    held = microseconds(col("until") - col("since"))
    lost = microseconds(col("until") - col("lost_since")).clip(0, held)
    borrowed = pl.lit(compute_borrowed_time(parts, load_guarantees(scope.period), scope.period)).clip(0, held)
    times = {
        "guaranteed": held - borrowed,
        "borrowed": borrowed,
        "lost": lost,
        "priced": (held - lost) * col("rate").is_not_null(),
        "cost": (held - lost) * col("rate").fill_null(0),
    }
    measured = parts.lazy().select(
        *("job", *Labels._fields, "stop", "bucket", "is_only_run"),
        is_first_part=col("since") == col("began_at"),
        **{name: time * (col("gpus") / MICROSECONDS_PER_HOUR) for name, time in times.items()},
    )
    return Usage(scope, measured.filter(match_labels(scope.filters)).collect())


def _select_runs(scope: ReportScope) -> pl.LazyFrame:
    """Returns every attempt of each team that has one matching the filters, as all count against its guarantee."""
    runs = add_labels(scope.selection.read_runs(), scope.teams, scope.period)
    if scope.filters:
        runs = runs.join(runs.filter(match_labels(scope.filters)), on="team", how="semi", maintain_order="left")
    job = col("job")
    return runs.select(
        *("job", "team", *Labels._fields, "stop", "gpus", "since", "until"),
        began_at=col("since").clip(scope.period.start),
        lost_since=pl.when(col("stop") != "").then(USEFUL_UNTIL).otherwise("until"),
        is_only_run=job.ne_missing(job.shift(1)) & job.ne_missing(job.shift(-1)),  # a job's attempts are consecutive
    )


def _split_and_add_rates(runs: pl.LazyFrame, period: Period) -> pl.LazyFrame:
    """Splits attempts at the period's buckets and wherever a rate changed, and adds each part's `bucket` and `rate`."""
    rates = load_rates(period)
    edges = sorted({*period.edges, *rates["since"]})
    rate_in_segment = (
        pl.DataFrame({"since": edges[:-1]}, {"since": TIME})
        .with_row_index("bucket")  # of the finer `edges`, until the last step below
        .join(rates.select("pool").unique(), how="cross", maintain_order="left")
        .join_asof(rates, on="since", by="pool", check_sortedness=False)
        .select("pool", "bucket", "rate")
    )
    bucket_of_segment = pl.Series([bisect_right(period.edges, edge) - 1 for edge in edges], dtype=pl.UInt16)
    return (
        split_into_buckets(runs, edges)
        .join(rate_in_segment.lazy(), on=["pool", "bucket"], how="left", maintain_order="left")
        .with_columns(bucket=pl.lit(bucket_of_segment).gather(col("bucket")))
    )


def compute_borrowed_time(held: pl.DataFrame, guarantees: pl.DataFrame, period: Period) -> pl.Series:
    """Returns the microseconds for which the GPUs of each interval in `held` count as borrowed.

    At each instant, the fraction of a team's GPUs in a pool that lies beyond its guarantee is borrowed, and that
    fraction applies to each of its jobs. An interval gets the integral of the fraction from its start to its end. So
    `held` must have everything that its teams held in the period.
    """
    columns = "team", "pool", col("since", "until").clip(period.start, period.end).dt.epoch("us")
    intervals = pl.concat(
        [
            held.select(*columns, used="gpus", excess="gpus"),
            guarantees.select(*columns, used=0.0, excess=-col("gpus")),
        ]
    )
    groups = intervals.with_row_index().group_by("team", "pool").agg("index")["index"]
    since, until, used, excess = (intervals[name].to_numpy() for name in ("since", "until", "used", "excess"))
    borrowed = np.zeros(len(intervals))
    # This is in NumPy because the same steps as a Polars window take over twice as long.
    for rows in groups.to_numpy():
        times = np.concatenate([since[rows], until[rows]])
        order = times.argsort()
        total_used, total_excess = (
            np.concatenate([gpus, -gpus])[order].cumsum() for gpus in (used[rows], excess[rows])
        )
        fraction = np.divide(total_excess.clip(min=0), total_used, out=np.zeros(len(times)), where=total_used > 0)
        integral = np.zeros(len(times))  # up to each of `times`
        integral[order[1:]] = np.cumsum(fraction[:-1] * np.diff(times[order]))
        borrowed[rows] = integral[len(rows) :] - integral[: len(rows)]
    return pl.Series(borrowed[: len(held)])
