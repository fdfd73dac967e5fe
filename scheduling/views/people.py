"""One person, with all that removing them would end."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from scheduling.actions.people import jobs_of, remove_person, team_tokens_of
from tenants.access import actor_of
from tenants.forms.people import RemovalForm
from tenants.models import User
from tenants.views.pages import page_of, posted, takes_form
from tenants.views.people import person_for


@takes_form
def person_detail(request: HttpRequest, pk: int) -> HttpResponse:
    person, actor = person_for(request, pk), actor_of(request)
    form = RemovalForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            remove_person(person, form.values(), actor=actor)
            messages.success(request, f"{person} is removed.")
            return redirect("person", pk)
    other_admins = User.objects.filter(is_superuser=True, is_active=True).exclude(pk=pk)
    context = {
        "person": person,
        "form": form,
        "is_last_admin": person.is_superuser and not other_admins.exists(),
        "memberships": person.memberships.select_related("tenant").order_by("tenant__name"),
        "page": page_of(request, jobs_of(person, actor).select_related("tenant")),
        "team_tokens": team_tokens_of(person, actor).select_related("tenant"),
        "own_tokens": person.tokens.live(timezone.now()).count(),
    }
    return render(request, "scheduling/person.html", context)
