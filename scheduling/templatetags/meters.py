"""Tags that draw small bars of quota use. Sizes are SVG attributes, since the CSP forbids inline styles."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from django import template

from scheduling.queries.fleet.pool_load import PoolLoad
from scheduling.queries.quotas.quota_usage import QuotaUsage
from scheduling.views.tenants.tenant_pages import TreeRow
from tenants.hardware.accelerators import round_gpus
from tenants.templatetags.ui import colour

register = template.Library()

MAX_NAMED = 40


@dataclass(frozen=True)
class Part:
    classes: str
    title: str
    x: str
    width: str


def _percent(gpus: float, scale: float) -> str:
    return f"{100 * gpus / max(scale, 1):.2f}%"


def lay_out(parts: Iterable[tuple[str, str, float]], scale: float, unit: str = "GPUs") -> list[Part]:
    """Lays a meter's parts end to end, as percentages of `scale`."""
    laid, start = [], 0.0
    for classes, title, gpus in parts:
        if gpus > 0:
            laid.append(
                Part(classes, f"{title}: {round_gpus(gpus):,} {unit}", _percent(start, scale), _percent(gpus, scale))
            )
            start += gpus
    return laid


def _use(quota_usage: QuotaUsage) -> list[tuple[str, str, float]]:
    classes, name = colour(quota_usage.tenant), quota_usage.tenant.name
    return [
        (f"{classes} own", f"{name}, inside its guarantee", quota_usage.used - quota_usage.borrowed),
        (f"{classes} borrowed", f"{name}, borrowed", quota_usage.borrowed),
    ]


@register.inclusion_tag("components/meter.html")
def pool_meter(load: PoolLoad, held: list[QuotaUsage]) -> dict[str, Any]:
    """Draws a pool's GPUs by team. Teams that the reader may not see, and all but the busiest, are drawn as one."""
    if len(held) > MAX_NAMED:
        held = nlargest(MAX_NAMED, held, key=lambda quota_usage: quota_usage.used)
    parts = [part for quota_usage in held for part in _use(quota_usage)]
    parts += [
        ("others", "Other teams", load.used - sum(quota_usage.used for quota_usage in held)),
        ("idle", "Free", load.free),
        ("unavailable", "Unavailable", load.unavailable),
    ]
    return {"parts": lay_out(parts, sum(gpus for _, _, gpus in parts)), "tall": True}


@register.inclusion_tag("components/meter.html")
def quota_meter(quota_usage: QuotaUsage, scale: float = 0) -> dict[str, Any]:
    guaranteed = quota_usage.quota.guaranteed
    scale = max(scale, guaranteed, quota_usage.used)
    parts = [*_use(quota_usage), ("idle", "Idle guarantee", quota_usage.idle_guarantee)]
    return {"parts": lay_out(parts, scale), "mark": _percent(guaranteed, scale) if guaranteed else None}


@register.inclusion_tag("components/meter.html")
def budget_meter(quota_usage: QuotaUsage) -> dict[str, Any]:
    spent, allowed = round(quota_usage.consumption.spent_hours), round(quota_usage.budget_hours or 0)
    parts = [(f"{colour(quota_usage.tenant)} own", "Spent", spent), ("idle", "Left", allowed - spent)]
    scale = max(spent, allowed)
    return {"parts": lay_out(parts, scale, "GPU-hours"), "mark": _percent(allowed, scale)}


@register.filter
def widest(tree_rows: Iterable[TreeRow]) -> float:
    """Returns one scale for all the meters of a table, so that they can be compared."""
    return max(
        (max(held.used, held.quota.guaranteed) for tree_row in tree_rows for held in tree_row.quota_usages), default=0
    )
