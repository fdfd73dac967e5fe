"""The pages for API tokens. A secret is shown only in the response to its creation."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from tenants.access import actor_of
from tenants.actions.access.tokens import create_token, revoke_token, rotate_token, take_over_token
from tenants.actor import Role
from tenants.forms.tenant import OwnTokenForm, RotationForm, TeamTokenForm
from tenants.models import Tenant, Token, User
from tenants.views.account import get_signed_in_user
from tenants.views.confirmation import Question, confirm, confirming
from tenants.views.pages import form_data, get_tenant_or_404, render_form, takes_form


@takes_form
def new_own_token(request: HttpRequest) -> HttpResponse:
    intro = "It acts as you, with all your roles. For CI, use a team's token."
    return _new_token(request, get_signed_in_user(request), OwnTokenForm(form_data(request)), intro, reverse("account"))


@takes_form
def new_team_token(request: HttpRequest, name: str) -> HttpResponse:
    tenant = get_tenant_or_404(request, name, Role.LEAD)
    intro = f"It acts for {tenant}, while you have a role there. If you leave, another lead can take it over."
    return _new_token(request, tenant, TeamTokenForm(form_data(request)), intro, reverse("team-people", args=[name]))


def _new_token(request: HttpRequest, owner: Tenant | User, form: TeamTokenForm, intro: str, back: str) -> HttpResponse:
    if form.is_valid():
        with form.showing_refusals():
            return _show_secret(request, *create_token(owner, form.values(), actor=actor_of(request)), back)
    return render_form(request, form, title=f"New token for {owner}", intro=intro, submit="Create token", back=back)


@takes_form
def rotate(request: HttpRequest, pk: int) -> HttpResponse:
    actor, form = actor_of(request), RotationForm(form_data(request))
    token = get_object_or_404(Token.objects.visible_to(actor), pk=pk)
    back = reverse("team-people", args=[token.tenant.name]) if token.tenant else reverse("account")
    if form.is_valid():
        with form.showing_refusals():
            return _show_secret(request, *rotate_token(token, form.values(), actor=actor), back)
    intro = "A new token gets the same name and rights. Both work during the overlap, while you store the new one."
    return render_form(request, form, title=f"Rotate {token}", intro=intro, submit="Rotate token", back=back)


@require_POST
def take_over(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    token = get_object_or_404(Token.objects.visible_to(actor).exclude(tenant=None), pk=pk)
    back = reverse("team-people", args=[token.tenant])
    effects = [
        f"It will act as a {token.role} of {token.tenant} for as long as you have that role, and in your name.",
        f"Its secret stays the same, and {token.creator or 'whoever made it'} has seen it. "
        "If they should not have it, rotate the token instead.",
    ]
    with confirming(request, Question(f"Take over {token}?", effects, "Take over", back=back)):
        take_over_token(token, actor=actor)
    messages.success(request, f"You are now the sponsor of token {token.name}.")
    return redirect(back)


def _show_secret(request: HttpRequest, token: Token, secret: str, back: str) -> HttpResponse:
    context = {"title": f"Token {token.name}", "secret": secret, "back": back}
    return render(request, "accounts/secret.html", context | {"portal_url": request.build_absolute_uri("/")})


@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    actor = actor_of(request)
    token = get_object_or_404(Token.objects.visible_to(actor), pk=pk)
    back = reverse("team-people", args=[token.tenant.name]) if token.tenant else reverse("account")
    confirm(request, Question(f"Revoke {token.name}?", ["Whatever uses it stops working at once."], "Revoke", back))
    revoke_token(token, actor=actor)
    messages.success(request, f"Token {token.name} is revoked.")
    return redirect(back)
