"""The wait report: how long jobs waited in the queue, and why.

A period, and each bucket in it, counts every wait that overlaps it, at the length that the wait had reached by its end.
So a job that is stuck shows in each hour for which it is stuck, and the figures of a past hour never change.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl
from polars import col

from scheduling.reports.intervals import MICROSECONDS_PER_HOUR, microseconds, split_into_buckets
from scheduling.reports.labels import SIZES, Labels, add_labels, match_labels
from scheduling.reports.period import Period
from scheduling.reports.ranking import Ranking
from scheduling.reports.scope import CAUSES, UNRECORDED, WAIT_KINDS, WAIT_STATES, ReportScope

Key = tuple[Any, ...]
HoursByCause = dict[str, float]  # with every one of CAUSES, in that order
KIND, STATE = pl.Enum(WAIT_KINDS), pl.Enum(WAIT_STATES)


class Wait(NamedTuple):
    """One wait of one job, as it stood at the period's end."""

    job_id: int
    labels: Labels
    kind: str  # to "start", from submission; or to "resume", from an interruption that was not the job's doing
    state: str  # "waiting", "started" or "cancelled"
    since: datetime
    until: datetime
    causes: Mapping[str, float]  # the hours of it that lie in the period, by cause

    @property
    def seconds(self) -> float:
        return (self.until - self.since).total_seconds()


@dataclass(frozen=True)
class WaitFigures:
    """The number and the percentiles of some waits. `count` includes those still waiting and those cancelled."""

    count: int
    still_waiting: int
    cancelled: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None


NO_WAITS = WaitFigures(0, 0, 0, None, None, None)


@dataclass(frozen=True)
class _Tables:
    """The rows behind a wait report.

    Each table has the labels of its rows' waits, and the microseconds that they `waited` inside the period.
    """

    period: Period
    waits: pl.DataFrame  # with the `length` of each at the period's end
    recorded_causes: pl.LazyFrame  # as the archive has them

    @cached_property
    def parts(self) -> pl.DataFrame:
        """A row for each bucket of each wait, with the `length` and `state` that the wait had at the bucket's end."""
        waits = self.waits.lazy().with_columns(began_at="since", ended_at="until")
        return (
            split_into_buckets(waits, self.period.edges)
            .select(
                *(*Labels._fields, "kind", "bucket"),
                state=pl.when(col("ended_at") <= col("until")).then("state").otherwise(pl.lit("waiting", STATE)),
                length=microseconds(col("until") - col("began_at")),
                waited=microseconds(col("until") - col("since")),
            )
            .collect()
        )

    @cached_property
    def causes(self) -> pl.DataFrame:
        """A row for each bucket of each recorded cause of each wait."""
        waits = self.waits.lazy().select("row", "wait", *Labels._fields, began_at="since", ended_at="until")
        causes = self.recorded_causes.join(waits, on="wait").with_columns(
            since=pl.max_horizontal("since", "began_at"), until=pl.min_horizontal("until", "ended_at")
        )
        return (
            split_into_buckets(causes, self.period.edges)
            .select("row", *Labels._fields, "bucket", "cause", waited=microseconds(col("until") - col("since")))
            .collect()
        )


@dataclass(frozen=True)
class _Grouping:
    """The figures of all the groups that some labels make, which are computed together. Keys begin with the labels."""

    tables: _Tables
    dimensions: tuple[str, ...]

    @cached_property
    def figures_by_kind(self) -> dict[Key, WaitFigures]:
        return _compute_figures(self.tables.waits.lazy(), [*self.dimensions, "kind"])

    @cached_property
    def figures_by_bucket(self) -> dict[Key, WaitFigures]:
        return _compute_figures(self.tables.parts.lazy().filter(kind="start"), [*self.dimensions, "bucket"])

    @cached_property
    def hours(self) -> dict[Key, HoursByCause]:
        return _sum_hours_by_cause(self.tables.waits, self.tables.causes, self.dimensions)

    @cached_property
    def hours_by_bucket(self) -> dict[Key, HoursByCause]:
        return _sum_hours_by_cause(self.tables.parts, self.tables.causes, [*self.dimensions, "bucket"])


class WaitGroup:
    """The figures of the waits that share a label, such as a team's. Each is computed when it is first read."""

    def __init__(self, grouping: _Grouping, *key: str) -> None:
        self._grouping, self._key = grouping, key
        self._buckets = range(len(grouping.tables.period.edges) - 1)

    @property
    def name(self) -> str:
        return "".join(self._key)

    @property
    def to_start(self) -> WaitFigures:
        return self._grouping.figures_by_kind.get((*self._key, "start"), NO_WAITS)

    @property
    def to_resume(self) -> WaitFigures:
        return self._grouping.figures_by_kind.get((*self._key, "resume"), NO_WAITS)

    @cached_property
    def over_time(self) -> list[WaitFigures]:
        """The figures of waits to start, in each of the period's buckets."""
        return [self._grouping.figures_by_bucket.get((*self._key, bucket), NO_WAITS) for bucket in self._buckets]

    @property
    def causes(self) -> HoursByCause:
        """The hours that jobs waited inside the period, to start or to resume, by cause."""
        return self._grouping.hours[self._key]

    @property
    def hours(self) -> float:
        return sum(self.causes.values())

    @cached_property
    def causes_over_time(self) -> list[HoursByCause]:
        return [self._grouping.hours_by_bucket[*self._key, bucket] for bucket in self._buckets]


class Waits(WaitGroup):
    """The wait report of one scope: the figures of all its waits, and ways to break them down."""

    def __init__(self, scope: ReportScope, tables: _Tables) -> None:
        super().__init__(_Grouping(tables, ()))
        self.scope, self._tables = scope, tables
        self._groupings = {dimension: _Grouping(tables, (dimension,)) for dimension in Labels._fields}

    def by(self, dimension: str) -> list[WaitGroup]:
        """Returns a group for each label that has waits: sizes in their order, others by their 95th percentile."""
        grouping = self._groupings[dimension]
        groups = {name: WaitGroup(grouping, name) for name, _ in grouping.figures_by_kind}
        if dimension == "size":
            return [groups[size] for size in SIZES if size in groups]
        return sorted(groups.values(), key=_longest_first)

    @cached_property
    def teams(self) -> list[WaitGroup]:
        """A group for every team in the scope, even one with no waits, with the longest 95th percentile first."""
        grouping = self._groupings["tenant"]
        return sorted((WaitGroup(grouping, team.name) for team in self.scope.teams.values()), key=_longest_first)

    @cached_property
    def each(self) -> Sequence[Wait]:
        """Every single wait, with the longest first."""
        return Ranking(
            self._tables.waits, [-col("length"), col("job"), col("since")], partial(_build_waits, self._tables)
        )


def measure_waits(scope: ReportScope) -> Waits:
    """Returns the wait report, of the waits that match the scope's filters as they stood at the period's end."""
    period, parameters = scope.period, scope.parameters
    waits, recorded_causes = scope.selection.read_waits(scope.now)
    filters = {**scope.filters, **{name: parameters[name] for name in ("kind", "state") if name in parameters}}
    kind = pl.when("is_resume").then(pl.lit("resume", KIND)).otherwise(pl.lit("start", KIND))
    state = (
        pl.when("is_ongoing")
        .then(pl.lit("waiting", STATE))
        .when("is_started")
        .then(pl.lit("started", STATE))
        .otherwise(pl.lit("cancelled", STATE))
    )
    waits = (
        add_labels(waits, scope.teams, period)
        .with_columns(kind=kind, state=state, until=pl.min_horizontal("until", period.end))
        .filter(match_labels(filters))
        .select(
            *("wait", "job", *Labels._fields, "kind", "state", "since", "until"),
            length=microseconds(col("until") - col("since")).clip(lower_bound=0),
            waited=microseconds(col("until") - pl.max_horizontal("since", period.start)).clip(lower_bound=0),
        )
        .with_row_index("row")  # unlike `wait`, this tells apart the pieces of a wait that its team's moves have cut
    )
    tables = _Tables(period, waits.collect(), recorded_causes)
    if "cause" in parameters:
        tables = _Tables(period, _find_waits_with_cause(tables, parameters["cause"]), recorded_causes)
    return Waits(scope, tables)


def _find_waits_with_cause(tables: _Tables, cause: str) -> pl.DataFrame:
    """Returns the waits that had this cause for some of their time in the period."""
    if cause == UNRECORDED:
        recorded = tables.causes.group_by("row").agg(recorded=col("waited").sum())
        waits = tables.waits.join(recorded, on="row", how="left")
        return waits.filter(col("waited") > col("recorded").fill_null(0)).drop("recorded")
    return tables.waits.join(tables.causes.filter(col("waited") > 0, cause=cause), on="row", how="semi")


def _compute_figures(waits: pl.LazyFrame, keys: Sequence[str]) -> dict[Key, WaitFigures]:
    # "equiprobable" is Polars' name for the nearest rank: the shortest wait that this share of them do not exceed.
    figures = waits.group_by(keys).agg(
        count=pl.len(),
        still_waiting=(col("state") == "waiting").sum(),
        cancelled=(col("state") == "cancelled").sum(),
        median=col("length").quantile(0.5, "equiprobable"),
        p95=col("length").quantile(0.95, "equiprobable"),
        longest=col("length").max(),
    )
    return {
        tuple(key): WaitFigures(count, still_waiting, cancelled, median / 1e6, p95 / 1e6, longest / 1e6)
        for *key, count, still_waiting, cancelled, median, p95, longest in figures.collect().iter_rows()
    }


def _sum_hours_by_cause(waits: pl.DataFrame, causes: pl.DataFrame, keys: Sequence[str]) -> dict[Key, HoursByCause]:
    """Returns the hours waited by each group, which are zero for any other key. Time with no cause is unrecorded."""
    hours: dict[Key, HoursByCause] = defaultdict(lambda: dict.fromkeys(CAUSES, 0.0))
    total = col("waited").sum()
    recorded: dict[Key, float] = defaultdict(float)
    for *key, cause, waited in causes.lazy().group_by(*keys, "cause").agg(total).collect().iter_rows():
        hours[tuple(key)][cause] = waited / MICROSECONDS_PER_HOUR
        recorded[tuple(key)] += waited
    totals = waits.lazy().group_by(keys).agg(total) if keys else waits.lazy().select(total)
    for *key, waited in totals.collect().iter_rows():
        hours[tuple(key)][UNRECORDED] = max(0, waited - recorded[tuple(key)]) / MICROSECONDS_PER_HOUR
    return hours


def _build_waits(tables: _Tables, waits: pl.DataFrame) -> Iterator[Wait]:
    """Yields a Wait for each of these rows of the report's waits."""
    hours = _sum_hours_by_cause(waits, tables.causes.filter(col("row").is_in(waits["row"].implode())), ["row"])
    rows = waits.select("row", "job", *Labels._fields, "kind", "state", "since", "until").iter_rows()
    for row, job, *labels, kind, state, since, until in rows:
        yield Wait(job, Labels(*labels), kind, state, since, until, hours[row,])


def _longest_first(group: WaitGroup) -> tuple[float, str]:
    return -(group.to_start.p95_s or 0), group.name
