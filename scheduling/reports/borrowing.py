"""Splits the time for which a team held GPUs into guaranteed and borrowed."""

import numpy as np
import polars as pl
from polars import col

from scheduling.reports.period import Period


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
