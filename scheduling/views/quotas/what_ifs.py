"""The panel on a request's page that shows an admin what granting the amounts in the form would do."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone

from scheduling.actions.tenants.what_ifs import request_what_if
from scheduling.queries.quotas.request_review import review_request
from scheduling.reports.scope import read_scope
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from tenants.access import actor_of
from tenants.actions.quotas.requests import get_approved_amounts
from tenants.actor import Actor
from tenants.errors import Conflict, Invalid
from tenants.models import QuotaRequest
from tenants.views.pages import get_admin_actor, is_htmx, takes_form


@takes_form
def what_if(request: HttpRequest, pk: int) -> HttpResponse:
    """Renders the panel. A POST also starts a replay of the cluster's history with the grant."""
    quota_request = get_object_or_404(QuotaRequest.objects.visible_to(actor_of(request)), pk=pk)
    actor, typed = get_admin_actor(request), _amounts_in(request.POST or request.GET)
    if request.method == "POST":
        try:
            request_what_if(quota_request, typed, actor=actor, afresh="afresh" in request.POST)
        except (Invalid, Conflict):
            if not is_htmx(request):  # the panel itself says what is wrong
                raise
        if not is_htmx(request):
            return redirect(f"{reverse('request', args=[pk])}?{urlencode(typed)}")
    return render(
        request, "quotas/what_if.html", {"quota_request": quota_request, **_review_context(quota_request, typed, actor)}
    )


def evidence(request: HttpRequest, quota_request: QuotaRequest) -> dict[str, Any]:
    """Returns the panel's context for a full page load. It is empty for an htmx refresh, and for all but admins."""
    actor = actor_of(request)
    if not actor.is_admin or is_htmx(request):
        return {}
    found = _review_context(quota_request, _amounts_in(request.POST or request.GET), actor)
    if quota_request.state == QuotaRequest.State.PENDING:
        scope = read_scope(
            {"tenant": quota_request.tenant.name, "pool": quota_request.pool.name}, actor, timezone.now()
        )
        found |= {"scope": scope, "usage": measure_usage(scope), "waits": measure_waits(scope)}
    return found


def _amounts_in(data: Mapping[str, Any]) -> dict[str, str]:
    return {name: data[name] for name in ("guaranteed", "limit") if data.get(name, "").strip()}


def _review_context(quota_request: QuotaRequest, typed: Mapping[str, str], actor: Actor) -> dict[str, Any]:
    if quota_request.state != QuotaRequest.State.PENDING:
        given = getattr(quota_request, "grant", quota_request)
        return {"review": review_request(quota_request, given.guaranteed, given.limit, timezone.now(), actor=actor)}
    try:
        return {
            "review": review_request(
                quota_request, *get_approved_amounts(quota_request, typed), timezone.now(), actor=actor
            )
        }
    except Invalid as fault:
        return {"amount_problem": fault.detail}
