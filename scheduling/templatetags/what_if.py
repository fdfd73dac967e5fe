"""The tag that charts each team's simulated waits with and without a grant."""

from django import template

from scheduling.charts import scales
from scheduling.charts.bars import Row, bars
from scheduling.charts.frame import Markup, Series
from scheduling.queries.quotas.request_review import RequestReview
from tenants.templatetags.ui import colour

register = template.Library()

MAX_BARS = 5  # the table below the chart has every team


@register.simple_tag
def waits_compared(review: RequestReview) -> Markup:
    shown = review.team_rows[:MAX_BARS]
    series = [
        Series("Without the grant", [team["before"]["mean_wait_s"] for _, team in shown], "series-plain", marked=True),
        Series("With it", [team["after"]["mean_wait_s"] for _, team in shown], "series-plain"),
    ]
    rows = [Row(tenant.name, colour(tenant)) for tenant, _ in shown]
    return bars("Simulated waits by team", rows, series, scales.duration("Mean wait of a job, simulated"))
