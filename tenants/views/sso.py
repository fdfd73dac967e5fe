"""The pages of single sign-on. django-allauth runs the OpenID Connect flow, and hands over the verified claims.

None of its own routes is mounted, so it offers no sign-up, password reset or matching by email address.
"""

import logging
from datetime import timedelta
from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.providers.openid_connect import views as protocol
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_POST
from redis import RedisError

from tenants.access import actor_of
from tenants.actions.access import sso
from tenants.errors import Refusal
from tenants.signin.claims import read_identity

logger = logging.getLogger(__name__)

PROVIDER_ID = "sso"
NEXT_URL_KEY = "sso_next"  # in the session, since not every failure comes with the state of its flow
FAILED = "Single sign-on failed, and the portal's log says why. Try again, or use a password."
# A provider that does not answer (requests' errors are OSErrors), or whose answer lacks what the protocol demands.
PROVIDER_ERRORS = (OSError, KeyError, TypeError, AttributeError, RedisError)


@login_not_required
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    """Redirects to the provider.

    It is a link, since browsers apply the policy's `form-action 'self'` to a form's redirects.
    """
    next_url = request.GET.get("next", "")
    return _to_provider(request, next_url if url_has_allowed_host_and_scheme(next_url, request.get_host()) else "/")


@require_POST
def connect(request: HttpRequest) -> HttpResponse:
    """Starts linking the account to an identity. It must be a POST, so it reaches the provider by way of a page."""
    onward = _to_provider(request, reverse("account"), connecting=request.user.pk)["Location"]
    response = render(request, "accounts/sso_redirect.html", {"onward": onward})
    response["Refresh"] = f"0; url={onward}"
    return response


@login_not_required
@require_GET
def callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    _require_sso()
    try:
        response: HttpResponse = protocol.callback(request, provider_id)
    except PROVIDER_ERRORS as error:
        return _failed(request, error)
    return response


class Adapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    """Takes over from django-allauth when the provider has answered, in place of its sign-up and error pages."""

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> NoReturn:
        raise ImmediateHttpResponse(_complete_sign_in(request, sociallogin.account.extra_data, sociallogin.state))

    def on_authentication_error(
        self, request: HttpRequest, provider: object, exception: Exception | None = None, **details: Any
    ) -> NoReturn:
        if exception:
            raise ImmediateHttpResponse(_failed(request, exception))
        if "state" not in details["extra_context"]:
            raise ImmediateHttpResponse(
                _redirect_with_error(request, "This sign-in has expired, or began elsewhere. Try again.")
            )
        logger.warning("The provider refused a sign-in: %.300r", request.GET.get("error"))
        raise ImmediateHttpResponse(_redirect_with_error(request, "The provider did not sign you in."))


def _to_provider(request: HttpRequest, next_url: str, connecting: int | None = None) -> HttpResponse:
    _require_sso()
    request.session[NEXT_URL_KEY] = next_url
    provider = get_adapter().get_provider(request, PROVIDER_ID)
    try:
        response: HttpResponse = provider.redirect(request, "login", next_url, data={"connecting": connecting})
    except PROVIDER_ERRORS as error:
        return _failed(request, error)
    return response


def _complete_sign_in(request: HttpRequest, claims: dict[str, Any], state: dict[str, Any]) -> HttpResponse:
    connecting = state["data"]["connecting"]
    if connecting and connecting != request.user.pk:
        return _redirect_with_error(
            request, "Your session ended before single sign-on was connected. Sign in and try again."
        )
    try:
        identity = read_identity(claims.get("id_token", {}), claims.get("userinfo", {}))
        user = sso.connect(identity, actor=actor_of(request)) if connecting else sso.sign_in(identity)
    except Refusal as refusal:
        return _redirect_with_error(request, refusal.detail)
    login(request, user)
    # The expiry is a time, since a number of seconds would start again at each change to the session.
    hours = min(settings.FAIRWAY_OIDC_SESSION_HOURS, 24 * settings.FAIRWAY_OIDC_TRUST_DAYS)
    request.session.set_expiry(timezone.now() + timedelta(hours=hours))
    if connecting:
        messages.success(request, "Single sign-on is connected.")
    return redirect(state["next"])


def _require_sso() -> None:
    if not settings.FAIRWAY_OIDC_ISSUER:
        raise Http404


def _failed(request: HttpRequest, error: Exception) -> HttpResponse:
    logger.warning("Single sign-on failed: %.500r", error.__cause__ or error)
    return _redirect_with_error(request, FAILED)


def _redirect_with_error(request: HttpRequest, why: str) -> HttpResponse:
    messages.error(request, why)
    return (
        redirect("account")
        if request.user.is_authenticated
        else redirect_to_login(request.session.get(NEXT_URL_KEY, "/"))
    )
