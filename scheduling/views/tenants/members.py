"""A tenant's page of members and team tokens, and the forms that cap or remove a member."""

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from scheduling.actions.tenants.people import list_tokens_created_in, list_tokens_sponsored_in, offboard_member
from scheduling.forms.tenants import LeaverForm, PersonCapForm, get_or_build_cap
from scheduling.models import Job
from scheduling.queries.quotas.person_usage import load_person_caps
from scheduling.views.tenants.tenant_pages import tenant_tabs_context
from tenants.access import actor_of
from tenants.actions.quotas.caps import set_person_cap
from tenants.actor import Actor, Role
from tenants.models import Tenant, User
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_tenant_or_404, render_form, takes_form
from tenants.views.tenants import last_lead_warnings


@require_safe
def people(request: HttpRequest, name: str) -> HttpResponse:
    actor, tenant = actor_of(request), get_tenant_or_404(request, name)
    caps, jobs = load_person_caps(actor, tenant), _unfinished_jobs(actor, tenant)
    members = tenant.memberships.select_related("user", "token").order_by("role", "user__username")
    context = {
        "members": [
            (member, jobs.get(member.user.username, 0), caps.cap_on(member.user.username)) for member in members
        ],
        "admins_cap": caps.person_limit,
        "everyones_cap": caps.lead_caps.get(None),
        "named_caps": sorted((username, gpus) for username, gpus in caps.lead_caps.items() if username),
        "tokens": tenant.tokens.visible_to(actor).live(timezone.now()).select_related("sponsor"),
    }
    return render(request, "tenants/members.html", tenant_tabs_context(request, tenant) | context)


@takes_form
def set_cap(request: HttpRequest, name: str) -> HttpResponse:
    actor, tenant = actor_of(request), get_tenant_or_404(request, name, Role.LEAD)
    username, caps = request.GET.get("username", ""), load_person_caps(actor, tenant)
    shown = get_or_build_cap(tenant, User.objects.filter(username=username).first() if username else None)
    form = PersonCapForm(form_data(request), shown, username=username)
    back = reverse("team-people", args=[name])
    if form.is_valid():
        with form.showing_refusals():
            with form.unchanged(), confirming(request, _replacing_cap(form)):
                cap = set_person_cap(tenant, form.values(), actor=actor)
            messages.success(
                request, f"Capped {cap} at {cap.gpus:,} GPU{pluralize(cap.gpus)}." if cap else "No cap now."
            )
            return redirect(back)
    intro = "Running jobs carry on, and further ones wait until they fit under the cap."
    if caps.person_limit:
        intro += f" An admin allows each person {caps.person_limit:,} at most."
    return render_form(request, form, title=f"Cap per person in {tenant}", submit="Save cap", back=back, intro=intro)


def _replacing_cap(form: PersonCapForm) -> Question | None:
    """Returns a question if the form's name was changed to someone who has a cap, which the form did not show."""
    username, gpus = User.objects.resolve_username(form.cleaned_data["username"]), form.cleaned_data["gpus"]
    other = form.row.tenant.person_caps.filter(user__username=username or None).exclude(pk=form.row.pk).first()
    if other is None or str(other.gpus) == gpus:
        return None
    return Question(
        f"Replace the cap of {other}?", [f"It is {other.gpus:,} now, and would be {gpus or 'removed'}."], "Replace cap"
    )


@takes_form
def leaver(request: HttpRequest, name: str, pk: int) -> HttpResponse:
    """Shows and handles the form that removes a member, with their jobs and tokens."""
    actor, tenant = actor_of(request), get_tenant_or_404(request, name, Role.LEAD)
    held = get_object_or_404(tenant.memberships.all(), pk=pk)
    user, form = held.user, LeaverForm(form_data(request))
    back = reverse("team-people", args=[name])
    if form.is_valid():
        with form.showing_refusals():
            if actor.is_admin and (effects := last_lead_warnings([held])):  # anyone else is refused
                confirm(request, Question(f"Remove {user} from {tenant}?", effects, "Remove"))
            offboard_member(tenant, user.username, form.values(), actor=actor)
            messages.success(request, f"{user.username} is no longer in {tenant}.")
            return redirect("teams" if user.pk == actor.user_id else back)
    jobs = _unfinished_jobs(actor, tenant).get(user.username, 0)
    tokens = list(list_tokens_created_in(user.username, tenant, actor).values_list("name", flat=True))
    intro = (
        f"They have {jobs or 'no'} unfinished job{pluralize(jobs)} here, and made "
        + (f"the service token{pluralize(tokens)} {', '.join(tokens)}." if tokens else "none of its service tokens.")
        + " Their personal tokens lose this role at once, and the team's tokens and webhooks that they sponsor stop."
    )
    if sponsored := ", ".join(list_tokens_sponsored_in(user.username, tenant, actor).values_list("name", flat=True)):
        intro += f" The tokens that would stop: {sponsored}."
    if held.group_role:
        intro += " A group gives them their role, so they are back at their next sign-in unless they leave it."
    return render_form(
        request, form, title=f"Remove {user.username} from {tenant}", submit="Remove", back=back, intro=intro
    )


def _unfinished_jobs(actor: Actor, tenant: Tenant) -> dict[str, int]:
    jobs = Job.objects.visible_to(actor).unfinished().filter(tenant__in=tenant.subtree())
    return dict(jobs.order_by().values_list("owner__username").annotate(Count("pk")))
