"""Signing in, and a person's own settings."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_safe
from django_htmx.http import HttpResponseClientRefresh

from tenants.access import actor_of
from tenants.actions.people import change_own_password
from tenants.models import User
from tenants.views.pages import is_htmx, posted, render_form, takes_form


class SignIn(LoginView):
    template_name = "tenants/sign_in.html"
    http_method_names = ["get", "head", "post"]

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # A live part whose session has ended is redirected here: reload its whole page instead of filling the part.
        return HttpResponseClientRefresh() if is_htmx(request) else super().get(request, *args, **kwargs)


def signed_in(request: HttpRequest) -> User:
    assert isinstance(request.user, User)
    return request.user


@require_safe
def account(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    context = {
        "memberships": user.memberships.select_related("tenant").order_by("tenant__name"),
        "tokens": user.tokens.live(timezone.now()),
    }
    return render(request, "tenants/account.html", context)


@takes_form
@sensitive_post_parameters()
def change_password(request: HttpRequest) -> HttpResponse:
    form = PasswordChangeForm(signed_in(request), posted(request))
    form.fields["new_password1"].help_text = "At least 10 characters, and not a common password."
    if form.is_valid():
        request.user = change_own_password(form.cleaned_data["new_password1"], actor=actor_of(request))
        update_session_auth_hash(request, request.user)
        messages.success(request, "Your password is changed, and your other sessions are signed out.")
        return redirect("account")
    return render_form(request, form, title="Change your password", submit="Change password", back=reverse("account"))
