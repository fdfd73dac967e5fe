"""The usage and queue-wait pages."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.accounting.scope import DEFAULT_PERIOD, Scope, ScopeSpec, read_scope
from scheduling.accounting.usage import measure_usage
from scheduling.accounting.waits import measure_waits
from tenants.access import actor_of
from tenants.errors import Invalid
from tenants.models import Pool, Tenant
from tenants.views.pages import render_live

PERIODS = {"24h": "24 hours", "3d": "3 days", "7d": "7 days", "14d": "14 days", "30d": "30 days", "90d": "90 days"}


@require_safe
def usage(request: HttpRequest) -> HttpResponse:
    return _page(request, "usage", measure_usage)


@require_safe
def waits(request: HttpRequest) -> HttpResponse:
    return _page(request, "waits", measure_waits)


def _page(request: HttpRequest, name: str, measure: Callable[[Scope], object]) -> HttpResponse:
    actor, template = actor_of(request), f"usage/{name}.html"
    asked = {field: request.GET[field] for field in ScopeSpec().get_fields() if request.GET.get(field)}
    period = asked.get("period", DEFAULT_PERIOD)
    context: dict[str, Any] = {
        "asked": asked,
        "period": period,
        "periods": {**PERIODS, period: PERIODS.get(period, period)},
        "pools": Pool.objects.all(),
        "tenants": Tenant.objects.visible_to(actor),
    }
    try:
        scope = read_scope(asked, actor, timezone.now())
    except Invalid as fault:
        return render(request, template, context | {"problems": fault.problems}, status=fault.status)
    return render_live(request, template, context | {"scope": scope, name: measure(scope)})
