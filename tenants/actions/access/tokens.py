"""Creates, revokes and rotates API tokens, and gives a team's token another sponsor."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, Invalid, NotFound
from tenants.models import Tenant, Token, User
from tenants.models.token import PERSONAL_TOKEN_LIFE
from tenants.signals import rotated
from tenants.specs.base import validated
from tenants.specs.tenant import RotationSpec, TokenSpec


@transaction.atomic
def create_token(owner: Tenant | User, values: Any, *, actor: Actor) -> tuple[Token, str]:
    """Creates a token for a team or a person, and returns it with its secret, which is not stored."""
    if actor.token_id:
        raise Forbidden("A team's token cannot make another, which would outlive it.")
    if actor.scopes:
        raise Forbidden("A token with scopes cannot make another, which could do more.")
    if isinstance(owner, Tenant):
        actor.require(Role.LEAD, owner.pk)
    elif owner.pk != actor.user_id and (actor.user_id or not actor.is_admin):
        raise Forbidden("Only its owner can make a personal token.")
    owner.require_not_removed()
    data = validated(TokenSpec(data=values))
    token = Token(tenant=owner, role=data["role"]) if isinstance(owner, Tenant) else Token(user=owner)
    token.name, token.creator_id = data["name"], actor.user_id
    token.sponsor_id = actor.user_id if token.tenant else None
    token.scopes, token.highest_tier = data["scopes"], data["highest_tier"]
    if data.get("expires_in"):
        token.expires_at = token.created_at + timedelta(seconds=data["expires_in"])
    elif token.user:
        token.expires_at = token.created_at + PERSONAL_TOKEN_LIFE
    if token.user and token.highest_tier:
        raise Invalid({"highest_tier": "Only a team's token has one."})
    if token.user and actor.expires_at:  # otherwise a personal token could escape its own expiry
        token.expires_at = min(token.expires_at or actor.expires_at, actor.expires_at)
    secret = token.new_secret()
    token.save()
    new = {"for": str(owner), "role": token.role, "expires_at": token.expires_at}
    if token.scopes or token.highest_tier:
        new |= {"scopes": ", ".join(token.scopes), "highest_tier": token.highest_tier and token.highest_tier.name}
    record("token.create", token, actor=actor, tenant=token.tenant, new=new)
    return token, secret


@transaction.atomic
def revoke_token(token: Token, *, actor: Actor) -> None:
    mine = Token.objects.visible_to(actor).filter(pk=token.pk)
    if not mine.exists():
        raise NotFound
    if mine.filter(revoked_at=None).update(revoked_at=timezone.now()):
        record("token.revoke", token, actor=actor, tenant=token.tenant)
    token.refresh_from_db()


@transaction.atomic
def rotate_token(old: Token, values: Any, *, actor: Actor) -> tuple[Token, str]:
    """Creates a successor with the same name and rights, and returns it with its secret.

    The old token ends after the overlap.
    """
    if not Token.objects.visible_to(actor).filter(pk=old.pk).exists():
        raise NotFound
    data, now = validated(RotationSpec(data=values)), timezone.now()
    old.refresh_from_db(from_queryset=Token.objects.select_for_update(no_key=True))
    if old.rotated_at:
        raise Conflict("already_rotated", f"{old} has a successor already. Rotate that one.")
    if not old.is_live(now):
        raise Conflict("expired", f"{old} has expired or been revoked. Make a new one.")
    lifetime_s = old.expires_at and max(1, round((old.expires_at - old.created_at).total_seconds()))
    same = {"name": old.name, "scopes": old.scopes, "expires_in": data.get("expires_in") or lifetime_s}
    if old.tenant:
        same |= {"role": old.role, "highest_tier": old.highest_tier and old.highest_tier.name}
    owner = old.tenant or old.user
    assert owner is not None
    new, secret = create_token(owner, same, actor=actor)
    overlap_ends = now + timedelta(seconds=data["overlap"])
    old.rotated_at, old.expires_at = now, min(old.expires_at or overlap_ends, overlap_ends)
    old.save(update_fields=["rotated_at", "expires_at"])
    old.memberships.exclude(user=actor.user_id or 0).update(token=new)
    rotated.send(Token, instance=old, successor=new)
    changed = {"successor": str(new), "expires_at": old.expires_at}
    record("token.rotate", old, actor=actor, tenant=old.tenant, new=changed)
    return new, secret


@transaction.atomic
def take_over_token(token: Token, *, actor: Actor) -> Token:
    """Makes the actor the sponsor of a team's token. Whoever has seen its secret can still use it."""
    mine = Token.objects.visible_to(actor).filter(pk=token.pk).exclude(tenant=None)
    if not mine.exists():
        raise NotFound
    if actor.user_id is None:
        raise Forbidden("Only a person can take a token over.")
    token.refresh_from_db(from_queryset=Token.objects.select_for_update(no_key=True))
    if not token.is_live(timezone.now()):
        raise Conflict("expired", f"{token} has expired or been revoked. Make a new one.")
    if token.sponsor_id != actor.user_id:
        old = {"sponsor": token.sponsor and token.sponsor.username}
        token.sponsor_id = actor.user_id
        token.save(update_fields=["sponsor"])
        record("token.take_over", token, actor=actor, tenant=token.tenant, old=old, new={"sponsor": actor.name})
    return token
