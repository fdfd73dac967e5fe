"""How often each team's jobs were stopped for others, and who stopped whom under which rule."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, F, FloatField, Q, Sum

from scheduling.accounting.scope import Scope
from scheduling.models import Attempt
from scheduling.models.attempt import CHARGED_GPUS, AttemptQuerySet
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


def measure_disputes(scope: Scope) -> list[Dispute]:
    tenants = Tenant.objects.in_bulk()
    grouped = (
        stops_in(scope).values_list("stopped_for__tenant", "tenant", "reason").annotate(n=Count("pk"), lost=LOST_HOURS)
    )
    return [
        Dispute(tenants.get(claimant), tenants[victim], rule, stops, lost)
        for claimant, victim, rule, stops, lost in grouped.order_by("-n", "tenant", "reason")
    ]


def measure_evictions(scope: Scope, disputes: list[Dispute]) -> list[Evictions]:
    """The highest rate first."""
    runs = dict(attempts_in(scope).values_list("tenant").annotate(Count("pk")))
    evicted, moved, caused = Counter[Tenant](), Counter[Tenant](), Counter[Tenant]()
    lost: dict[Tenant, float] = {}
    for dispute in disputes:
        (moved if dispute.rule == Attempt.Reason.MOVE else evicted)[dispute.victim] += dispute.stops
        lost[dispute.victim] = lost.get(dispute.victim, 0) + dispute.lost_hours
        if dispute.claimant and dispute.claimant != dispute.victim:
            caused[dispute.claimant] += dispute.stops
    found = [
        Evictions(team, runs.get(pk, 0), evicted[team], moved[team], caused[team], lost.get(team, 0))
        for pk, team in scope.teams.items()
        if pk in runs or caused[team]
    ]
    return sorted(found, key=lambda each: (-each.rate, each.team.name))
