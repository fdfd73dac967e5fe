"""Reads the settings of outside services from the environment: the database, Redis, mail and single sign-on.

A malformed URL is refused here, since libraries would take its password for a port or a path, and print it.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parseaddr
from typing import Any
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from portal.config.environment import get_str
from tenants.formats.urls import LOOPBACK_HOSTS

TIMEOUT_S = 5
PORTS = {"starttls": 587, "tls": 465, "none": 25}


def parse_database_url(url: str) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if re.match(r"[a-z][a-zA-Z0-9.+-]*://", url):
        with suppress(ValueError):
            config = environ.Env.db_url_config(url.strip())
    is_sqlite = config.get("ENGINE", "").endswith("sqlite3")
    if not config or (not is_sqlite and "@" in config["NAME"]):
        raise _malformed("DATABASE_URL", "postgres://user:password@host:5432/fairway")
    if config["ENGINE"].endswith("postgresql"):
        config.setdefault("OPTIONS", {}).setdefault("connect_timeout", TIMEOUT_S)
    return config


def parse_redis_url(url: str) -> str:
    """Checks a Redis URL, which may be empty, and returns it with certificate checks turned on for TLS."""
    url = url.strip()  # a Secret made from a file often ends in a newline
    if url and not _is_redis(url):
        raise _malformed("REDIS_URL", "redis://:password@host:6379/0, or rediss:// for TLS")
    if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"  # Celery would accept any certificate
    return url


def _is_redis(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_whole = re.fullmatch(r"/?\d*", parts.path) and "@" not in parts.query and not parts.fragment
    return parts.scheme in ("redis", "rediss") and has_address and bool(is_whole)


def _malformed(name: str, example: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"{name} must look like {example}. Percent-encode any punctuation in the password.")


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    security: str
    sender: str
    user: str = ""
    password: str = field(default="", repr=False)


def read_mail_server(environment: Mapping[str, str]) -> MailServer | None:
    """Returns the mail server, or None if the portal sends no mail."""

    def read(name: str) -> str:
        return environment.get(f"FAIRWAY_{name}", "").strip()

    if not read("SMTP_HOST"):
        return None
    security = read("SMTP_SECURITY").lower() or "starttls"
    if security not in PORTS:
        raise ImproperlyConfigured("FAIRWAY_SMTP_SECURITY must be starttls, tls or none.")
    port = read("SMTP_PORT") or str(PORTS[security])
    if not (port.isdecimal() and len(port) < 20 and 0 < int(port) < 2**16):  # int() refuses very long text
        raise ImproperlyConfigured("FAIRWAY_SMTP_PORT must be a number from 1 to 65535.")
    if "@" not in parseaddr(read("MAIL_FROM"))[1]:
        raise ImproperlyConfigured("With FAIRWAY_SMTP_HOST, FAIRWAY_MAIL_FROM must be an address: fairway@example.com.")
    if bool(read("SMTP_USER")) != bool(read("SMTP_PASSWORD")):
        raise ImproperlyConfigured("Set both FAIRWAY_SMTP_USER and FAIRWAY_SMTP_PASSWORD, or neither.")
    return MailServer(
        read("SMTP_HOST"), int(port), security, read("MAIL_FROM"), read("SMTP_USER"), read("SMTP_PASSWORD")
    )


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
