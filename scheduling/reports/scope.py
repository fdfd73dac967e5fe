"""The parameters of a report, which pages and the API share, and the teams and times that its reader may see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from scheduling.engine.explain.causes import Cause
from scheduling.reports.archive.selection import Selection
from scheduling.reports.labels import ANY_STOP, SIZES, STOPS
from scheduling.reports.period import Period, Step
from tenants.actor import Actor
from tenants.errors import Invalid
from tenants.formats.time_zones import get_zone
from tenants.formats.units import parse_duration
from tenants.models import Pool, Tenant, Tier
from tenants.queries.tree_history import ALWAYS, Span, TreeHistory, overlaps
from tenants.specs.base import ByName, Duration, StrictSerializer, validated
from tenants.specs.times import Time

DEFAULT_PERIOD = "14d"
HOURLY_UP_TO = timedelta(days=3)
MAX_BUCKETS = 1_500
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNRECORDED = "unrecorded"
CAUSES = {**{cause.value: cause.capitalize() for cause in Cause}, UNRECORDED: "Not recorded"}
WAIT_KINDS = ["start", "resume"]
WAIT_STATES = ["waiting", "started", "cancelled"]
LABEL_FILTERS = ("person", "tier", "size", "stop")


class ScopeSpec(StrictSerializer):
    period = Duration(
        required=False, help_text=f"How far back from the end, such as 24h or 30d; {DEFAULT_PERIOD} if absent."
    )
    start = Time(first_if_repeated=True, required=False, help_text="In place of a period.")
    end = Time(first_if_repeated=True, required=False, help_text="Not included. Now, if absent or in the future.")
    step = serializers.ChoiceField(
        [step.value for step in Step], required=False, help_text="Hours for up to 3 days and days beyond, if absent."
    )
    pool = ByName(queryset=Pool.objects.all(), required=False)
    tenant = serializers.CharField(max_length=40, required=False, help_text="A team, or a department for its teams.")
    department = serializers.CharField(
        max_length=40, required=False, help_text="With a team as the tenant: only its time under this department."
    )
    person = serializers.CharField(max_length=200, required=False, help_text="A username, or a team's token.")
    tier = ByName(queryset=Tier.objects.all(), required=False)
    size = serializers.ChoiceField(list(SIZES), required=False, help_text=f"{'; '.join(SIZES.values())}.")
    time_zone = serializers.CharField(
        required=False, help_text="Such as Asia/Kolkata, for days and for times with no offset; UTC if absent."
    )


class UsageSpec(ScopeSpec):
    stop = serializers.ChoiceField([ANY_STOP, *STOPS], required=False, help_text="Only attempts that ended so.")


class WaitsSpec(ScopeSpec):
    kind = serializers.ChoiceField(WAIT_KINDS, required=False, help_text="Only waits to do this.")
    state = serializers.ChoiceField(
        WAIT_STATES, required=False, help_text="Only waits that stood so at the period's end."
    )
    cause = serializers.ChoiceField(list(CAUSES), required=False, help_text="Only waits with some time for it.")


@dataclass(frozen=True)
class ReportScope:
    """What one report covers: a period, the teams that its reader may see, and the filters that were given."""

    actor: Actor
    now: datetime
    period: Period
    teams: Mapping[int, Tenant]  # by id: those asked about that the actor may see
    pool: Pool | None = None
    tenant: Tenant | None = None
    filters: Mapping[str, str] = field(default_factory=dict)  # the labels that an attempt or a wait must have
    parameters: Mapping[str, Any] = field(default_factory=dict)  # every parameter, validated
    spans: Mapping[int, Sequence[Span]] = field(default_factory=dict)  # the times that count, of teams that have moved

    @property
    def selection(self) -> Selection:
        """The archive's rows of this period, these teams and this pool, whatever the other filters."""
        teams = {pk: self.spans.get(pk, [ALWAYS]) for pk in self.teams}
        return Selection(self.period.start, self.period.end, teams, [self.pool.name] if self.pool else None)

    @property
    def moved(self) -> list[tuple[Tenant, list[Span]]]:
        """The teams of which only a part of the period counts, each with that part."""
        whole = [Span(self.period.start, self.period.end)]
        parts = ((self.teams[pk], overlaps(spans, whole)) for pk, spans in self.spans.items())
        return [(team, spans) for team, spans in parts if spans != whole]


def read_scope(
    parameters: Mapping[str, Any], actor: Actor, now: datetime, spec: type[ScopeSpec] = ScopeSpec
) -> ReportScope:
    """Validates a report's parameters, and limits the report to what the actor may see.

    An empty parameter counts as absent, which is how a form sends "all".
    """
    given = {name: value for name, value in parameters.items() if value != ""}
    zone = get_zone(given["time_zone"]) if "time_zone" in given else timezone.get_current_timezone()
    if zone is None:
        raise Invalid({"time_zone": "There is no such zone. Give an IANA name, such as Europe/Berlin."})
    with timezone.override(zone):
        values = validated(spec(data=given))
        period = _read_period(values, now)
    tree = TreeHistory()
    spans, chosen = _find_visible_spans(tree, actor), dict[str, Tenant]()
    known = {tree.tenants[pk].name: tree.tenants[pk] for pk in spans}
    for name in (name for name in ("department", "tenant") if name in values):
        if values[name] not in known:
            raise Invalid({name: f"You can see no tenant named {values[name]!r}."})
        chosen[name] = known[values[name]]
        under = tree.time_under({chosen[name].pk})
        spans = {pk: overlaps(own, under[pk]) for pk, own in spans.items() if pk in under}
    whole = [Span(period.start, period.end)]
    teams = {pk: tree.tenants[pk] for pk, own in spans.items() if tree.tenants[pk].is_team and overlaps(own, whole)}
    limited = {pk: [span for span in spans[pk] if overlaps([span], whole)] for pk in teams if spans[pk] != [ALWAYS]}
    filters = {name: str(values[name]) for name in LABEL_FILTERS if name in values}
    return ReportScope(actor, now, period, teams, values.get("pool"), chosen.get("tenant"), filters, values, limited)


def list_reported_tenants(actor: Actor) -> list[Tenant]:
    """Returns the tenants of which the actor may see some figures."""
    tree = TreeHistory()
    return [tree.tenants[pk] for pk in _find_visible_spans(tree, actor)]


def _find_visible_spans(tree: TreeHistory, actor: Actor) -> dict[int, list[Span]]:
    """Returns the times for which the actor may see each tenant's figures.

    A role in a department shows a team's figures for the time that the team was under it, even once it has left.
    """
    if actor.is_admin:
        return {pk: [ALWAYS] for pk in tree.tenants}
    return tree.time_under(actor.roles.keys() - actor.inherited)


def _read_period(values: Mapping[str, Any], now: datetime) -> Period:
    """Returns the period that `period`, `start`, `end` and `step` describe, in the current time zone."""
    if "start" in values and "period" in values:
        raise Invalid({"period": "Give a period or a start, not both."})
    for name in ("start", "end"):
        if values.get(name, now) < EPOCH:
            raise Invalid({name: f"This cannot be before {EPOCH.year}."})
    end = min(values.get("end", now), now)
    start = values.get("start") or end - timedelta(seconds=values.get("period") or parse_duration(DEFAULT_PERIOD))
    if start >= end:
        raise Invalid({"start": "The start must be in the past, and before the end."})
    step = Step(values.get("step") or (Step.HOUR if end - start <= HOURLY_UP_TO else Step.DAY))
    if end - start > step.length * MAX_BUCKETS:
        at_fault = "start" if "start" in values else "period"
        raise Invalid({at_fault: f"A period is cut into {MAX_BUCKETS:,} {step}s at most."})
    if "start" not in values and end - start > step.length:
        # "7d" is today and the six whole days before it, so that no chart begins with a partial day.
        if step is Step.DAY:  # on the wall clock, as one of those days may have had 23 hours or 25
            start = (timezone.localtime(end) - (end - start)).astimezone(UTC)
        start = step.boundary_after(start - timedelta.resolution)
    return Period(start, end, step)
