"""The pages on which a lead asks for quota, and adds or changes members."""

from collections.abc import Iterable
from contextlib import nullcontext

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from tenants.access import actor_of
from tenants.actions.access import members
from tenants.actions.quotas.requests import request_quota
from tenants.actor import Role
from tenants.formats.wording import join_truncated
from tenants.forms.base import SpecForm
from tenants.forms.edits import SEEN
from tenants.forms.tenant import MemberForm, QuotaRequestForm, RoleForm
from tenants.models import Membership, Tenant, Token, User
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, get_tenant_or_404, prefilled, render_form, takes_form


@takes_form
def ask_for_quota(request: HttpRequest, name: str) -> HttpResponse:
    tenant = get_tenant_or_404(request, name, Role.LEAD)
    usual_pool = tenant.quotas.order_by("-guaranteed").values_list("pool__name", flat=True).first()
    suggested = {"pool": usual_pool} | prefilled(request, "pool", "reason")
    form = QuotaRequestForm(form_data(request), guaranteed="", **suggested)
    if form.is_valid():
        with form.showing_refusals():
            quota_request = request_quota(tenant, form.values(), actor=actor_of(request))
            messages.success(request, "Your request is in the admins' inbox.")
            return redirect("request", quota_request.pk)
    return render_form(
        request,
        form,
        title=f"Ask for quota for {tenant}",
        intro="What an admin grants is added to the present quota, and begins and ends by itself.",
        submit="Send request",
        back=reverse("tenant", args=[name]),
    )


@takes_form
def set_member(request: HttpRequest, name: str) -> HttpResponse:
    """Adds someone, or changes the role of the member whom the address names."""
    tenant, back = get_tenant_or_404(request, name, Role.LEAD), reverse("team-people", args=[name])
    shown, data = _named_member(request, tenant), form_data(request)
    form: SpecForm
    if shown:
        form = RoleForm(data, shown)
    else:
        form = MemberForm(data, **{"role": Role.MEMBER} | prefilled(request, "username", "role"))
    if form.is_valid():
        with form.showing_refusals():
            with form.unchanged() if isinstance(form, RoleForm) else nullcontext():
                saved = members.set_member(
                    tenant,
                    form.values(),
                    actor=actor_of(request),
                    check=lambda held, role: confirm(request, _demotion_question(held, role)),
                )
            messages.success(request, f"{saved.user} is a {saved.role} in {tenant}.")
            return redirect(back)
    title = f"Change the role of {shown}" if shown else f"Add someone to {tenant}"
    return render_form(request, form, title=title, submit="Save member", back=back)


def _named_member(request: HttpRequest, tenant: Tenant) -> Membership | None:
    """Returns the membership that the URL names. It is unsaved if the member was removed after the form was opened."""
    username = request.GET.get("username", "")
    if held := tenant.memberships.filter(user__username=username).first():
        return held
    user = User.objects.filter(username=username).first() if SEEN in (form_data(request) or ()) else None
    return Membership(tenant=tenant, user=user) if user else None


def _demotion_question(held: Membership, role: str) -> Question | None:
    if Role.highest([held.hand_role, role]) == role:
        return None
    effects = [f"{held.user} is a {held.hand_role} in {held.tenant} now, and would lose the rights of that role."]
    sponsored = Token.objects.live(timezone.now()).filter(tenant__in=held.tenant.subtree(), sponsor=held.user)
    if names := sorted(sponsored.values_list("name", flat=True)):
        effects.append(f"Tokens that they sponsor may stop until a lead takes them over: {join_truncated(names)}.")
    if held.group_role != Role.LEAD:
        effects += last_lead_warnings([held])
    return Question(f"Make {held.user} a {role}?", effects, "Change role")


def last_lead_warnings(memberships: Iterable[Membership]) -> list[str]:
    """Returns a warning if the end of these roles leaves any tenant with no lead."""
    with transaction.atomic():
        tenants = [each.tenant for each in memberships if members.is_last_lead(each)]
    names = join_truncated(tenants)
    text = f"They are the last lead of {names}. Until there is another, only an admin can add people there."
    return [text] if tenants else []
