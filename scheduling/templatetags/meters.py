"""Small bars for tables. Their sizes are SVG attributes, since the CSP forbids inline styles."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from django import template

from scheduling.queries.fleet.pool_load import PoolLoad
from scheduling.queries.quotas.quota_usage import QuotaUsage
from scheduling.views.tenants.tenant_pages import Branch
from tenants.hardware.accelerators import round_gpus
from tenants.templatetags.console import colour

register = template.Library()

MOST_NAMED = 40


@dataclass(frozen=True)
class Part:
    classes: str
    title: str
    x: str
    width: str


def _percent(gpus: float, scale: float) -> str:
    return f"{100 * gpus / max(scale, 1):.2f}%"


def lay_out(parts: Iterable[tuple[str, str, float]], scale: float, unit: str = "GPUs") -> list[Part]:
    laid, start = [], 0.0
    for classes, title, gpus in parts:
        if gpus > 0:
            laid.append(
                Part(classes, f"{title}: {round_gpus(gpus):,} {unit}", _percent(start, scale), _percent(gpus, scale))
            )
            start += gpus
    return laid


def _use(standing: QuotaUsage) -> list[tuple[str, str, float]]:
    classes, name = colour(standing.tenant), standing.tenant.name
    return [
        (f"{classes} own", f"{name}, inside its guarantee", standing.used - standing.borrowed),
        (f"{classes} borrowed", f"{name}, borrowed", standing.borrowed),
    ]


@register.inclusion_tag("components/meter.html")
def pool_meter(load: PoolLoad, held: list[QuotaUsage]) -> dict[str, Any]:
    """The teams that the reader may see by name, or the busiest of them, and the rest as one."""
    if len(held) > MOST_NAMED:
        held = nlargest(MOST_NAMED, held, key=lambda standing: standing.used)
    parts = [part for standing in held for part in _use(standing)]
    parts += [
        ("others", "Other teams", load.used - sum(standing.used for standing in held)),
        ("idle", "Free", load.free),
        ("unavailable", "Unavailable", load.unavailable),
    ]
    return {"parts": lay_out(parts, sum(gpus for _, _, gpus in parts)), "tall": True}


@register.inclusion_tag("components/meter.html")
def standing_meter(standing: QuotaUsage, scale: float = 0) -> dict[str, Any]:
    guaranteed = standing.quota.guaranteed
    scale = max(scale, guaranteed, standing.used)
    parts = [*_use(standing), ("idle", "Idle guarantee", standing.idle_guarantee)]
    return {"parts": lay_out(parts, scale), "mark": _percent(guaranteed, scale) if guaranteed else None}


@register.inclusion_tag("components/meter.html")
def budget_meter(standing: QuotaUsage) -> dict[str, Any]:
    spent, allowed = round(standing.consumption.spent_hours), round(standing.budget_hours or 0)
    parts = [(f"{colour(standing.tenant)} own", "Spent", spent), ("idle", "Left", allowed - spent)]
    scale = max(spent, allowed)
    return {"parts": lay_out(parts, scale, "GPU-hours"), "mark": _percent(allowed, scale)}


@register.filter
def widest(branches: Iterable[Branch]) -> float:
    """One scale for a table, so that its bars can be compared."""
    return max((max(held.used, held.quota.guaranteed) for branch in branches for held in branch.standings), default=0)
