"""The list of quota requests, and the page on which one is decided, with its what-if panel."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.db.models import Case, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from scheduling.actions.tenants.what_ifs import request_what_if
from scheduling.queries.quotas.quota_usage import list_quota_usage
from scheduling.queries.quotas.request_review import review_pending_requests, review_request
from scheduling.reports.scope import read_scope
from scheduling.reports.usage import measure_usage
from scheduling.reports.waits import measure_waits
from tenants.access import actor_of
from tenants.actions.quotas.requests import approve_request, get_approved_amounts, refuse_request, withdraw_request
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Invalid
from tenants.forms.filters import RequestFilter
from tenants.forms.tenant import DecisionForm
from tenants.models import QuotaRequest, Tenant
from tenants.views.confirmation import Question, confirming
from tenants.views.pages import form_data, get_admin_actor, is_htmx, paginate, prefilled, render_live, takes_form

State = QuotaRequest.State


@require_safe
def inbox(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    filters = RequestFilter(request.GET, actor)
    requests = QuotaRequest.objects.visible_to(actor).select_related("tenant", "pool", "grant")
    pending_first = requests.order_by(Case(When(state=State.PENDING, then=0), default=1), "-pk")
    page = paginate(request, filters.filter_queryset(pending_first))
    reviews = review_pending_requests(page, timezone.now(), actor=actor) if actor.is_admin else {}
    context = {
        "filters": filters,
        "page": page,
        "rows": [(quota_request, reviews.get(quota_request.pk)) for quota_request in page],
        "pending": requests.filter(state=State.PENDING).count(),
        "led": [] if actor.is_admin else Tenant.objects.visible_to(actor, Role.LEAD).not_removed(),
    }
    return render_live(request, "quotas/requests.html", context)


@takes_form
def request_detail(request: HttpRequest, pk: int) -> HttpResponse:
    actor, quota_request, now = actor_of(request), _find(request, pk), timezone.now()
    form = DecisionForm(
        form_data(request), **{"guaranteed": quota_request.guaranteed} | prefilled(request, "guaranteed", "limit")
    )
    if form.is_bound:
        get_admin_actor(request)
    if form.is_valid():
        with form.showing_refusals():
            _decide(request, quota_request, form)
            return redirect("request", pk)
    is_pending, key = quota_request.state == State.PENDING, (quota_request.tenant, quota_request.pool)
    is_own = quota_request.requester_id == actor.user_id
    context = {
        "quota_request": quota_request,
        "form": form if actor.is_admin and (is_pending or form.errors) else None,
        "is_own": is_own,
        "is_late": is_pending and quota_request.starts_at and quota_request.starts_at < now,
        # An admin cannot withdraw another's request here. Refusing it instead tells the team why.
        "may_withdraw": is_pending
        and (is_own if actor.is_admin else actor.has_role(Role.LEAD, quota_request.tenant_id)),
        "quota_usage": next((held for held in list_quota_usage(actor, now) if (held.tenant, held.pool) == key), None),
        **_what_if_context(request, quota_request),
    }
    return render_live(request, "quotas/request.html", context)


def _decide(request: HttpRequest, quota_request: QuotaRequest, form: DecisionForm) -> None:
    match request.POST.get("decision"):
        case "approve":
            approve_request(quota_request, form.values(), actor=actor_of(request))
        case "refuse":
            refuse_request(quota_request, {"note": form.cleaned_data["note"]}, actor=actor_of(request))
        case _:
            raise Invalid({"": "Choose to approve or to refuse."})


@require_POST
def withdraw(request: HttpRequest, pk: int) -> HttpResponse:
    effects, back = ["No admin can then approve it."], reverse("request", args=[pk])
    with confirming(request, Question("Withdraw this request?", effects, "Withdraw", back)):
        withdraw_request(_find(request, pk), actor=actor_of(request))
    messages.success(request, "The request is withdrawn.")
    return redirect("request", pk)


def _find(request: HttpRequest, pk: int) -> QuotaRequest:
    visible = QuotaRequest.objects.visible_to(actor_of(request))
    return get_object_or_404(visible.select_related("tenant", "pool__cluster", "grant"), pk=pk)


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


def _what_if_context(request: HttpRequest, quota_request: QuotaRequest) -> dict[str, Any]:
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
