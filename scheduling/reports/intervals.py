"""Operations on tables whose rows are intervals of time, from `since` to `until`."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl
from polars import col

from scheduling.reports.archive.tables import TIME

MICROSECONDS_PER_HOUR = 3.6e9


def microseconds(duration: pl.Expr) -> pl.Expr:
    """Returns a duration as a float, in which whole microseconds are exact and a sum cannot overflow."""
    return duration.dt.total_microseconds().cast(pl.Float64)


def split_into_buckets(intervals: pl.LazyFrame, edges: Sequence[datetime]) -> pl.LazyFrame:
    """Returns a row for each bucket that an interval touches, with the `bucket`'s index, cut to that bucket.

    The buckets lie between consecutive `edges`. An interval that ends on an edge has a row of no length after it. The
    first rows of all the intervals come first, in their order.
    """
    times = pl.Series(edges, dtype=TIME)
    start, end = pl.lit(times).gather(col("bucket")), pl.lit(times).gather(col("bucket") + 1)
    first_parts = intervals.with_columns(col("since").clip(edges[0]), bucket=_find_bucket(col("since"), times))
    later_buckets = pl.int_ranges(col("bucket") + 1, _find_bucket(col("until"), times) + 1, dtype=pl.UInt32)
    later_parts = (
        first_parts.filter(col("until") >= end)
        .with_columns(bucket=later_buckets)
        .explode("bucket")
        .with_columns(since=start)
    )
    parts = pl.concat([first_parts, later_parts])
    return parts.with_columns(until=pl.max_horizontal("since", pl.min_horizontal("until", end)))


def compute_mean_gpus(intervals: pl.LazyFrame, zero: datetime, edges: Sequence[float]) -> pl.DataFrame:
    """Returns a row for each `team` and `pool`, whose `mean_gpus` lists the mean of its `gpus` in each bucket.

    The buckets' `edges` are microseconds after `zero`, so that equal buckets need not be a whole number of them. This
    adds up the changes at the intervals' ends, so a long interval costs no more than a short one.
    """
    times, keys = pl.Series(edges, dtype=pl.Float64), ("team", "pool")
    start, end = pl.lit(times).gather(col("bucket")), pl.lit(times).gather(col("bucket") + 1)
    elapsed = (col("at") - start) / (end - start)
    rises = intervals.select(*keys, "gpus", at="since")
    falls = intervals.select(*keys, -col("gpus"), at="until")
    changes = (
        pl.concat([rises, falls])
        .with_columns(at=microseconds(col("at") - zero).clip(edges[0], edges[-1]))
        .with_columns(bucket=_find_bucket(col("at"), times))
        .with_columns(too_early=col("gpus") * elapsed)  # what counting a change from the bucket's start would add
        .group_by(*keys, "bucket")
        .agg(col("gpus", "too_early").sum())
        .collect()
    )
    buckets = pl.select(bucket=pl.int_range(len(edges) - 1, dtype=pl.UInt32))
    mean = (col("gpus").cum_sum() - col("too_early")).round(9).clip(lower_bound=0)
    return (
        changes.select(keys)
        .unique()
        .join(buckets, how="cross", maintain_order="left_right")
        .join(changes, on=[*keys, "bucket"], how="left", maintain_order="left")
        .fill_null(0)
        .group_by(keys)
        .agg(mean_gpus=mean)
    )


def _find_bucket(time: pl.Expr, edges: pl.Series) -> pl.Expr:
    """Returns the index of the bucket that holds a time, or of the nearest one if none does."""
    return pl.lit(edges[1:-1]).search_sorted(time, side="right").cast(pl.UInt32)  # its width varies by build
