"""Parses DATABASE_URL and REDIS_URL.

A malformed URL is refused here, since libraries would take its password for a port or a path, and print it.
"""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

TIMEOUT_S = 5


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
