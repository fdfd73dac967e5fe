"""Tags that draw the meters, budget chart and request progress on a team's pages."""

from collections.abc import Sequence
from typing import Any

from django import template
from django.utils import dateformat, timezone

from scheduling.charts import scales
from scheduling.charts.frame import Markup, Series
from scheduling.charts.timeline import Slot, lines
from scheduling.queries.quotas.burn_down import STEPS, BurnDown
from scheduling.queries.quotas.grants import list_request_stages
from scheduling.queries.quotas.person_usage import CapUsage, PersonUsage
from scheduling.templatetags.meters import lay_out
from tenants.actions.quotas.requests import OPEN_OR_GRANTED
from tenants.actor import Actor, Role
from tenants.models import QuotaRequest, Tenant
from tenants.templatetags.ui import colour

register = template.Library()

DATED_FROM_S = 3 * 86_400  # a shorter window is labelled with times of day


@register.inclusion_tag("components/meter.html")
def person_meter(person_usage: PersonUsage, people: Sequence[PersonUsage], tenant: Tenant) -> dict[str, Any]:
    """Draws one person's GPUs against those of the heaviest user, who must be first in `people`."""
    parts = [
        (f"{colour(tenant)} own", "Inside the guarantee", person_usage.guaranteed),
        (f"{colour(tenant)} borrowed", "Borrowed", person_usage.borrowed),
    ]
    return {"parts": lay_out(parts, people[0].used)}


@register.inclusion_tag("components/meter.html")
def cap_meter(use: CapUsage, tenant: Tenant) -> dict[str, Any]:
    used = min(100, round(100 * use.used / use.cap))
    return {"parts": lay_out([(f"{colour(tenant)} own", "Used", used), ("idle", "Left", 100 - used)], 100, "per cent")}


@register.simple_tag
def burn_down_chart(burn: BurnDown) -> Markup:
    past, ahead = ([max(0, one.left_hours) for one in part] for part in (burn.past, burn.ahead))
    gap = [None] * STEPS
    series = [Series("Left", [*past, *gap]), Series("At the present rate", [*gap, *ahead], "series-1", marked=True)]
    moments = [timezone.localtime(one.at) for one in (*burn.past, *burn.ahead[1:])]
    label = "j M" if burn.usage.quota.budget.window_s >= DATED_FROM_S else "H:i"
    slots = [
        Slot(
            dateformat.format(at, "D j M, H:i T"),
            "Now" if index == STEPS else "" if index % (STEPS // 2) else dateformat.format(at, label),
        )
        for index, at in enumerate(moments)
    ]
    return lines(f"Budget left in {burn.usage.pool}", slots, series, scales.Unit("GPU-hours left"))


@register.inclusion_tag("quotas/stages.html")
def request_progress(quota_request: QuotaRequest, actor: Actor) -> dict[str, Any]:
    renewal = quota_request.renewals.filter(state__in=OPEN_OR_GRANTED).first()
    can_be_renewed = (
        quota_request.state in OPEN_OR_GRANTED
        and hasattr(quota_request, "grant")
        and quota_request.grant.ends_at
        and not (renewal or quota_request.tenant.removed_at)
    )
    return {
        "quota_request": quota_request,
        "stages": list_request_stages(actor, quota_request, timezone.now()),
        "renewal": renewal,
        "may_renew": can_be_renewed and actor.has_role(Role.LEAD, quota_request.tenant_id),
    }
