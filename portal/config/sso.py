"""Reads the settings of single sign-on from the environment."""

from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from portal.config.environment import get_str
from tenants.formats.urls import LOOPBACK_HOSTS


def read_providers(issuer: str) -> dict[str, Any]:
    """Returns django-allauth's SOCIALACCOUNT_PROVIDERS, which is empty if single sign-on is not set up."""
    client_id = get_str("FAIRWAY_OIDC_CLIENT_ID")
    if not issuer and not client_id:
        return {}
    if not (issuer and client_id):
        raise ImproperlyConfigured("Set both FAIRWAY_OIDC_ISSUER and FAIRWAY_OIDC_CLIENT_ID, or neither.")
    if not _is_secure(issuer):
        raise ImproperlyConfigured("FAIRWAY_OIDC_ISSUER must begin with https://, since TLS is what vouches for it.")
    scopes = dict.fromkeys(["openid", *get_str("FAIRWAY_OIDC_SCOPES", "profile email").replace(",", " ").split()])
    secret, method = get_str("FAIRWAY_OIDC_CLIENT_SECRET"), get_str("FAIRWAY_OIDC_CLIENT_AUTH", "basic")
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


def _is_secure(issuer: str) -> bool:
    try:
        address = urlsplit(issuer)
    except ValueError:
        return False
    schemes = ("http", "https") if address.hostname in LOOPBACK_HOSTS else ("https",)
    return bool(address.hostname) and address.scheme in schemes
