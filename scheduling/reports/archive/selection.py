"""Reads the history of jobs from the volumes and from the rows that are in none yet, as it stood at the time.

The result is the same however much of it has been archived.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from django.db.models import Count, Max, Q
from polars import col

from scheduling.models import ArchiveVolume, Job
from scheduling.models.job import JobQuerySet
from scheduling.reports.archive.extract import extract_demands, extract_runs, extract_waits
from scheduling.reports.archive.tables import FOREVER, TEAM_ID, TIME, Tables, concat_tables
from scheduling.reports.archive.volumes import volume_cache
from tenants.queries.tree_history import ALWAYS, Span


@dataclass(frozen=True)
class Selection:
    """The rows that overlap or touch the time from `since` to `until`, of some teams and pools.

    This checks no rights. On a reader's behalf, use `Scope.selection`.
    """

    since: datetime
    until: datetime = FOREVER
    teams: Mapping[int, Sequence[Span]] | None = None  # by id, the times that count of each; None: all of every team
    pools: Collection[str] | None = None  # None: all

    def read_runs(self) -> pl.LazyFrame:
        """Returns the attempts. One that is cut by its team's move keeps only its own part of the lost work."""
        runs = self._select(self._read(lambda jobs: extract_runs(jobs, self.since))["runs"])
        cut_off_s = (col("ended_at") - col("until")).dt.total_seconds(fractional=True)
        runs = runs.with_columns(lost_s=(col("lost_s") - cut_off_s).clip(lower_bound=0))
        return self._in_pools(runs)

    def read_waits(self, now: datetime) -> tuple[pl.LazyFrame, pl.LazyFrame]:
        """Returns the waits, and a table of causes to join to them on `wait`, which has those of other waits too.

        `is_ongoing` marks a wait that outlasts the selection, or its team's time in a department.
        """
        tables = self._read(lambda jobs: extract_waits(jobs, now, self.since))
        waits = self._select(tables["waits"].rename({"index": "wait"}))
        waits = waits.with_columns(is_ongoing=col("ended_at") > pl.min_horizontal("until", self.until))
        waits = waits.with_columns(pool=_pool_at_the_time(col("is_ongoing")))
        return self._in_pools(waits), tables["causes"]

    def read_demands(self) -> pl.LazyFrame:
        demands = self._select(self._read(extract_demands)["demands"])
        return self._in_pools(demands.with_columns(pool=_pool_at_the_time(col("until") > self.until)))

    def _read(self, extract: Callable[[JobQuerySet], Tables]) -> dict[str, pl.LazyFrame]:
        """Returns the tables that `extract` makes of unarchived jobs, appended to the same tables of the volumes.

        The first table gets each row's `index`. Rows are read before volumes, so a job that is archived meanwhile is
        never missed. It may be found in both, and then only the volume's copy is kept.
        """
        volumes = ArchiveVolume.objects.filter(until__gte=self.since, since__lte=self.until).order_by("pk")
        stamps_before = dict(volumes.values_list("pk", "stamp"))
        unarchived = extract(self._find_unarchived_jobs())
        names = tuple(unarchived)
        decoded = {pk: volume_cache.read(pk, stamp, names) for pk, stamp in volumes.values_list("pk", "stamp")}
        tables = concat_tables([*(volume.tables for volume in decoded.values()), unarchived])

        name = names[0]
        rows = tables[name].lazy().with_row_index()
        if changed := [volume.tables[name] for pk, volume in decoded.items() if volume.stamp != stamps_before.get(pk)]:
            is_from_volume = col("index") < len(tables[name]) - len(unarchived[name])
            rows = rows.filter(is_from_volume | ~col("job").is_in(pl.concat(changed)["job"].implode()))
        return {name: rows} | {other: tables[other].lazy() for other in names[1:]}

    def _find_unarchived_jobs(self) -> JobQuerySet:
        recent = Job.objects.filter(Q(finished_at=None) | Q(finished_at__gte=self.since), archived_at=None)
        # With plain filters in place of this subquery, SQLite would read each team's whole past.
        jobs = Job.objects.filter(pk__in=recent.values("pk"), submitted_at__lte=self.until)
        return jobs if self.teams is None else jobs.filter(tenant__in=list(self.teams))

    def _select(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Keeps the rows of the selected time and teams, and cuts them to the times that count of each team.

        `ended_at` is added, with the `until` that a row had before it was cut.
        """
        rows = rows.filter(col("until") >= self.since, col("since") <= self.until).with_columns(ended_at="until")
        if self.teams is None:
            return rows
        if all(list(spans) == [ALWAYS] for spans in self.teams.values()):
            return rows.filter(col("team").is_in(list(self.teams)))
        spans = pl.LazyFrame(
            [(team, *span) for team, spans in self.teams.items() for span in spans],
            {"team": TEAM_ID, "span_since": TIME, "span_until": TIME},
            orient="row",
        )
        begins_inside = col("since") >= col("span_since")  # so that a row with no length is kept, once
        return (
            rows.join(spans, on="team", maintain_order="left_right")
            .filter(col("since") < col("span_until"), begins_inside | (col("until") > col("span_since")))
            .with_columns(
                since=pl.max_horizontal("since", "span_since"), until=pl.min_horizontal("until", "span_until")
            )
            .drop("span_since", "span_until")
        )

    def _in_pools(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows if self.pools is None else rows.filter(col("pool").is_in(list(self.pools)))


def _pool_at_the_time(is_ongoing: pl.Expr) -> pl.Expr:
    """Puts a wait that was still going on in its requested pool, since where it would end was not known then."""
    return pl.when(is_ongoing).then("requested_pool").otherwise("pool")


def count_jobs_by_state() -> Counter[str]:
    """Counts the jobs of all teams, including the archived ones whose own rows have been deleted."""
    counts = Counter(dict(Job.objects.filter(archived_at=None).order_by().values_list("state").annotate(Count("pk"))))
    for states in ArchiveVolume.objects.values_list("states", flat=True):
        counts.update(states)
    return counts


def get_retention_cutoff() -> datetime | None:
    """Returns the time up to which finished jobs may have been deleted, or None if none has been."""
    latest: datetime | None = ArchiveVolume.objects.aggregate(latest=Max("removed_until"))["latest"]
    return latest
