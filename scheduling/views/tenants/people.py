"""An admin's page of one person, with the form that removes them from the portal."""

from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from scheduling.actions.tenants.people import (
    list_created_team_tokens,
    list_sponsored_tokens,
    list_unfinished_jobs,
    remove_person,
)
from scheduling.views.jobs.confirmation import question_listing_jobs
from tenants.access import actor_of
from tenants.actions.access.people import is_last_admin
from tenants.actor import Actor
from tenants.formats.wording import join_truncated
from tenants.forms.people import RemovalForm
from tenants.models import User
from tenants.views.confirmation import Question, confirm
from tenants.views.pages import form_data, paginate, takes_form
from tenants.views.people import get_person_or_404
from tenants.views.tenants import last_lead_warnings


@takes_form
def person_detail(request: HttpRequest, pk: int) -> HttpResponse:
    person, actor = get_person_or_404(request, pk), actor_of(request)
    form = RemovalForm(form_data(request))
    if form.is_valid():
        with form.showing_refusals():
            confirm(request, _question(person, form.values(), actor))
            remove_person(person, form.values(), actor=actor)
            messages.success(request, f"{person} is removed.")
            return redirect("person", pk)
    context = {
        "person": person,
        "form": form,
        "is_last_admin": is_last_admin(list(User.objects.filter(is_superuser=True)), person),
        "memberships": person.memberships.select_related("tenant").order_by("tenant__name"),
        "page": paginate(request, list_unfinished_jobs(person, actor).select_related("tenant")),
        "team_tokens": list_created_team_tokens(person, actor).select_related("tenant"),
        "own_tokens": person.tokens.live(timezone.now()).count(),
    }
    return render(request, "accounts/person.html", context)


def _question(person: User, asked: Mapping[str, Any], actor: Actor) -> Question:
    held = list(person.memberships.select_related("tenant").order_by("pk"))
    effects = ["Their sessions, password and personal tokens end at once."] if person.is_active else []
    if held:
        roles = join_truncated([f"{each.role} in {each.tenant}" for each in held])
        effects += [
            f"They lose their roles, which restoring them does not bring back: {roles}.",
            *last_lead_warnings(held),
        ]
    made, sponsored = list_created_team_tokens(person, actor), list_sponsored_tokens(person, actor)
    outcomes = {"are revoked": made, "stop until a lead takes them over": sponsored.exclude(creator=person)}
    for outcome, tokens in ({"get you as their sponsor": sponsored} if asked["keep_team_tokens"] else outcomes).items():
        if names := [token.name for token in tokens.order_by("pk")]:
            effects.append(f"These team tokens {outcome}: {join_truncated(names)}.")
    if asked["keep_jobs"]:
        return Question(f"Remove {person}?", [*effects, "Their jobs carry on."], "Remove")
    return question_listing_jobs(
        f"Remove {person}?", [*effects, "Their jobs are cancelled."], "Remove", list_unfinished_jobs(person, actor)
    )
