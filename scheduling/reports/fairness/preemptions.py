"""How often each team's jobs were preempted, for which team, and under which rule."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from scheduling.models import Attempt
from scheduling.reports.scope import ReportScope
from tenants.models import Tenant


@dataclass(frozen=True)
class PreemptionGroup:
    """All the preemptions of one team's jobs for one team's, under one rule."""

    claimant: Tenant | None  # None: no preemptor is on record
    victim: Tenant
    rule: str
    stops: int
    lost_hours: float


@dataclass(frozen=True)
class TeamPreemptions:
    """The preemptions that one team suffered and caused."""

    team: Tenant
    runs: int  # attempts that ran at some time in the period
    evicted: int  # attempts that were preempted and queued again
    moved: int  # attempts that were preempted with a new place reserved
    caused: int  # preemptions of other teams' jobs for this team's
    lost_hours: float

    @property
    def rate(self) -> float:
        return self.evicted / self.runs if self.runs else 0


def group_preemptions(scope: ReportScope, runs: pl.DataFrame) -> list[PreemptionGroup]:
    """Groups the preemptions that ended these attempts inside the period, with the most frequent first."""
    tenants = Tenant.objects.in_bulk()
    rows = (
        runs.lazy()
        .filter("is_preempted", col("until") <= scope.period.end)
        .group_by("claimant", "team", "stop")
        .agg(stops=pl.len(), lost_hours=(col("gpus") * col("lost_s") / 3600).sum())
        .sort("claimant")
    )
    # The stop of a preemption with no recorded rule is just "preempted".
    groups = (
        PreemptionGroup(tenants.get(claimant), tenants[victim], stop.removeprefix("preempted"), stops, lost_hours)
        for claimant, victim, stop, stops, lost_hours in rows.collect().iter_rows()
    )
    return sorted(groups, key=lambda group: (-group.stops, group.victim.name, group.rule))


def count_team_preemptions(
    scope: ReportScope, runs: pl.DataFrame, groups: Sequence[PreemptionGroup]
) -> list[TeamPreemptions]:
    """Adds up the groups for each team that ran or preempted anything, with the highest rate first."""
    attempts = Counter(dict(runs.lazy().group_by("team").len().collect().iter_rows()))
    evicted, moved, caused = Counter[int](), Counter[int](), Counter[int]()
    lost: dict[int, float] = defaultdict(float)
    for group in groups:
        victim = group.victim.id
        (moved if group.rule == Attempt.Reason.MOVE else evicted)[victim] += group.stops
        lost[victim] += group.lost_hours
        if group.claimant and group.claimant.id != victim:
            caused[group.claimant.id] += group.stops
    teams = (
        TeamPreemptions(team, attempts[pk], evicted[pk], moved[pk], caused[pk], lost[pk])
        for pk, team in scope.teams.items()
        if attempts[pk] or caused[pk]
    )
    return sorted(teams, key=lambda each: (-each.rate, each.team.name))
