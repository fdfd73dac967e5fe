"""The usage and queue-wait pages, the jobs behind their figures, and their CSV files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.conf import settings
from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import path, reverse
from django.utils import timezone
from django.utils.http import urlencode
from django.views.decorators.http import require_safe

from scheduling.forms.filters import PeriodForm, as_parameters
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.reports.export import UsageExportSpec, WaitsExportSpec, stream_usage_csv, stream_waits_csv
from scheduling.reports.labels import HEADINGS, SIZES, describe_label
from scheduling.reports.records import with_job_names
from scheduling.reports.scope import (
    CAUSES,
    DEFAULT_PERIOD,
    ReportScope,
    ScopeSpec,
    UsageSpec,
    WaitsSpec,
    list_reported_tenants,
    read_scope,
)
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from scheduling.views.reports.usage_rows import Links, draft_request_reason, usage_rows, wait_rows
from tenants.access import actor_of
from tenants.actor import Role
from tenants.errors import Invalid
from tenants.models import Pool, Tier
from tenants.views.pages import PAGE_SIZE, is_htmx, render_large, wants_live_part

PERIODS = {"24h": "24 hours", "3d": "3 days", "7d": "7 days", "14d": "14 days", "30d": "30 days", "90d": "90 days"}
TABS = {name: HEADINGS[name] for name in ("tenant", "person", "pool", "tier", "size")} | {"time": "Time"}
SPECS: dict[str, type[ScopeSpec]] = {"usage": UsageSpec, "waits": WaitsSpec}
CONTROLS = ("period", "start", "end", "pool", "tenant", "tier", "size")  # other filters come from links

Figures = Callable[[HttpRequest, ReportScope, Links], dict[str, Any]]


def _usage(request: HttpRequest, scope: ReportScope, links: Links) -> dict[str, Any]:
    usage, by = measure_usage(scope), _tab(request, scope)
    rows = usage_rows(usage, by, links)
    budgets = [
        quota_usage
        for quota_usage in (list_quota_usage(scope.actor, scope.now) if scope.tenant else ())
        if quota_usage.tenant == scope.tenant
        and quota_usage.budget_hours is not None
        and scope.pool in (None, quota_usage.pool)
    ]
    found = {"usage": usage, "stops": usage_rows(usage, "stop", links), "budgets": budgets}
    return found | {"by": by, "heading": TABS[by], "rows": rows, "page": _paged(request, rows)}


def _waits(request: HttpRequest, scope: ReportScope, links: Links) -> dict[str, Any]:
    waits, by = measure_waits(scope), _tab(request, scope)
    rows = wait_rows(waits, by, links)
    found = {"waits": waits, "by": by, "heading": TABS[by], "rows": rows, "page": _paged(request, rows)}
    if scope.tenant and scope.tenant.is_team and scope.actor.has_role(Role.LEAD, scope.tenant.pk):
        suggested = {
            "reason": draft_request_reason(waits, measure_usage(scope)),
            "pool": scope.pool.name if scope.pool else "",
        }
        query = urlencode({name: value for name, value in suggested.items() if value})
        found["ask_url"] = f"{reverse('request-new', args=[scope.tenant.name])}?{query}"
    return found


def _usage_jobs(request: HttpRequest, scope: ReportScope, links: Links) -> dict[str, Any]:
    usage = measure_usage(scope)
    page = _paged(request, usage.jobs)
    return {"usage": usage, "page": page, "rows": list(with_job_names(list(page), scope))}


def _waits_jobs(request: HttpRequest, scope: ReportScope, links: Links) -> dict[str, Any]:
    waits = measure_waits(scope)
    page = _paged(request, waits.each)
    return {"waits": waits, "page": page, "rows": list(with_job_names(list(page), scope))}


@require_safe
def report(request: HttpRequest, subject: str, template: str, figures: Figures) -> HttpResponse:
    """Renders one of the report pages. `figures` computes its context for the scope in the URL."""
    actor, params = actor_of(request), _query_params(request, SPECS[subject])
    period = params.get("period", DEFAULT_PERIOD)
    context: dict[str, Any] = {
        "params": params,
        "dates": PeriodForm(initial=params),
        "period": period,
        "periods": {**PERIODS, period: PERIODS.get(period, period)},
        "pools": Pool.objects.all(),
        "tenants": list_reported_tenants(actor),
        "tiers": Tier.objects.all(),
        "sizes": SIZES,
        "chips": _chips(params),
        "tabs": TABS,
        "causes": CAUSES,
        "currency": settings.FAIRWAY_CURRENCY,
    }
    try:
        scope = read_scope(as_parameters(params), actor, timezone.now(), SPECS[subject])
    except Invalid as fault:
        context["problems"] = fault.problems
        status = 200 if is_htmx(request) else fault.status  # htmx would not show a 400
        return render(
            request, "reports/problems.html" if wants_live_part(request) else template, context, status=status
        )
    context["dates"] = PeriodForm(initial={"start": scope.period.start} | params)
    links = Links(subject, params, scope, tab=request.GET.get("by", ""))
    with timezone.override(scope.period.zone):
        context |= {"scope": scope, "links": links, "teams": {team.name: team for team in scope.teams.values()}}
        return render_large(request, template, context | figures(request, scope, links))


@require_safe
def export(
    request: HttpRequest, spec: type[ScopeSpec], write: Callable[[ReportScope], StreamingHttpResponse]
) -> StreamingHttpResponse:
    """Streams a report's table as CSV."""
    return write(read_scope(as_parameters(_query_params(request, spec)), actor_of(request), timezone.now(), spec))


def _query_params(request: HttpRequest, spec: type[ScopeSpec]) -> dict[str, str]:
    return {name: value for name in spec().get_fields() if (value := request.GET.get(name, "").strip())}


def _chips(params: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Returns the name, value and label of each filter that has no control of its own."""
    return [
        (name, value, f"{name.replace('_', ' ').capitalize()}: {describe_label(name, value)}")
        for name, value in params.items()
        if name not in CONTROLS
    ]


def _tab(request: HttpRequest, scope: ReportScope) -> str:
    params = request.GET.get("by", "")
    return params if params in TABS else "person" if scope.tenant and scope.tenant.is_team else "tenant"


def _paged(request: HttpRequest, rows: Sequence[Any]) -> Page[Any]:
    return Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def _report_route(address: str, name: str, figures: Figures) -> Any:
    options = {"subject": name.partition("-")[0], "template": f"reports/{name.replace('-', '_')}.html"}
    return path(address, report, options | {"figures": figures}, name=name)


urlpatterns = [
    _report_route("usage/", "usage", _usage),
    _report_route("usage/jobs/", "usage-jobs", _usage_jobs),
    path("usage/export/", export, {"spec": UsageExportSpec, "write": stream_usage_csv}, name="usage-export"),
    _report_route("waits/", "waits", _waits),
    _report_route("waits/jobs/", "waits-jobs", _waits_jobs),
    path("waits/export/", export, {"spec": WaitsExportSpec, "write": stream_waits_csv}, name="waits-export"),
]
