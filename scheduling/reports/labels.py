"""The labels by which a report's figures are grouped and filtered, and their names on pages."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl
from polars import col

from scheduling.models import JobRevision
from scheduling.reports.archive.tables import NAME, TIME
from scheduling.reports.period import Period
from tenants.hardware.accelerators import WHOLE
from tenants.models import Tenant

SIZES = {
    "single": "1 GPU or less",
    "small": "2 to 8 GPUs",
    "medium": "9 to 32 GPUs",
    "large": "33 to 128 GPUs",
    "huge": "Over 128 GPUs",
}
_MAX_GPUS = (1, 8, 32, 128)  # of each size but the last
ANY_STOP = "any"
STOPS = {
    "reclaim": "Preempted: reclaim",
    "tier": "Preempted: higher tier",
    "fair_share": "Preempted: fair share",
    "budget": "Preempted: hard budget spent",
    "backfill": "Preempted: backfill ended",
    "move": "Moved",
    "resize": "Restarted to grow",
    "preempted": "Preempted: no rule recorded",
    "drained": "Drained",
    "node_failed": "Lost a node",
    "evicted": "Lost a worker",
    "gpu_fault": "Lost a GPU",
}
HEADINGS = {"tenant": "Team", "person": "Person", "pool": "Pool", "tier": "Tier", "size": "Job size", "stop": "Stop"}


class Labels(NamedTuple):
    """The labels of a job's attempt or wait. Each is a column of a report's tables, and a parameter that filters it."""

    tenant: str
    pool: str
    person: str
    tier: str
    size: str


def add_labels(rows: pl.LazyFrame, teams: Mapping[int, Tenant], period: Period) -> pl.LazyFrame:
    """Completes the labels of the archive's rows, with the `tenant`'s name and the `tier` and `size` of the time."""
    names = {pk: team.name for pk, team in teams.items()}
    size = pl.sum_horizontal(col("units") > gpus * WHOLE for gpus in _MAX_GPUS)
    return _restore_past_labels(rows, period).with_columns(
        tenant=col("team").replace_strict(names, default="", return_dtype=NAME),
        size=pl.lit(pl.Series(list(SIZES), dtype=pl.Enum(list(SIZES)))).gather(size),
    )


def match_labels(filters: Mapping[str, str]) -> pl.Expr:
    """Returns the condition that a row has all these labels."""
    # Compare as strings. Comparing with a categorical would add the reader's text to Polars' categories for ever.
    conditions = (
        col("stop") != "" if (name, value) == ("stop", ANY_STOP) else col(name).cast(pl.String) == value
        for name, value in filters.items()
    )
    return pl.all_horizontal(True, *conditions)


def describe_label(dimension: str, value: str) -> str:
    """Returns a label as pages and CSV files show it."""
    return {"size": SIZES, "stop": STOPS | {ANY_STOP: "Any"}}.get(dimension, {}).get(value, value)


def _restore_past_labels(rows: pl.LazyFrame, period: Period) -> pl.LazyFrame:
    """Gives each row the tier and units that its job had when the row or the period ended, whichever came first."""
    revisions = JobRevision.objects.filter(until__gte=period.start).order_by("until", "pk")
    if not (found := list(revisions.values_list("job_id", "until", "tier", "units"))):
        return rows
    schema = pl.Schema({"job": pl.Int64(), "revised_at": TIME, "past_tier": NAME, "past_units": pl.Int64()})
    past_labels = (
        rows.join(pl.LazyFrame(found, schema, orient="row"), on="job", maintain_order="right")
        .filter(col("revised_at") >= pl.min_horizontal("until", period.end))
        .group_by("job", "until")
        .agg(col("past_tier", "past_units").first())
        .collect()
    )
    return (
        rows.join(past_labels.lazy(), on=["job", "until"], how="left", maintain_order="left")
        .with_columns(tier=pl.coalesce("past_tier", "tier"), units=pl.coalesce("past_units", "units"))
        .drop("past_tier", "past_units")
    )
