"""Reads typed settings from the environment. A malformed one stops the start, with its name and what it must be."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from tenants.formats.urls import is_http_url


def get_str(name: str, default: str = "") -> str:
    """Returns a variable, or the default if it is empty: Docker Compose passes on an unset variable as an empty one."""
    return os.environ.get(name, "").strip() or default


def get_list(name: str) -> list[str]:
    """Returns a variable's comma-separated items.

    If it has several lines each is one item, since LDAP names hold commas.
    """
    written = os.environ.get(name, "")
    return [each.strip() for each in written.split("\n" if "\n" in written else ",") if each.strip()]


def get_int(name: str, default: int, minimum: int, maximum: int = 10_000) -> int:
    written = get_str(name, str(default))
    with suppress(ValueError):
        if minimum <= (number := int(written)) <= maximum:
            return number
    raise _malformed(name, f"a whole number from {minimum} to {maximum}")


def get_seconds(name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 < (number := float(get_str(name, str(default)))) <= 3600:
            return number
    raise _malformed(name, "a number of seconds, above 0 and up to 3600")


def get_choice(name: str, default: str, choices: Sequence[str]) -> str:
    """Returns a variable in upper case, if that is one of the choices."""
    if (written := get_str(name, default).upper()) not in choices:
        raise _malformed(name, f"one of {', '.join(choices)}")
    return written


def get_url(name: str) -> str:
    """Returns a variable that holds an http or https URL, or "" if it is not set."""
    if not (url := get_str(name)) or is_http_url(url):
        return url
    raise _malformed(name, "an address such as https://fairway.example.com")


def _malformed(name: str, form: str) -> Exception:
    from django.core.exceptions import ImproperlyConfigured  # here, so that client commands load no Django

    shown = re.sub(r"(?s)(?<=//).*@", "", get_str(name))[:100]  # without any password
    return ImproperlyConfigured(f"{name} must be {form}, not {shown!r}.")
