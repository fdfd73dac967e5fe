"""The fairness report, and the list of preemptions behind it."""

from sys import maxsize
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.forms.filters import as_parameters
from scheduling.models import Attempt
from scheduling.reports.archive.selection import get_retention_cutoff
from scheduling.reports.fairness.report import FairnessSpec, StopsSpec, build_fairness_report, list_stops
from scheduling.reports.scope import DEFAULT_PERIOD
from tenants.errors import Invalid
from tenants.models import Pool, Tenant
from tenants.specs.base import StrictSerializer
from tenants.views.pages import get_admin_actor, paginate_long, render_live

PERIODS = {"24h": "24 hours", "7d": "7 days", "14d": "14 days", "30d": "30 days", "90d": "90 days"}
MAX_PREEMPTION_GROUPS, MAX_ROWS = 12, 50


@require_safe
def report(request: HttpRequest) -> HttpResponse:
    actor, context = get_admin_actor(request), _filters(request, FairnessSpec())
    try:
        found = build_fairness_report(as_parameters(context["params"]), actor, timezone.now())
    except Invalid as fault:
        return render(
            request, "reports/fairness/report.html", context | {"problems": fault.problems}, status=fault.status
        )
    teams = [share for share in found.shares if share.tenant.is_team]
    context |= {
        "report": found,
        "team_shares": teams,
        "under": [share for share in teams if share.verdict == "under"],
        "over": [share for share in teams if share.verdict == "over"],
        "heavy": [each for each in found.resources_per_gpu if each.is_heavy],
        "runs": sum(team.runs for team in found.evictions),
        "evicted": sum(team.evicted for team in found.evictions),
        "top_groups": found.preemption_groups[:MAX_PREEMPTION_GROUPS],
        "max_rows": maxsize if "all" in request.GET else MAX_ROWS,
    }
    return render_live(request, "reports/fairness/report.html", context)


@require_safe
def stops(request: HttpRequest) -> HttpResponse:
    actor, context = get_admin_actor(request), _filters(request, StopsSpec())
    rules = [(reason.value, reason.label) for reason in Attempt.PREEMPTION_REASONS]
    context |= {"teams": Tenant.objects.teams(), "rules": rules}
    try:
        found = list_stops(as_parameters(context["params"]), actor, timezone.now())
    except Invalid as fault:
        return render(
            request, "reports/fairness/stops.html", context | {"problems": fault.problems}, status=fault.status
        )
    context |= {"page": paginate_long(request, found), "removed_until": get_retention_cutoff()}
    return render_live(request, "reports/fairness/stops.html", context)


def _filters(request: HttpRequest, spec: StrictSerializer) -> dict[str, Any]:
    params = {name: request.GET[name] for name in spec.get_fields() if request.GET.get(name)}
    period = params.get("period", DEFAULT_PERIOD)
    periods = {**PERIODS, period: PERIODS.get(period, period)}
    return {"params": params, "period": period, "periods": periods, "pools": Pool.objects.all()}
