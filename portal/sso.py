"""Reads the settings of single sign-on. docs/sign-in.md lists them."""

import os
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def text(name: str, default: str = "") -> str:
    """Compose passes on a variable that is not set as an empty one."""
    return os.environ.get(name, "").strip() or default


def names(name: str) -> list[str]:
    """One a line if there are several lines, since an LDAP name holds commas. Otherwise with commas between."""
    written = os.environ.get(name, "")
    return [each.strip() for each in written.split("\n" if "\n" in written else ",") if each.strip()]


def count(name: str, default: int, least: int) -> int:
    written = text(name, str(default))
    if not written.isdecimal() or not least <= int(written) <= 10_000:
        raise ImproperlyConfigured(f"{name} must be a whole number from {least} to 10000, not {written!r}.")
    return int(written)


def providers(issuer: str) -> dict[str, Any]:
    """As django-allauth takes them."""
    client_id = text("FAIRWAY_OIDC_CLIENT_ID")
    if not issuer and not client_id:
        return {}
    if not (issuer and client_id):
        raise ImproperlyConfigured("Set both FAIRWAY_OIDC_ISSUER and FAIRWAY_OIDC_CLIENT_ID, or neither.")
    address = urlsplit(issuer)
    if not address.hostname or address.scheme not in (("http", "https") if address.hostname in LOOPBACK else ["https"]):
        raise ImproperlyConfigured("FAIRWAY_OIDC_ISSUER must begin with https://, since TLS is what vouches for it.")
    scopes = dict.fromkeys(["openid", *text("FAIRWAY_OIDC_SCOPES", "profile email").replace(",", " ").split()])
    secret, method = text("FAIRWAY_OIDC_CLIENT_SECRET"), text("FAIRWAY_OIDC_CLIENT_AUTH", "basic")
    if method not in ("basic", "post"):
        raise ImproperlyConfigured(f"FAIRWAY_OIDC_CLIENT_AUTH must be basic or post, not {method!r}.")
    app = {
        "provider_id": "sso",
        "client_id": client_id,
        "secret": secret,
        "settings": {
            "server_url": issuer,
            "scope": list(scopes),
            "oauth_pkce_enabled": True,
            "token_auth_method": f"client_secret_{method}" if secret else "none",
        },
    }
    return {"openid_connect": {"APPS": [app]}}
