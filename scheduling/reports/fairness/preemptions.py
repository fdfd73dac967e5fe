"""How often each team's jobs were stopped for others, and who stopped whom under which rule."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from django.db.models import F, FloatField, Q, Sum

from scheduling.models import Attempt
from scheduling.models.attempt import CHARGED_GPUS, AttemptQuerySet
from scheduling.reports.archive.sorting import numbered
from scheduling.reports.archive.table import Table, instant, names
from scheduling.reports.columns import selection
from scheduling.reports.scope import Scope
from tenants.models import Tenant

LOST_HOURS = Sum(CHARGED_GPUS * F("lost_s") / 3600, output_field=FloatField())
PREEMPTED = Q(outcome=Attempt.Outcome.PREEMPTED)


@dataclass(frozen=True)
class Evictions:
    team: Tenant
    runs: int  # attempts that ran at some time in the period
    evicted: int  # stopped for another job, and queued again
    moved: int  # stopped with a new place held
    caused: int  # stops of other teams' jobs, for this team's
    lost_hours: float

    @property
    def rate(self) -> float:
        return self.evicted / self.runs if self.runs else 0


@dataclass(frozen=True)
class Dispute:
    """All the stops of one team's jobs for one team's, under one rule."""

    claimant: Tenant | None  # None: no job is on record
    victim: Tenant
    rule: str
    stops: int
    lost_hours: float


def attempts_in(scope: Scope) -> AttemptQuerySet:
    period = scope.period
    overlapping = Q(ended_at=None) | Q(ended_at__gt=period.start), Q(started_at__lt=period.end)
    attempts = Attempt.objects.visible_to(scope.actor).filter(*overlapping).order_by()
    return attempts.filter(pool=scope.pool) if scope.pool else attempts


def stops_in(scope: Scope) -> AttemptQuerySet:
    """A stop belongs to the time at which its pods were gone."""
    return attempts_in(scope).filter(PREEMPTED, ended_at__range=(scope.period.start, scope.period.end))


def runs_in(scope: Scope) -> Table:
    start, end = instant(scope.period.start), instant(scope.period.end)
    return selection(scope).runs(lambda runs: (runs["until"] > start) & (runs["since"] < end))


def measure_disputes(scope: Scope, runs: Table | None = None) -> list[Dispute]:
    """The most frequent first. `runs` are those of `runs_in`, if they have been read already."""
    tenants, runs = Tenant.objects.in_bulk(), runs_in(scope) if runs is None else runs
    stops = runs.where(runs["is_preempted"] & (runs["until"] <= instant(scope.period.end)))
    (rules, rule_of_stop), span = numbered(stops["stop"]), max(tenants, default=0) + 1
    keys, groups, counts = np.unique(
        (stops["team"] * span + stops["claimant"]) * len(rules) + rule_of_stop, return_inverse=True, return_counts=True
    )
    lost = np.bincount(groups, stops["gpus"] * stops["lost_s"] / 3600)
    found = []
    for key, count, hours in zip(keys.tolist(), counts.tolist(), lost.tolist(), strict=True):
        (victim, claimant), rule = divmod(key // len(rules), span), names[rules[key % len(rules)]]
        found.append(Dispute(tenants.get(claimant), tenants[victim], rule.removeprefix("preempted"), count, hours))
    return sorted(found, key=lambda dispute: (-dispute.stops, dispute.victim.name, dispute.rule))


def measure_evictions(scope: Scope, disputes: list[Dispute], runs: Table | None = None) -> list[Evictions]:
    """The highest rate first."""
    counts = np.bincount((runs_in(scope) if runs is None else runs)["team"], minlength=max(scope.teams, default=0) + 1)
    evicted, moved, caused = Counter[int](), Counter[int](), Counter[int]()
    lost: dict[int, float] = {}
    for dispute in disputes:
        victim = dispute.victim.id
        (moved if dispute.rule == Attempt.Reason.MOVE else evicted)[victim] += dispute.stops
        lost[victim] = lost.get(victim, 0) + dispute.lost_hours
        if dispute.claimant and dispute.claimant.id != victim:
            caused[dispute.claimant.id] += dispute.stops
    found = [
        Evictions(team, int(counts[pk]), evicted[pk], moved[pk], caused[pk], lost.get(pk, 0))
        for pk, team in scope.teams.items()
        if counts[pk] or caused[pk]
    ]
    return sorted(found, key=lambda each: (-each.rate, each.team.name))
