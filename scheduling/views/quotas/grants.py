"""A tenant's page of budgets, grants and requests, and the form that renews a grant."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.forms.tenants import RenewalForm
from scheduling.queries.quotas.burn_down import list_burn_downs
from scheduling.queries.quotas.grants import preview_grant_expiries
from scheduling.views.tenants.tenant_pages import tenant_tabs_context
from tenants.access import actor_of
from tenants.actions.quotas.requests import renew_grant
from tenants.actor import Role
from tenants.models import QuotaRequest
from tenants.views.pages import form_data, get_tenant_or_404, render_form, takes_form

RECENT_REQUESTS = 5


@require_safe
def grants(request: HttpRequest, name: str) -> HttpResponse:
    actor, tenant, now = actor_of(request), get_tenant_or_404(request, name), timezone.now()
    context = {
        "expiries": list(preview_grant_expiries(actor, tenant, now)),
        "burn_downs": list_burn_downs(actor, tenant, now),
        "grants": [
            (grant, "active" if grant.covers(now) else "scheduled")
            for grant in tenant.grants.unexpired(now).select_related("pool").order_by("starts_at")
        ],
        "requests": tenant.quota_requests.select_related("pool")[:RECENT_REQUESTS],
    }
    return render(request, "quotas/grants.html", tenant_tabs_context(request, tenant) | context)


@takes_form
def renew(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    quota_request = get_object_or_404(QuotaRequest.objects.visible_to(actor), pk=pk)
    actor.require(Role.LEAD, quota_request.tenant_id)
    form = RenewalForm(form_data(request), reason=quota_request.reason)
    if form.is_valid():
        with form.showing_refusals():
            renewal = renew_grant(quota_request, form.values(), actor=actor)
            messages.success(request, "Your request is in the admins' inbox.")
            return redirect("request", renewal.pk)
    return render_form(
        request,
        form,
        title=f"Renew the grant of {quota_request.tenant} in {quota_request.pool}",
        intro="This asks an admin for what was granted, from the moment that it ends.",
        submit="Send request",
        back=reverse("team-grants", args=[quota_request.tenant.name]),
    )
