"""Authenticates API calls by bearer token.

With no cookies there is no CSRF to guard against, and never a login page.
"""

from typing import TYPE_CHECKING, Any

from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from tenants.access import actor_for_token
from tenants.actor import Actor, Scope

if TYPE_CHECKING:
    from rest_framework.views import APIView  # importing it at run time would be circular, through DRF's settings


class BearerAuthentication(BaseAuthentication):
    """Makes `request.auth` the Actor. A team's token has no user, so `request.user` is left empty."""

    def authenticate(self, request: Request) -> tuple[None, Any] | None:
        scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
        if not scheme:
            return None
        if scheme.lower() != "bearer":
            raise AuthenticationFailed("Send the token as Authorization: Bearer TOKEN.")
        holder = self.holder_of(secret.strip())
        if holder is None:
            raise AuthenticationFailed("This token is unknown, expired or revoked.")
        return None, holder

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def holder_of(self, secret: str) -> object | None:
        """Returns whom a token acts as, or None. A subclass overrides it for another kind of token."""
        return actor_for_token(secret)


class HasToken(BasePermission):
    """Requires a token with the scope for this call. Roles are checked by `visible_to` and the actions.

    A view's `scopes` name the scope of an action, or None. Otherwise reading needs `read`, and any write `manage`.
    """

    def has_permission(self, request: Request, view: "APIView") -> bool:
        holder: object = request.auth
        usual = Scope.READ if request.method in SAFE_METHODS else Scope.MANAGE
        if isinstance(holder, Actor) and (scope := getattr(view, "scopes", {}).get(getattr(view, "action", ""), usual)):
            holder.require_scope(scope)
        return holder is not None


def actor_of(request: Request) -> Actor:
    actor: object = request.auth
    assert isinstance(actor, Actor)
    return actor
