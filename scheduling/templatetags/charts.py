"""Draws what accounting has measured."""

from collections.abc import Sequence

from django import template
from django.utils import dateformat, timezone

from scheduling.accounting.period import Period, Step
from scheduling.accounting.usage import GpuHours, Usage
from scheduling.accounting.waits import WaitFigures, Waits
from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Markup, Series
from scheduling.charts.timeline import Slot, columns, lines
from tenants.models import Tenant
from tenants.templatetags.console import colour
from tenants.units import rough_duration

register = template.Library()

MOST_BARS = 10  # the table below the chart has every team
DAYS_LABELLED_FROM = 49  # hours


@register.simple_tag
def usage_over_time(usage: Usage, period: Period) -> Markup:
    unit = scales.Unit(f"GPU-hours per {period.step}")
    return columns("GPU-hours over time", _slots(period), _usage_series(usage.over_time, "series-0"), unit)


@register.simple_tag
def usage_by_team(usage: Usage) -> Markup:
    shown = [team for team in usage.teams if team.total.held][:MOST_BARS]
    series = _usage_series([team.total for team in shown], "series-plain")
    rows = [_row(team.team) for team in shown]
    return bars("GPU-hours by team", rows, series, scales.Unit("GPU-hours"), stacked=True)


@register.simple_tag
def waits_over_time(waits: Waits, period: Period) -> Markup:
    series = _wait_series(waits.over_time, "series-0", "series-1")
    return lines("Waits over time", _slots(period), series, scales.duration(f"Wait to start, per {period.step}"))


@register.simple_tag
def waits_by_team(waits: Waits) -> Markup:
    shown = [team for team in waits.teams if team.to_start.count][: MOST_BARS // 2]
    series = _wait_series([team.to_start for team in shown], "series-plain", "series-plain")
    return bars("Waits by team", [_row(team.team) for team in shown], series, scales.duration("Wait to start"))


@register.filter
def amount(value: float) -> str:
    return scales.number(value)


@register.filter
def share_of(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


@register.filter
def waited(seconds: float | None) -> str:
    return "–" if seconds is None else rough_duration(seconds)


def _row(team: Tenant) -> Row:
    return Row(team.name, colour(team))


def _usage_series(hours: Sequence[GpuHours], ink: str) -> list[Series]:
    return [
        Series("Guaranteed", [used.guaranteed for used in hours], ink),
        Series("Borrowed", [used.borrowed for used in hours], ink, marked=True),
    ]


def _wait_series(figures: Sequence[WaitFigures], median_ink: str, tail_ink: str) -> list[Series]:
    return [
        Series("Median", [one.median_s for one in figures], median_ink),
        Series("95th percentile", [one.p95_s for one in figures], tail_ink, marked=True),
    ]


def _slots(period: Period) -> list[Slot]:
    starts = [timezone.localtime(start) for start in period.edges[:-1]]
    if period.step is Step.DAY:
        return [Slot(dateformat.format(day, "D j M Y"), dateformat.format(day, "j M")) for day in starts]
    every = 24 if len(starts) >= DAYS_LABELLED_FROM else 6 if len(starts) > 24 else 3 if len(starts) > 12 else 1
    return [
        Slot(
            dateformat.format(hour, "D j M, H:i T"),
            "" if hour.hour % every else dateformat.format(hour, "H:i" if hour.hour else "j M"),
        )
        for hour in starts
    ]
