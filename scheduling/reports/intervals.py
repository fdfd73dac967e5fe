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

    The buckets lie between consecutive `edges`. An interval that ends on an edge has a row of no length after it.
    """
    times = pl.Series(edges, dtype=TIME)
    first, last = _find_bucket(col("since"), times), _find_bucket(pl.max_horizontal("since", "until"), times)
    start, end = pl.lit(times).gather(col("bucket")), pl.lit(times).gather(col("bucket") + 1)
    return (
        intervals.with_columns(bucket=pl.int_ranges(first, last + 1, dtype=pl.UInt32))
        .explode("bucket")
        .with_columns(since=pl.max_horizontal("since", start), until=pl.min_horizontal("until", end))
        .with_columns(until=pl.max_horizontal("since", "until"))
    )


def compute_mean_gpus(intervals: pl.LazyFrame, edges: Sequence[datetime]) -> pl.DataFrame:
    """Returns a row for each `team` and `pool`, whose `mean_gpus` lists the mean of its `gpus` in each bucket.

    It adds up the changes at the intervals' ends, so a long interval costs no more than a short one.
    """
    times, keys = pl.Series(edges, dtype=TIME), ("team", "pool")
    start, end = pl.lit(times).gather(col("bucket")), pl.lit(times).gather(col("bucket") + 1)
    elapsed = microseconds(col("at") - start) / microseconds(end - start).clip(lower_bound=1)
    changes = (
        list_gpu_changes(intervals, edges[0], edges[-1])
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


def list_gpu_changes(intervals: pl.LazyFrame, start: datetime, end: datetime) -> pl.LazyFrame:
    """Returns each interval's `gpus` as a rise `at` its start, and then, in the same order, as a fall at its end.

    Times before `start` or after `end` are moved to those.
    """
    rises = intervals.select("team", "pool", "gpus", at=col("since").clip(start, end))
    falls = intervals.select("team", "pool", -col("gpus"), at=col("until").clip(start, end))
    return pl.concat([rises, falls])


def _find_bucket(time: pl.Expr, edges: pl.Series) -> pl.Expr:
    """Returns the index of the bucket that holds a time, or of the nearest one if none does."""
    return pl.lit(edges[1:-1]).search_sorted(time, side="right")
