"""The columns of the archive's four tables. Every row is an interval of time, from `since` to `until`.

Volumes are stored with these columns, so a change needs a new `volumes.FORMAT_VERSION`.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import polars as pl

from tenants.queries.tree_history import ALWAYS

TIME = pl.Datetime("us", "UTC")
NAME = pl.Categorical()
TEAM_ID = pl.UInt32()
FOREVER = ALWAYS.until  # the `until` of what has not ended

_INTERVAL: dict[str, pl.DataType] = {"since": TIME, "until": TIME}
_JOB_INTERVAL = {"job": pl.Int64(), "team": TEAM_ID, "pool": NAME, **_INTERVAL}
_JOB_LABELS = {"person": NAME, "tier": NAME, "units": pl.Int64()}  # `units` is the job's size, in parts of a GPU

# One row for each attempt. Those of one job are consecutive, and in order.
RUNS = pl.Schema(
    {
        **_JOB_INTERVAL,
        **_JOB_LABELS,
        "stop": NAME,  # what interrupted the attempt, or ""
        "is_preempted": pl.Boolean(),
        "claimant": TEAM_ID,  # the team that it was preempted for, or 0
        "lost_s": pl.Float64(),  # unsaved work, which counts as the end of the attempt
        "gpus": pl.Float64(),
        "cpu_millis": pl.Float64(),  # this and the memory are the sums of the workers that have GPUs
        "memory_bytes": pl.Float64(),
    }
)
# The time from which an attempt's work was lost, or else its end.
USEFUL_UNTIL = pl.col("until") - pl.duration(microseconds=(pl.col("lost_s") * 1e6).round())

# One row for each wait to start or to resume. `pool` is where the job then started, and `requested_pool` is where it
# was counted while it waited: its first choice or, after an interruption, the pool that it had left.
WAITS = pl.Schema(
    {**_JOB_INTERVAL, **_JOB_LABELS, "is_resume": pl.Boolean(), "is_started": pl.Boolean(), "requested_pool": NAME}
)
# One row for each part of a wait that has a recorded cause. `wait` is the index of that wait's row.
CAUSES = pl.Schema({"wait": pl.UInt32(), "cause": NAME, **_INTERVAL})
# The GPUs that each job asked for, waiting or running, from joining the queue to its end.
DEMANDS = pl.Schema({**_JOB_INTERVAL, "gpus": pl.Float64(), "requested_pool": NAME})

SCHEMAS = {"runs": RUNS, "waits": WAITS, "causes": CAUSES, "demands": DEMANDS}  # by the field of an ArchiveVolume
Tables = dict[str, pl.DataFrame]  # some of the four, for the same jobs, by those names


def build_intervals(schema: pl.Schema, rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    """Returns a table of these rows, in which an `until` of None becomes FOREVER."""
    return pl.DataFrame(rows, schema, orient="row").with_columns(pl.col("until").fill_null(FOREVER))


def concat_tables(parts: Sequence[Tables]) -> Tables:
    """Appends the tables of several sets of jobs, and renumbers causes so that each still points at its wait."""
    tables = {name: pl.concat(part[name] for part in parts) for name in parts[0]}
    if "causes" in tables:
        offsets = accumulate((len(part["waits"]) for part in parts), initial=0)
        waits = pl.concat(part["causes"]["wait"] + offset for part, offset in zip(parts, offsets, strict=False))
        tables["causes"] = tables["causes"].with_columns(waits)
    return tables
