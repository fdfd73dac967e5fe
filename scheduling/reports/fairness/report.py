"""The fairness report, and the list of preemptions behind it. Pages and the API share these parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q
from polars import col
from rest_framework import serializers

from scheduling.models import Attempt
from scheduling.models.attempt import AttemptQuerySet
from scheduling.reports.fairness.preemptions import (
    PreemptionGroup,
    TeamPreemptions,
    count_team_preemptions,
    group_preemptions,
)
from scheduling.reports.fairness.resources_per_gpu import ResourcesPerGpu, measure_resources_per_gpu
from scheduling.reports.fairness.shares import Share, measure_shares
from scheduling.reports.scope import ReportScope, read_scope
from tenants.actor import Actor
from tenants.specs.base import StrictSerializer, validated


def _optional_text(help_text: str) -> serializers.CharField:
    return serializers.CharField(max_length=40, required=False, help_text=help_text)


class FairnessSpec(StrictSerializer):
    period = _optional_text("How far back from the end, such as 24h or 30d; 14d if absent.")
    start = serializers.CharField(required=False, help_text="A time, in place of a period.")
    end = serializers.CharField(required=False, help_text="Now, if absent.")
    pool = _optional_text("All, if absent.")


class StopsSpec(FairnessSpec):
    tenant = _optional_text("The team whose jobs were stopped.")
    by = _optional_text("The team that they were stopped for.")
    rule = serializers.ChoiceField([reason.value for reason in Attempt.PREEMPTION_REASONS], required=False)


@dataclass(frozen=True)
class FairnessReport:
    """The four tables of the fairness report."""

    scope: ReportScope
    shares: Sequence[Share]
    evictions: Sequence[TeamPreemptions]
    resources_per_gpu: Sequence[ResourcesPerGpu]
    preemption_groups: Sequence[PreemptionGroup]


def build_fairness_report(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> FairnessReport:
    scope = _read_admin_scope(validated(FairnessSpec(data=parameters)), actor, now)
    overlaps_period = (col("until") > scope.period.start) & (col("since") < scope.period.end)
    runs = (
        scope.selection.read_runs()
        .filter(overlaps_period)
        .drop("index", "ended_at", "person", "tier", "units")
        .collect()
    )
    groups = group_preemptions(scope, runs)
    return FairnessReport(
        scope,
        shares=measure_shares(scope, runs),
        evictions=count_team_preemptions(scope, runs, groups),
        resources_per_gpu=measure_resources_per_gpu(scope, runs),
        preemption_groups=groups,
    )


def list_stops(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> AttemptQuerySet:
    """Returns the preempted attempts whose pods were gone inside the period, with the latest first."""
    values = validated(StopsSpec(data=parameters))
    lookups = {"tenant": "tenant__name", "by": "stopped_for__tenant__name", "rule": "reason"}
    filters = {lookup: values.pop(name) for name, lookup in lookups.items() if name in values}
    scope = _read_admin_scope(values, actor, now)
    start, end = scope.period.start, scope.period.end
    stops = Attempt.objects.visible_to(actor).filter(
        Q(pool=scope.pool) if scope.pool else Q(),
        outcome=Attempt.Outcome.PREEMPTED,
        started_at__lt=end,
        ended_at__gt=start,
        ended_at__lte=end,
        **filters,
    )
    return stops.select_related("job", "tenant", "pool", "stopped_for__tenant").order_by("-ended_at", "-pk")


def _read_admin_scope(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> ReportScope:
    actor.require_admin()
    return read_scope(parameters, actor, now)
