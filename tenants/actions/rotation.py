"""Replacing a token's secret with no moment in which its pipeline has none that works."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from tenants.actions.audit import record
from tenants.actions.people import create_token
from tenants.actor import Actor
from tenants.errors import Conflict, NotFound
from tenants.models import Token
from tenants.specs.base import validated
from tenants.specs.tenant import RotationSpec


@transaction.atomic
def rotate_token(old: Token, values: Any, *, actor: Actor) -> tuple[Token, str]:
    """Returns its successor, which has the same name and rights, and the successor's secret."""
    if not Token.objects.visible_to(actor).filter(pk=old.pk).exists():
        raise NotFound
    asked, now = validated(RotationSpec(data=values)), timezone.now()
    old.refresh_from_db(from_queryset=Token.objects.select_for_update(no_key=True))
    if old.rotated_at:
        raise Conflict("already_rotated", f"{old} has a successor already. Rotate that one.")
    if old.revoked_at or (old.expires_at and old.expires_at <= now):
        raise Conflict("expired", f"{old} has expired or been revoked. Make a new one.")
    lifetime_s = old.expires_at and max(1, round((old.expires_at - old.created_at).total_seconds()))
    same = {"name": old.name, "scopes": old.scopes, "expires_in": asked.get("expires_in") or lifetime_s}
    if old.tenant:
        same |= {"role": old.role, "highest_tier": old.highest_tier and old.highest_tier.name}
    owner = old.tenant or old.user
    assert owner is not None
    new, secret = create_token(owner, same, actor=actor)
    overlap_ends = now + timedelta(seconds=asked["overlap"])
    old.rotated_at, old.expires_at = now, min(old.expires_at or overlap_ends, overlap_ends)
    old.save(update_fields=["rotated_at", "expires_at"])
    changed = {"successor": str(new), "expires_at": old.expires_at}
    record("token.rotate", old, actor=actor, tenant=old.tenant, new=changed)
    return new, secret
