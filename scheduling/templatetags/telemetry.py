"""Tags and filters that show measured GPU utilisation."""

from typing import Any

from django import template
from django.utils import dateformat
from django.utils.html import format_html

from scheduling.charts import scales
from scheduling.charts.frame import Markup, Series
from scheduling.charts.timeline import Slot, lines
from scheduling.queries.fleet.gpu_use import JobUse, NodeUse, TeamUse
from scheduling.templatetags.meters import Part
from tenants.templatetags.ui import badge

register = template.Library()

DAY_S = 86_400


@register.simple_tag
def use_over_time(use: JobUse) -> Markup:
    history, held = use.history, use.attempt.charged_gpus
    label = "j M H:i" if (history[-1][0] - history[0][0]).total_seconds() > DAY_S else "H:i"
    every = len(history) // 6 + 1  # the chart is half a page wide
    slots = [
        Slot(dateformat.format(since, "D j M, H:i T"), "" if index % every else dateformat.format(since, label))
        for index, (since, _) in enumerate(history)
    ]
    series = [
        Series("Used", [None if busy is None else busy * held for _, busy in history]),
        Series("Held", [held] * len(history), "series-plain", marked=True),
    ]
    return lines("GPUs held and used", slots, series, scales.Unit("GPUs"))


@register.inclusion_tag("components/meter.html")
def use_meter(use: JobUse | TeamUse | NodeUse) -> dict[str, Any]:
    unused = use.unused or 0
    known = 0 if use.unused is None else use.measured
    scale = use.node.cards if isinstance(use, NodeUse) else use.held
    amounts = ("used", "Used", known - unused), ("idle", "Unused", unused), ("unknown", "Unknown", use.held - known)
    parts, start = [], 0.0
    for classes, title, amount in amounts:
        if amount > 0:
            x, width = (f"{100 * value / max(scale, use.held):.2f}%" for value in (start, amount))
            parts.append(Part(classes, f"{title}: {scales.number(amount)} GPUs", x, width))
            start += amount
    return {"parts": parts}


@register.simple_tag
def use_badge(use: JobUse) -> str:
    return badge("unknown", "Partly measured") if use.state == "partial" else badge(use.state)


@register.filter
def gpus(amount: float | None) -> str:
    return _unknown() if amount is None else scales.number(amount)


@register.filter
def percent(share: float | None) -> str:
    return _unknown() if share is None else f"{share:.0%}"


def _unknown() -> str:
    return format_html('<span class="muted">{}</span>', "Unknown")
