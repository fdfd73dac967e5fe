"""What overlaps a stretch of time. The answers are the same however much of it has been archived."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import accumulate

import numpy as np
from django.db.models import Count, Max, Q

from scheduling.models import ArchiveVolume, Job
from scheduling.models.job import JobQuerySet
from scheduling.reports.archive.as_of import Spans, runs_within, waits_within, with_earlier_labels
from scheduling.reports.archive.extract import CAUSES, DEMANDS, RUNS, WAITS, demands_of, runs_of, waits_of
from scheduling.reports.archive.sorting import Column
from scheduling.reports.archive.table import Table, instant, names
from scheduling.reports.archive.volumes import volume_cache


@dataclass(frozen=True)
class Selection:
    """Both ends are included. On a reader's behalf, `teams` and `spans` must be those of their `Scope`."""

    since: datetime
    until: datetime | None
    teams: Collection[int] | None  # None: all
    pools: Collection[str] | None = None
    spans: Spans = field(default_factory=dict)  # for runs and waits: the times that count, of teams that have moved

    def runs(self, only: Callable[[Table], Column | bool] = lambda _: True) -> Table:
        """To say here which are wanted saves copying all the rest."""
        found = self._read(("runs",), lambda jobs: [runs_of(jobs, self.since)])
        runs = Table.joined(RUNS, [runs.where(is_kept & only(runs)) for is_kept, (runs,) in found])
        return self._labelled(runs_within(runs, self.spans))

    def demands(self) -> Table:
        found = self._read(("demands",), lambda jobs: [demands_of(jobs)])
        demands = Table.joined(DEMANDS, [demands.where(is_kept) for is_kept, (demands,) in found])
        demands = _in_pools_as_known(demands, demands["until"] > self._ends[1])
        return demands if self.pools is None else demands.where(self._in_pools(demands, ["pool"]))

    def waits(self, now: datetime) -> tuple[Table, Table]:
        """Returns the waits and their causes. `goes_on` marks those that outlast the selection or their team's span."""
        found = self._read(("waits", "causes"), lambda jobs: waits_of(jobs, now, self.since))
        joined = joined_waits([kept_waits(waits, causes, is_kept) for is_kept, (waits, causes) in found])
        waits, causes = waits_within(*joined, self.spans)
        goes_on = waits["goes_on"] | (waits["until"] > self._ends[1])
        waits = self._labelled(_in_pools_as_known(waits.having(goes_on=goes_on), goes_on))
        return (waits, causes) if self.pools is None else kept_waits(waits, causes, self._in_pools(waits, ["pool"]))

    def _labelled(self, table: Table) -> Table:
        return with_earlier_labels(table, self.since, self.until) if self.until else table

    def _read(
        self, fields: tuple[str, ...], from_rows: Callable[[JobQuerySet], Sequence[Table]]
    ) -> Iterator[tuple[Column, Sequence[Table]]]:
        """The tables of each volume and of the other jobs, with the rows of the first that are selected.

        Rows are read before volumes. So a job that is archived meanwhile is never missed, but may be found twice.
        """
        volumes = ArchiveVolume.objects.filter(until__gte=self.since).order_by("pk").values_list("pk", "stamp")
        volumes = volumes.filter(since__lte=self.until) if self.until else volumes
        before = dict(volumes.all())
        recent = from_rows(self._unarchived())
        pools = ["pool"] if "runs" in fields else ["pool", "wanted"]
        is_kept = self._selects(recent[0], pools)
        for pk, listed in volumes.all():
            stamp, tables = volume_cache.read(pk, listed, fields)
            if stamp != before.get(pk):
                is_kept &= ~np.isin(recent[0]["job"], tables[0]["job"])
            yield self._selects(tables[0], pools), tables
        yield is_kept, recent

    def _unarchived(self) -> JobQuerySet:
        lasting = Job.objects.filter(Q(finished_at=None) | Q(finished_at__gte=self.since), archived_at=None)
        # As plain filters, SQLite would read each team's whole past.
        jobs = Job.objects.filter(pk__in=lasting.values("pk"))
        jobs = jobs if self.teams is None else jobs.filter(tenant__in=self.teams)
        return jobs.filter(submitted_at__lte=self.until) if self.until else jobs

    def _selects(self, table: Table, pools: Sequence[str]) -> Column:
        is_kept: Column = (table["until"] >= self._ends[0]) & (table["since"] <= self._ends[1])
        if self.teams is not None:
            is_kept &= self._is_wanted.take(table["team"], mode="clip")
        return is_kept if self.pools is None else is_kept & self._in_pools(table, pools)

    def _in_pools(self, table: Table, columns: Sequence[str]) -> Column:
        """Which rows name a selected pool in one of these columns."""
        matches = [table.narrow(column) == names.code(pool) for column in columns for pool in self.pools or ()]
        found: Column = np.logical_or.reduce(matches, initial=False)
        return found

    @cached_property
    def _ends(self) -> Column:
        return np.array([instant(self.since), instant(self.until)])

    @cached_property
    def _is_wanted(self) -> Column:
        """By a team's id. The last stands for all higher ones."""
        teams = list(self.teams or ())
        is_wanted = np.zeros(max(teams, default=0) + 2, bool)
        is_wanted[teams] = True
        return is_wanted


def _in_pools_as_known(waits: Table, goes_on: Column) -> Table:
    """Puts the waits that outlast a period in the pool that was wanted, as where they ended was not known then."""
    is_elsewhere = goes_on & (waits.narrow("wanted") != names.code(""))
    return waits.having(pool=np.where(is_elsewhere, waits.narrow("wanted"), waits.narrow("pool")))


def kept_waits(waits: Table, causes: Table, is_kept: Column) -> tuple[Table, Table]:
    if is_kept.all():
        return waits, causes
    causes = causes.where(is_kept.take(causes["wait"]))
    return waits.where(is_kept), causes.having(wait=(np.cumsum(is_kept) - 1).take(causes["wait"]))


def joined_waits(parts: Sequence[tuple[Table, Table]]) -> tuple[Table, Table]:
    firsts = accumulate((len(waits) for waits, _ in parts), initial=0)
    moved = [causes.having(wait=causes["wait"] + first) for (_, causes), first in zip(parts, firsts, strict=False)]
    return Table.joined(WAITS, [waits for waits, _ in parts]), Table.joined(CAUSES, moved)


def count_jobs_by_state() -> Counter[str]:
    """Of all teams, and with those whose own rows have been deleted."""
    counts = Counter(dict(Job.objects.filter(archived_at=None).order_by().values_list("state").annotate(Count("pk"))))
    for states in ArchiveVolume.objects.values_list("states", flat=True):
        counts.update(states)
    return counts


def get_retention_cutoff() -> datetime | None:
    """Jobs that ended up to then may have been deleted."""
    latest: datetime | None = ArchiveVolume.objects.aggregate(latest=Max("removed_until"))["latest"]
    return latest
