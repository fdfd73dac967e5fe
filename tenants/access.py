"""Turns a signed-in person or a token into an Actor."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from django.db import OperationalError
from django.db.models import CharField, DateTimeField
from django.http import HttpRequest
from django.utils import timezone

from tenants.actor import Actor, Role
from tenants.models import Tenant, Token, User
from tenants.prepared import Prepared

LAST_USED_EVERY = timedelta(minutes=1)  # spares SQLite's single writer

_live_token = Prepared(
    lambda key, now: Token.objects.live(now).filter(key=key).order_by(), CharField(), DateTimeField()
)
_parents = Prepared(lambda: Tenant.objects.exclude(parent=None).order_by().values_list("pk", "parent_id"))


def actor_for_user(user: User) -> Actor:
    if not user.is_active:
        return Actor(user.username, user.pk)
    held = {tenant_id: Role(role) for tenant_id, role in user.memberships.values_list("tenant_id", "role")}
    return Actor(user.username, user.pk, is_admin=user.is_superuser, roles=_inherited(held))


def actor_for_token(secret: str) -> Actor | None:
    """None alike for a token that is unknown, wrong, expired or revoked."""
    now = timezone.now()
    token = next(iter(_live_token.objects(Token.key_of(secret), now)), None)
    if token is None or not token.matches(secret) or (token.user and not token.user.is_active):
        return None
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_EVERY:
        with suppress(OperationalError):  # a full disk must not stop reads
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    holder = _holder(token)
    return replace(holder, scopes=tuple(token.scopes), highest_tier=token.highest_tier, expires_at=token.expires_at)


def _holder(token: Token) -> Actor:
    if token.user:
        return actor_for_user(token.user)
    assert token.tenant_id is not None
    roles = _inherited({token.tenant_id: Role(token.role)})
    return Actor(f"{token.name} (token)", token_id=token.pk, roles=roles)


def actor_of(request: HttpRequest) -> Actor:
    """The signed-in person behind a page request, worked out once."""
    if "_actor" not in vars(request):
        user = request.user
        vars(request)["_actor"] = actor_for_user(user) if isinstance(user, User) else Actor("anonymous")
    actor: Actor = vars(request)["_actor"]
    return actor


def _inherited(held: Mapping[int, Role]) -> dict[int, Role]:
    """A role in a department holds in everything under it."""
    if not held:
        return {}
    children = defaultdict(list)
    for tenant_id, parent_id in _parents.rows():
        children[parent_id].append(tenant_id)
    roles: dict[int, Role] = {}
    pending = list(held.items())
    while pending:
        tenant_id, role = pending.pop()
        if tenant_id not in roles or roles[tenant_id].rank < role.rank:
            roles[tenant_id] = role
            pending += [(child, role) for child in children[tenant_id]]
    return roles
