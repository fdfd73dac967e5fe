"""What a reader asks about: a period, and perhaps one pool or one tenant. Pages and the API share these parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from rest_framework import serializers

from scheduling.accounting.period import Period, Step
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.models import Pool, Tenant
from tenants.specs.base import ByName, Duration, Strict, validated
from tenants.units import parse_duration

DEFAULT_PERIOD = "14d"
HOURLY_UP_TO = timedelta(days=3)
MOST_BUCKETS = 1_500
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)


class ScopeSpec(Strict):
    period = Duration(
        required=False, help_text=f"How far back from the end, such as 24h or 30d; {DEFAULT_PERIOD} if absent."
    )
    start = serializers.DateTimeField(required=False, help_text="In place of a period.")
    end = serializers.DateTimeField(required=False, help_text="Now, if absent or in the future.")
    step = serializers.ChoiceField(
        [step.value for step in Step], required=False, help_text="Hours for up to 3 days and days beyond, if absent."
    )
    pool = ByName(queryset=Pool.objects.all(), required=False)
    tenant = serializers.CharField(max_length=40, required=False, help_text="A team, or a department for its teams.")


@dataclass(frozen=True)
class Scope:
    actor: Actor
    period: Period
    teams: Mapping[int, Tenant]  # by id: those asked about that the actor may see
    pool: Pool | None = None
    tenant: Tenant | None = None


def read_scope(parameters: Mapping[str, Any], actor: Actor, now: datetime) -> Scope:
    """An empty parameter counts as absent, which is how a form sends "all"."""
    asked = validated(ScopeSpec(data={name: value for name, value in parameters.items() if value != ""}))
    tenants, chosen = list(Tenant.objects.visible_to(actor)), None
    if "tenant" in asked:
        chosen = next((tenant for tenant in tenants if tenant.name == asked["tenant"]), None)
        if chosen is None:
            raise Invalid({"tenant": f"You can see no tenant named {asked['tenant']!r}."})
        tenants = _branch(chosen, tenants)
    teams = {tenant.pk: tenant for tenant in tenants if tenant.is_team}
    return Scope(actor, _period(asked, now), teams, asked.get("pool"), chosen)


def _branch(top: Tenant, tenants: list[Tenant]) -> list[Tenant]:
    return [top, *(below for child in tenants if child.parent_id == top.pk for below in _branch(child, tenants))]


def _period(asked: Mapping[str, Any], now: datetime) -> Period:
    if "start" in asked and "period" in asked:
        raise Invalid({"period": "Give a period or a start, not both."})
    for name in ("start", "end"):
        if asked.get(name, now) < EARLIEST:
            raise Invalid({name: f"This cannot be before {EARLIEST.year}."})
    end = min(asked.get("end", now), now)
    start = asked.get("start") or end - timedelta(seconds=asked.get("period") or parse_duration(DEFAULT_PERIOD))
    if start >= end:
        raise Invalid({"start": "The start must be in the past, and before the end."})
    step = Step(asked.get("step") or (Step.HOUR if end - start <= HOURLY_UP_TO else Step.DAY))
    if end - start > step.length * MOST_BUCKETS:
        field = "start" if "start" in asked else "period"
        raise Invalid({field: f"A period is cut into {MOST_BUCKETS:,} {step}s at most."})
    if "start" not in asked and end - start > step.length:
        # "7d" is today and the six whole days before it, so that no chart opens with a stump.
        start = step.boundary_after(start - timedelta.resolution)
    return Period(start, end, step)
