"""Tags and filters for the fairness report."""

from collections.abc import Sequence

from django import template

from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Markup, Series
from scheduling.models import Attempt
from scheduling.reports.fairness.shares import Share
from tenants.templatetags.ui import colour

register = template.Library()

MAX_BARS = 8  # the table below the chart has every tenant


@register.simple_tag
def shares_chart(shares: Sequence[Share]) -> Markup:
    shown, names_pool = shares[:MAX_BARS], len({share.pool for share in shares}) > 1
    rows = [
        Row(f"{each.pool} {each.tenant}" if names_pool else each.tenant.name, colour(each.tenant)) for each in shown
    ]
    series = [
        Series("Held", [share.held for share in shown], "series-plain"),
        Series("Entitled to", [share.entitled for share in shown], "series-plain", marked=True),
    ]
    return bars("GPU-hours held against entitlement", rows, series, scales.Unit("GPU-hours"))


@register.filter
def signed_percent(ratio: float | None) -> str:
    return "–" if ratio is None else f"{round(100 * ratio):+,}%".replace("-", "−").replace("+0%", "0%")


@register.filter
def rule_name(reason: str) -> str:
    return str(dict(Attempt.Reason.choices).get(reason, reason)).capitalize()
