"""Maps an identity from the single sign-on provider to an account, and decides whether it may sign in."""

import re
from itertools import count

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.db import IntegrityError, transaction
from django.db.models import Q

from tenants.actions.access.accounts import link_sso_identity, sso_expiry
from tenants.actions.access.groups import apply_groups, roles_for
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.errors import Conflict, Forbidden
from tenants.models import User
from tenants.models.user import fold_username
from tenants.specs.people import Identity

PROVIDER = Actor("single sign-on")
REMOVED = "Your access to Fairway was removed. An admin can restore it."


def sign_in(identity: Identity) -> User:
    """Returns the account of an identity, which it creates if need be, with its roles brought up to date."""
    if not _find_person(identity):
        _create_person(identity)
    with transaction.atomic():
        user = _find_person(identity, lock=True)
        if user is None or not user.is_active:
            raise Forbidden(REMOVED, code="person_removed")
        _refresh(user, identity)
    return user


@transaction.atomic
def connect(identity: Identity, *, actor: Actor) -> User:
    """Links an identity to the account of someone who has just proved that both are theirs."""
    user = User.objects.select_for_update(no_key=True).get(pk=actor.user_id or 0)
    user.require_not_removed()
    if user.uses_sso:
        raise Conflict("already_connected", "Your account has single sign-on already. An admin can disconnect it.")
    link_sso_identity(user, identity.subject)
    record("person.connect", user, actor=actor, new={"sso_subject": identity.subject})
    _refresh(user, identity)
    return user


def _find_person(identity: Identity, lock: bool = False) -> User | None:
    people = User.objects.select_for_update(no_key=True) if lock else User.objects.all()
    return people.filter(sso_issuer=identity.issuer, sso_subject=identity.subject).first()


def _create_person(identity: Identity) -> None:
    """Creates the account of a new identity. It refuses one that is in no allowed group, or whose name is taken."""
    for_an_admin = f"An admin can let you in by your subject, {identity.subject}"
    if not _may_sign_up(identity.groups):
        raise Forbidden(f"None of your groups may use Fairway. {for_an_admin}", code="sign_up_closed")
    name = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(identity.name))[:140]
    unlinked = User.objects.exclude(sso_issuer=identity.issuer)
    namesakes = Q(folded_name=fold_username(name))
    alike = namesakes | Q(email__iexact=identity.email) if identity.email else namesakes
    if unlinked.filter(alike, is_active=False).exists():
        raise Forbidden(REMOVED, code="person_removed")
    if namesake := (unlinked.filter(username=name).first() or unlinked.filter(namesakes).first()):
        _record_claim(namesake, identity)
        raise Conflict(
            "name_taken",
            f"An account named {namesake} exists already. If it is yours, sign in with its password and connect "
            "single sign-on on your account page, or ask an admin to confirm it under People.",
        )
    numbered = (f"{name}-{number}" if number > 1 else name for number in count(1))
    free = next(each for each in numbered if not User.objects.filter_username(each).exists())
    try:
        with transaction.atomic():
            user = User.objects.create(
                username=free, password=make_password(None), sso_issuer=identity.issuer, sso_subject=identity.subject
            )
            record("person.create", user, actor=PROVIDER, new={"sso_subject": identity.subject})
    except IntegrityError:
        if not _find_person(identity):  # if found, the same person has just signed up in another tab
            raise Conflict("name_taken", "Someone took your name at this very moment. Sign in again.") from None


def _may_sign_up(groups: frozenset[str]) -> bool:
    named = {*settings.FAIRWAY_OIDC_ALLOWED_GROUPS, *settings.FAIRWAY_OIDC_ADMIN_GROUPS}
    return "*" in settings.FAIRWAY_OIDC_ALLOWED_GROUPS or bool(named & groups or roles_for(groups))


@transaction.atomic
def _record_claim(user: User, identity: Identity) -> None:
    """Records that an identity claims this account's name. That grants nothing until an admin confirms it."""
    claim = {"subject": identity.subject, "email": identity.email}
    if user.sso_claim != claim:
        User.objects.filter(pk=user.pk).update(sso_claim=claim)
        record("person.claim", user, actor=PROVIDER, new=claim, note="Refused: the name alone proves nothing.")


def _refresh(user: User, identity: Identity) -> None:
    """Updates the account's email, admin rights, groups and expiry from the provider's claims."""
    before = {"admin": user.is_superuser, "email": user.email}
    # An address that the person typed is kept until the provider's changes.
    if identity.email and identity.email != user.sso_email:
        user.email = user.sso_email = identity.email
    if user.admin_by_group or not user.is_superuser:
        user.is_superuser = user.admin_by_group = not identity.groups.isdisjoint(settings.FAIRWAY_OIDC_ADMIN_GROUPS)
    user.sso_groups, user.sso_expires_at = sorted(identity.groups), sso_expiry()
    user.save()
    after = {"admin": user.is_superuser, "email": user.email}
    if new := {name: value for name, value in after.items() if value != before[name]}:
        record("person.update", user, actor=PROVIDER, old={name: before[name] for name in new}, new=new)
    apply_groups(user, actor=PROVIDER)
