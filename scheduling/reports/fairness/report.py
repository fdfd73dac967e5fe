"""The fairness report, and the stops behind it. Pages and the API share these parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rest_framework import serializers

from scheduling.models import Attempt
from scheduling.models.attempt import AttemptQuerySet
from scheduling.reports.fairness.preemptions import (
    Dispute,
    Evictions,
    measure_disputes,
    measure_evictions,
    runs_in,
    stops_in,
)
from scheduling.reports.fairness.resources_per_gpu import Appetite, measure_appetites
from scheduling.reports.fairness.shares import Share, measure_shares
from scheduling.reports.scope import Scope, read_scope
from tenants.actor import Actor
from tenants.specs.base import StrictSerializer, validated


def _name(help_text: str) -> serializers.CharField:
    return serializers.CharField(max_length=40, required=False, help_text=help_text)


class FairnessSpec(StrictSerializer):
    period = _name("How far back from the end, such as 24h or 30d; 14d if absent.")
    start = serializers.CharField(required=False, help_text="A time, in place of a period.")
    end = serializers.CharField(required=False, help_text="Now, if absent.")
    pool = _name("All, if absent.")


class StopsSpec(FairnessSpec):
    tenant = _name("The team whose jobs were stopped.")
    by = _name("The team that they were stopped for.")
    rule = serializers.ChoiceField(Attempt.Reason.values, required=False)


@dataclass(frozen=True)
class FairnessReport:
    scope: Scope
    shares: Sequence[Share]
    evictions: Sequence[Evictions]
    appetites: Sequence[Appetite]
    disputes: Sequence[Dispute]


def build_fairness_report(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> FairnessReport:
    scope = _scope(validated(FairnessSpec(data=parameters)), actor, now)
    runs = runs_in(scope)
    disputes = measure_disputes(scope, runs)
    evictions = measure_evictions(scope, disputes, runs)
    return FairnessReport(scope, measure_shares(scope, runs), evictions, measure_appetites(scope, runs), disputes)


def list_stops(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> AttemptQuerySet:
    asked = validated(StopsSpec(data=parameters))
    lookups = {"tenant": "tenant__name", "by": "stopped_for__tenant__name", "rule": "reason"}
    narrowed = {lookup: asked.pop(name) for name, lookup in lookups.items() if name in asked}
    stops = stops_in(_scope(asked, actor, now)).filter(**narrowed)
    return stops.select_related("job", "tenant", "pool", "stopped_for__tenant").order_by("-ended_at", "-pk")


def _scope(asked: Mapping[str, Any], actor: Actor, now: datetime) -> Scope:
    actor.require_admin()
    return read_scope(asked, actor, now)
