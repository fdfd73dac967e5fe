"""Rate limits on password guesses, designed so that a guesser cannot lock an account's owner out.

Counting by name alone would let anyone lock any account. So a browser that has signed in before is counted apart, and
the limit on a name never bars a generated password, which is too long to guess.
"""

import logging
from enum import Enum, auto
from ipaddress import IPv6Address, IPv6Network, ip_address

from allauth.account.adapter import get_adapter
from allauth.core import ratelimit
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import get_random_string
from redis import RedisError

from tenants.models import User
from tenants.models.user import fold_username

logger = logging.getLogger(__name__)

LONGEST_NAME = 150
COOKIE = "known_browser"
KNOWN_FOR_S = 365 * 86_400


class Allowance(Enum):
    """Which passwords the rate limits let one attempt sign in with."""

    ANY_PASSWORD = auto()
    GENERATED_ONLY = auto()
    NONE = auto()


class SignInAttempt:
    """One try of a password for a username, which need not exist."""

    def __init__(self, request: HttpRequest, username: str) -> None:
        self.request = request
        name = User.objects.resolve_username(username.strip()[:LONGEST_NAME])
        # One count for all spellings, whether or not the name is anyone's.
        self.name = name if "\0" not in name and User.objects.filter(username=name).exists() else fold_username(name)
        self.browser = request.get_signed_cookie(COOKIE, "", salt=self._salt, max_age=KNOWN_FOR_S)
        self.address = client_address(request)

    def count(self) -> Allowance:
        """Counts the attempt against the limits.

        Call it before checking the password, so that parallel tries all count.
        """
        try:
            if not self.browser and not ratelimit.consume(self.request, action="address", key=self.address):
                return Allowance.NONE
            if not ratelimit.consume(self.request, action="guesser", key=self._client_key):
                return Allowance.NONE
            if not self.browser and not ratelimit.consume(self.request, action="name", key=self.name):
                return Allowance.GENERATED_ONLY
        except RedisError:
            logger.warning("Redis does not answer, so only generated passwords are accepted.")
            return Allowance.GENERATED_ONLY
        return Allowance.ANY_PASSWORD

    def succeed(self, response: HttpResponse) -> None:
        """Resets this client's count, and sets the cookie that marks its browser as known."""
        try:
            ratelimit.clear(self.request, action="guesser", key=self._client_key)
        except RedisError:
            logger.warning("Redis does not answer, so this sign-in stays counted.")
        response.set_signed_cookie(
            COOKIE,
            get_random_string(16),
            salt=self._salt,
            max_age=KNOWN_FOR_S,
            path=self.request.path,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Strict",
        )

    @property
    def _salt(self) -> str:
        return f"known browser of {self.name}"

    @property
    def _client_key(self) -> str:
        return f"{self.browser or self.address} {self.name}"


def client_address(request: HttpRequest) -> str:
    """Returns the client's IP address as the outermost trusted proxy saw it. For IPv6 it is the /64 network."""
    try:
        address = ip_address(get_adapter().get_client_ip(request))
    # The request bypassed the proxy, or its header is not an address.
    except (ImproperlyConfigured, PermissionDenied, ValueError):
        return str(request.META.get("REMOTE_ADDR", ""))
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return str(address)
