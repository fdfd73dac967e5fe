"""The pages that file, decide and withdraw requests for a new team."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from tenants.access import actor_of
from tenants.actions.team_requests import approve_team_request, refuse_team_request, request_team, withdraw_team_request
from tenants.errors import Invalid
from tenants.forms.people import TeamDecisionForm, TeamRequestForm
from tenants.models import TeamRequest
from tenants.views.confirmation import Question, confirming
from tenants.views.pages import form_data, get_admin_actor, render_form, render_live, takes_form


@takes_form
def ask(request: HttpRequest) -> HttpResponse:
    form = TeamRequestForm(form_data(request))
    if form.is_valid():
        with form.showing_refusals():
            team_request = request_team(form.values(), actor=actor_of(request))
            messages.success(request, "Your request is in the admins' inbox.")
            return redirect("team-request", team_request.pk)
    intro = "If an admin approves, you become its lead: you can then add people and ask for quota."
    return render_form(
        request, form, title="Ask for a new team", intro=intro, submit="Send request", back=reverse("requests")
    )


@takes_form
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    actor, team_request = actor_of(request), _find(request, pk)
    form = TeamDecisionForm(form_data(request), name=team_request.name)
    if form.is_bound:
        get_admin_actor(request)
    if form.is_valid():
        with form.showing_refusals():
            _decide(request, team_request, form)
            return redirect("team-request", pk)
    is_pending = team_request.state == TeamRequest.State.PENDING
    context = {
        "team_request": team_request,
        "form": form if actor.is_admin and (is_pending or form.errors) else None,
        "is_own": team_request.requester_id == actor.user_id,
    }
    return render_live(request, "tenants/team_request.html", context)


def _decide(request: HttpRequest, team_request: TeamRequest, form: TeamDecisionForm) -> None:
    match request.POST.get("decision"):
        case "approve":
            approve_team_request(team_request, form.values(), actor=actor_of(request))
        case "refuse":
            refuse_team_request(team_request, {"note": form.cleaned_data["note"]}, actor=actor_of(request))
        case _:
            raise Invalid({"": "Choose to approve or to refuse."})


@require_POST
def withdraw(request: HttpRequest, pk: int) -> HttpResponse:
    effects, back = ["No admin can then approve it."], reverse("team-request", args=[pk])
    with confirming(request, Question("Withdraw this request?", effects, "Withdraw", back)):
        withdraw_team_request(_find(request, pk), actor=actor_of(request))
    messages.success(request, "The request is withdrawn.")
    return redirect("team-request", pk)


def _find(request: HttpRequest, pk: int) -> TeamRequest:
    visible = TeamRequest.objects.visible_to(actor_of(request))
    return get_object_or_404(visible.select_related("requester", "tenant"), pk=pk)
