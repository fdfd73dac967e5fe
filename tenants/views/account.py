"""The pages for signing in with a password, and for a person's own settings."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_safe
from django_htmx.http import HttpResponseClientRefresh

from tenants.access import actor_of
from tenants.actions.access.accounts import set_own_email
from tenants.actions.access.people import change_own_password
from tenants.forms.people import EmailForm
from tenants.models import User
from tenants.signin.limits import Allowance, SignInAttempt
from tenants.views.pages import form_data, is_htmx, render_form, takes_form


class SignIn(LoginView):
    """Django's sign-in page, with rate limits on password guesses."""

    template_name = "accounts/sign_in.html"
    http_method_names = ["get", "head", "post"]

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # A live part whose session has ended is redirected here: reload its whole page instead of filling the part.
        return HttpResponseClientRefresh() if is_htmx(request) else super().get(request, *args, **kwargs)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        attempt, form = SignInAttempt(request, request.POST.get("username", "")), self.get_form()
        if not request.POST.get("password"):  # an empty password does not count against the rate limit
            return self.form_invalid(form)
        allowance = attempt.count()
        user = form.get_user() if allowance != Allowance.NONE and form.is_valid() else None
        if isinstance(user, User) and (allowance == Allowance.ANY_PASSWORD or user.password_is_generated):
            attempt.succeed(response := self.form_valid(form))
            return response
        if allowance == Allowance.ANY_PASSWORD:
            return self.form_invalid(form)
        # An empty form, so that the answer does not tell whether the password was right.
        context = self.get_context_data(form=AuthenticationForm(request), is_limited=True)
        return self.render_to_response(context, status=429, headers={"Retry-After": "300"})

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(provider=provider_name(), **kwargs)


def provider_name() -> str:
    return settings.FAIRWAY_OIDC_NAME if settings.FAIRWAY_OIDC_ISSUER else ""


def get_signed_in_user(request: HttpRequest) -> User:
    assert isinstance(request.user, User)
    return request.user


@require_safe
def account(request: HttpRequest) -> HttpResponse:
    user = get_signed_in_user(request)
    context = {
        "memberships": user.memberships.select_related("tenant").order_by("tenant__name"),
        "tokens": user.tokens.live(timezone.now()),
        "provider": provider_name(),
    }
    return render(request, "accounts/account.html", context)


@takes_form
@sensitive_post_parameters()
def change_password(request: HttpRequest) -> HttpResponse:
    form = PasswordChangeForm(get_signed_in_user(request), form_data(request))
    form.fields["new_password1"].help_text = "At least 10 characters, and not a common password."
    if form.is_valid():
        request.user = change_own_password(form.cleaned_data["new_password1"], actor=actor_of(request))
        update_session_auth_hash(request, request.user)
        messages.success(request, "Your password is changed, and your other sessions are signed out.")
        return redirect("account")
    return render_form(request, form, title="Change your password", submit="Change password", back=reverse("account"))


@takes_form
def change_email(request: HttpRequest) -> HttpResponse:
    form = EmailForm(form_data(request), get_signed_in_user(request))
    if form.is_valid():
        with form.showing_refusals(), form.unchanged():
            set_own_email(form.values(), actor=actor_of(request))
            messages.success(request, "Your email address is saved.")
            return redirect("account")
    return render_form(request, form, title="Your email address", submit="Save", back=reverse("account"))
