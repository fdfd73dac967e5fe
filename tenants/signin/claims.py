"""Parses the OpenID Connect claims about a person into an `Identity`."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from tenants.errors import Refusal
from tenants.specs.people import Identity


def read_identity(id_token: Mapping[str, Any], userinfo: Mapping[str, Any]) -> Identity:
    subject = _text(id_token.get("sub"))
    if not subject or len(subject) > 255 or userinfo.get("sub", subject) != subject:
        raise Refusal("bad_claims", "The provider sent no ID token with a subject, or user info for another subject.")
    claims = {**id_token, **userinfo}
    email = _email(claims)
    name = _text(claims.get(settings.FAIRWAY_OIDC_USERNAME_CLAIM)).strip() or email or subject
    return Identity(settings.FAIRWAY_OIDC_ISSUER, subject, name, email, _groups(claims))


def _text(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _email(claims: Mapping[str, Any]) -> str:
    email = _text(claims.get("email"))
    try:
        validate_email(email)
    except ValidationError:
        return ""
    return "" if len(email) > 254 or claims.get("email_verified") in (False, "false") else email


def _groups(claims: Mapping[str, Any]) -> frozenset[str]:
    """Returns the groups in the claims. A missing claim means none, since providers leave out an empty one."""
    name = settings.FAIRWAY_OIDC_GROUPS_CLAIM
    linked = claims.get("_claim_names")
    if name not in claims and isinstance(linked, Mapping | list) and name in linked:
        raise Refusal("bad_claims", "The provider sent a link in place of your groups. It must send fewer groups.")
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return frozenset(filter(_text, found if isinstance(found, list) else [found]))
