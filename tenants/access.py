"""Builds the `Actor` for a signed-in person or a token.

Expiry is checked here, so no task has to end anyone's rights.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from django.conf import settings
from django.db import OperationalError
from django.http import HttpRequest
from django.utils import timezone

from tenants.actor import Actor, Role
from tenants.errors import TokenSuspended
from tenants.formats.units import rough_duration
from tenants.models import Membership, Tenant, Token, User
from tenants.models.audit import TOKEN_SUFFIX

Children = Mapping[int, list[int]]  # by department

LAST_USED_WRITE_INTERVAL = timedelta(minutes=1)  # a write on every request would hold up SQLite's single writer
EXPIRY_WARNING_PERIOD = timedelta(days=7)  # shortened to a quarter of a token's lifetime, if that is less


def actor_for_user(user: User, at: datetime | None = None) -> Actor:
    """Returns the person with the rights that they have now, or will have `at` a later time if nothing changes."""
    memberships = list(Membership.objects.filter(user=user.pk))
    return _actor(user, memberships, _children() if memberships else {}, at or timezone.now())


def actors_for(users: Collection[User], at: datetime) -> dict[int, Actor]:
    """Returns the rights that each of these people has `at` a time, by their ids, in a few queries."""
    children, held = _children() if users else {}, defaultdict(list)
    for membership in Membership.objects.filter(user__in=users).select_related("token"):
        held[membership.user_id].append(membership)
    return {user.pk: _actor(user, held[user.pk], children, at) for user in users}


def get_cached_actor(cache: dict[int, Actor], user: User, at: datetime) -> Actor:
    """Returns the person's rights from `cache`, and reads and caches them if they are not there yet."""
    if user.pk not in cache:
        cache[user.pk] = actor_for_user(user, at)
    return cache[user.pk]


def actor_for_token(secret: str) -> Actor | None:
    """Returns the actor of a token, or None if it is unknown, wrong, expired or revoked. Raises TokenSuspended."""
    now = timezone.now()
    token = Token.objects.live(now).filter(key=Token.key_of(secret)).first()
    if token is None or not token.matches(secret):
        return None
    if token.user and not token.user.is_active:
        return None
    holder = _personal_token_actor(token.user, now) if token.user else _team_token_actor(token, now)
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_WRITE_INTERVAL:
        with suppress(OperationalError):  # a full disk must not stop reads
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    holder = replace(holder, scopes=tuple(token.scopes), highest_tier=token.highest_tier)
    return replace(holder, expires_at=token.expires_at, warning=_expiry_warning(token, now))


def effective_token_role(token: Token, now: datetime, cache: dict[int, Actor]) -> str:
    """Returns the role in which a team's token acts: its own, or its sponsor's if lower. Empty if it is suspended."""
    assert token.tenant_id is not None
    if token.sponsor is None or token.sponsor.is_admin_at(now):
        return token.role
    return Role.lowest([token.role, get_cached_actor(cache, token.sponsor, now).roles.get(token.tenant_id, "")])


def describe_lost_rights(person: User, now: datetime) -> str:
    """Returns why a person has lost a role, as the rest of a sentence that begins with their name."""
    if not person.is_active:
        return "has been removed"
    if person.sso_has_expired(now):
        return "has not signed in lately, so single sign-on no longer vouches for them"
    return "no longer has the role for it"


def actor_of(request: HttpRequest) -> Actor:
    """Returns the actor of a page request, which is built once for each request."""
    if "_actor" not in vars(request):
        user = request.user
        vars(request)["_actor"] = actor_for_user(user) if isinstance(user, User) else Actor("anonymous")
    actor: Actor = vars(request)["_actor"]
    return actor


def _actor(user: User, memberships: Iterable[Membership], children: Children, now: datetime) -> Actor:
    held = {}
    for membership in memberships:
        membership.user = user
        if role := membership.role_at(now):
            held[membership.tenant_id] = Role(role)
    roles = _with_inherited_roles(held, children)
    inherited = frozenset(roles.keys() - held.keys())
    return Actor(user.username, user.pk, is_admin=user.is_admin_at(now), roles=roles, inherited=inherited)


def _personal_token_actor(user: User, now: datetime) -> Actor:
    if not user.has_access_at(now):
        raise TokenSuspended(
            f"{user} has not signed in lately, so single sign-on no longer vouches for them. "
            "Sign in to the portal in a browser, and this token works again."
        )
    return actor_for_user(user, now)


def _team_token_actor(token: Token, now: datetime) -> Actor:
    assert token.tenant_id is not None
    children, cache = _children(), {}
    if (sponsor := token.sponsor) and not sponsor.is_superuser:  # so that the tree is read once
        cache[sponsor.pk] = _actor(sponsor, Membership.objects.filter(user=sponsor), children, now)
    if not (role := effective_token_role(token, now, cache)):
        assert token.sponsor
        raise TokenSuspended(
            f"This token is suspended: its sponsor, {token.sponsor}, "
            f"{describe_lost_rights(token.sponsor, now)}. "
            f"A lead of {token.tenant} can rotate it or take it over, on the team's People page."
        )
    roles = _with_inherited_roles({token.tenant_id: Role(role)}, children)
    return Actor(
        token.name + TOKEN_SUFFIX,
        token_id=token.pk,
        roles=roles,
        inherited=frozenset(roles.keys() - {token.tenant_id}),
        sponsor_id=token.sponsor_id,
        sponsor=token.sponsor.username if token.sponsor else "",
    )


def _expiry_warning(token: Token, now: datetime) -> str:
    """Returns a warning if the token will soon stop working, or else ""."""
    if token.expires_at and token.expires_at - now <= min(
        EXPIRY_WARNING_PERIOD, (token.expires_at - token.created_at) / 4
    ):
        left = rough_duration((token.expires_at - now).total_seconds())
        return f"This token expires in {left}. " + (
            "Use its successor." if token.rotated_at else "Rotate it in the portal."
        )
    person = token.user or token.sponsor
    lapses_at = person and person.access_expires_at
    if lapses_at and lapses_at - now <= min(
        EXPIRY_WARNING_PERIOD, timedelta(days=settings.FAIRWAY_OIDC_TRUST_DAYS) / 4
    ):
        left = rough_duration((lapses_at - now).total_seconds())
        return f"This token stops working in {left}, unless {person} signs in to the portal before then."
    return ""


def _children() -> Children:
    children = defaultdict(list)
    for tenant_id, parent_id in Tenant.objects.filter(parent__isnull=False).order_by().values_list("pk", "parent_id"):
        children[parent_id].append(tenant_id)
    return children


def _with_inherited_roles(held: Mapping[int, Role], children: Children) -> dict[int, Role]:
    """Returns the roles that are held, with a department's role in everything under it."""
    roles: dict[int, Role] = {}
    pending = list(held.items())
    while pending:
        tenant_id, role = pending.pop()
        if tenant_id not in roles or roles[tenant_id].rank < role.rank:
            roles[tenant_id] = role
            pending += [(child, role) for child in children.get(tenant_id, ())]
    return roles
