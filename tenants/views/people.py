"""The admin's pages that list people, issue passwords and edit accounts."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from tenants.access import actor_of
from tenants.actions.access.accounts import change_person, restore_person
from tenants.actions.access.people import issue_password
from tenants.formats.wording import join_truncated
from tenants.forms.filters import PeopleFilter
from tenants.forms.people import PersonChangeForm
from tenants.forms.tenant import PersonForm
from tenants.models import Membership, User
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, get_admin_actor, paginate, render_form, render_live, takes_form


@require_safe
def people(request: HttpRequest) -> HttpResponse:
    get_admin_actor(request)
    filters = PeopleFilter(request.GET)
    roles = Prefetch("memberships", Membership.objects.select_related("tenant").order_by("tenant__name"))
    found = filters.filter_queryset(User.objects.order_by("-is_active", "username").prefetch_related(roles))
    return render_live(request, "accounts/people.html", {"filters": filters, "page": paginate(request, found)})


@takes_form
def new_password(request: HttpRequest) -> HttpResponse:
    actor, back = get_admin_actor(request), reverse("people")
    username = request.GET.get("username", "").replace("\0", "")
    form = PersonForm(
        form_data(request), username=username, admin=User.objects.filter(username=username, is_superuser=True).exists()
    )
    if form.is_valid():
        with form.showing_refusals():
            user, password = issue_password(
                form.values(), actor=actor, check=lambda old, new: confirm(request, _password_question(old, new))
            )
            if user.pk == actor.user_id:
                request.user = user
                update_session_auth_hash(request, user)
            context = {"title": f"Password for {user}", "secret": password, "back": back}
            return render(request, "accounts/secret.html", context)
    intro = "A password is generated and shown once. The person can change it after signing in."
    return render_form(request, form, title="Issue a password", intro=intro, submit="Issue password", back=back)


def _password_question(old: User, new: User) -> Question | None:
    """Returns the confirmation for a new password, or None for someone who cannot sign in yet and so loses nothing."""
    effects = []
    if old.has_usable_password():
        effects.append(f"{old} has an account already. Their password stops working, and they are signed out.")
    elif old.uses_sso:
        effects.append(
            f"{old} has an account already, by single sign-on. Whoever has the password signs in as them too."
        )
    if old.is_superuser and not new.is_superuser:
        effects.append(f"{old} stops being an admin.")
    if not effects:
        return None
    if new.is_superuser:
        effects.append("They are an admin." if old.is_superuser else "They become an admin.")
    if roles := [f"{each.role} in {each.tenant}" for each in old.memberships.select_related("tenant").order_by("pk")]:
        effects.append(f"Their roles: {join_truncated(roles)}.")
    return Question(f"Issue a new password for {old}?", effects, "Issue password")


def get_person_or_404(request: HttpRequest, pk: int) -> User:
    get_admin_actor(request)
    return get_object_or_404(User, pk=pk)


@takes_form
def edit(request: HttpRequest, pk: int) -> HttpResponse:
    person, back = get_person_or_404(request, pk), reverse("person", args=[pk])
    # The subject comes from the row and not from the URL, where a crafted link could supply an attacker's.
    claimed = person.sso_claim.get("subject") if "claim" in request.GET else None
    form = PersonChangeForm(form_data(request), person, **({"sso_subject": claimed} if claimed else {}))
    if form.is_valid():
        with form.showing_refusals():
            with form.unchanged():
                saved = change_person(person, form.values(), actor=actor_of(request))
                confirm(request, _account_question(form.row, saved))
            messages.success(request, f"Saved {person}.")
            return redirect(back)
    return render_form(request, form, title=f"Edit {person}", submit="Save", back=back)


def _account_question(old: User, new: User) -> Question | None:
    effects = []
    if old.is_superuser and not new.is_superuser:
        effects.append(f"{old} stops being an admin.")
    if old.uses_sso and old.sso_subject != new.sso_subject:
        effects.append(
            f"The identity {old.sso_subject} no longer signs in as {old}, and the roles from its groups end."
        )
    if old.has_usable_password() and not new.has_usable_password():
        effects.append("Their password stops working, and they are signed out.")
    return Question(f"Take access away from {old}?", effects, "Save") if effects else None


@require_POST
def restore(request: HttpRequest, pk: int) -> HttpResponse:
    person = restore_person(get_person_or_404(request, pk), actor=actor_of(request))
    messages.success(request, f"{person} is restored, without the roles, password and tokens that they had.")
    return redirect("person", pk)
