"""Tags and filters for the usage and queue-wait pages."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache

from django import template
from django.utils import dateformat

from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Markup, Series
from scheduling.charts.timeline import Slot, columns, lines
from scheduling.reports.gpu_hours import GpuHours
from scheduling.reports.labels import HEADINGS, describe_label
from scheduling.reports.period import Period, Step
from scheduling.reports.scope import CAUSES, MAX_BUCKETS, UNRECORDED
from scheduling.reports.usage import Usage
from scheduling.reports.waits import WaitFigures, Waits
from scheduling.views.reports.usage_rows import Links, TableRow
from tenants.formats.units import rough_duration
from tenants.templatetags.ui import colour

register = template.Library()

MAX_BARS = 10  # the table below the chart has every row
COLOURS = 5
CAUSE_COLOURS = {
    "quota": ("series-2", False),
    "capacity": ("series-0", False),
    "topology": ("series-1", True),
    "closed": ("series-3", False),
    UNRECORDED: ("series-plain", True),
}
DAYS_LABELLED_FROM = 49  # a chart of at least this many hours has one label a day


@register.simple_tag
def usage_over_time(usage: Usage, period: Period) -> Markup:
    unit = scales.Unit(f"GPU-hours per {period.step}")
    return columns("GPU-hours over time", _slots(period), _usage_series(usage.over_time, "series-0"), unit)


@register.simple_tag
def usage_by(rows: Sequence[TableRow], heading: str) -> Markup:
    shown = rows[:MAX_BARS]
    series = _usage_series([row.hours for row in shown if row.hours], "series-plain")
    title = f"GPU-hours by {heading.lower()}"
    return bars(title, [_row(row) for row in shown], series, scales.Unit("GPU-hours"), stacked=True)


@register.simple_tag
def waits_over_time(waits: Waits, period: Period) -> Markup:
    series = _wait_series(waits.over_time, "series-0", "series-1")
    return lines("Waits over time", _slots(period), series, scales.duration(f"Wait to start, per {period.step}"))


@register.simple_tag
def waits_by(rows: Sequence[TableRow], heading: str) -> Markup:
    shown = [row for row in rows if row.to_start and row.to_start.count][: MAX_BARS // 2]
    series = _wait_series([row.to_start for row in shown if row.to_start], "series-plain", "series-plain")
    return bars(f"Waits by {heading.lower()}", [_row(row) for row in shown], series, scales.duration("Wait to start"))


@register.simple_tag
def p95_over_time(waits: Waits, dimension: str) -> Markup:
    """Draws the 95th percentile wait over time, with a line for each value of a dimension."""
    groups = [group for group in waits.by(dimension) if any(one.count for one in group.over_time)][:COLOURS]
    if dimension != "size":
        groups.sort(key=lambda group: group.name)  # so that each keeps its colour as the figures move
    series = [
        Series(
            describe_label(dimension, group.name),
            [one.p95_s for one in group.over_time],
            f"series-{css_class}",
            css_class % 2 == 1,
        )
        for css_class, group in enumerate(groups)
    ]
    period = waits.scope.period
    unit = scales.duration(f"95th percentile wait, per {period.step}")
    return lines(f"Waits over time by {HEADINGS[dimension].lower()}", _slots(period), series, unit)


@register.simple_tag
def causes_over_time(waits: Waits) -> Markup:
    series = [
        Series(label, [hours[cause] for hours in waits.causes_over_time], *CAUSE_COLOURS[cause])
        for cause, label in CAUSES.items()
    ]
    period = waits.scope.period
    return columns("Hours waited by cause", _slots(period), series, scales.Unit(f"Hours waited per {period.step}"))


@register.simple_tag
def jobs_url(links: Links, **filters: str) -> str:
    return links.narrowed(**filters).jobs


@register.filter
def cost(used: GpuHours) -> str:
    return f"{used.cost:,.2f}" if used.priced else "–"


@register.filter
def under(mapping: Mapping[str, object], key: str) -> object:
    return mapping[key]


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


def _row(row: TableRow) -> Row:
    return Row(row.label, colour(row.team) if row.team else "")


def _usage_series(hours: Sequence[GpuHours], css_class: str) -> list[Series]:
    return [
        Series("Guaranteed", [used.guaranteed for used in hours], css_class),
        Series("Borrowed", [used.borrowed for used in hours], css_class, marked=True),
    ]


def _wait_series(figures: Sequence[WaitFigures], median_class: str, tail_class: str) -> list[Series]:
    return [
        Series("Median", [one.median_s for one in figures], median_class),
        Series("95th percentile", [one.p95_s for one in figures], tail_class, marked=True),
    ]


@lru_cache(MAX_BUCKETS)
def _slot_of(day: date) -> Slot:
    return Slot(dateformat.format(day, "D j M Y"), dateformat.format(day, "j M"))


def _slots(period: Period) -> list[Slot]:
    starts = [start.astimezone(period.zone) for start in period.edges[:-1]]
    if period.step is Step.DAY:
        return [_slot_of(start.date()) for start in starts]
    every = 24 if len(starts) >= DAYS_LABELLED_FROM else 6 if len(starts) > 24 else 3 if len(starts) > 12 else 1
    return [
        Slot(
            dateformat.format(hour, "D j M, H:i T"),
            "" if hour.hour % every else dateformat.format(hour, "H:i" if hour.hour else "j M"),
        )
        for hour in starts
    ]
