"""Recognises a submission that repeats an earlier one under its Idempotency-Key."""

import hashlib
import json
from typing import Any, TypeVar

from scheduling.credentials.companion_secrets import keyed
from scheduling.models import Job, Sweep
from tenants.actor import Actor, Role
from tenants.errors import Invalid
from tenants.models import Tenant

Submitted = TypeVar("Submitted", Job, Sweep)
LONGEST_KEY = 200


def fingerprint_for(values: Any, idempotency_key: str) -> str:
    """Tells a repeat under this key from another body."""
    if len(idempotency_key) > LONGEST_KEY or not idempotency_key.isprintable():
        raise Invalid({"Idempotency-Key": f"A key is at most {LONGEST_KEY} printable characters."})
    if not idempotency_key:
        return ""
    body = json.dumps(values, sort_keys=True, default=str)
    digest = hashlib.sha256(body.encode()).hexdigest()
    # All else of a body is stored, but a manifest's Secrets are erased: their values must not be guessable from this.
    return keyed(digest) if '"manifest"' in body and "Secret" in body else digest


def accepted_before(model: type[Submitted], idempotency_key: str, fingerprint: str, actor: Actor) -> Submitted | None:
    """Returns what this key and body made, without reading the body, which today's rules may refuse.

    Each team has its own keys, so it must be the actor's own, or of a team that the actor may submit for.
    """
    if not idempotency_key:
        return None
    # The key's index starts with the team, and leaves out rows that have no key.
    keyed = model.objects.filter(tenant__in=Tenant.objects.visible_to(actor)).exclude(idempotency_key="")
    for first in keyed.filter(idempotency_key=idempotency_key, fingerprint=fingerprint).order_by():
        if actor.has_role(Role.MEMBER, first.tenant_id) or (actor.user_id and first.owner_id == actor.user_id):
            return first
    return None
