"""Changes a person's details, removes their access and restores it."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from tenants.actions.access.escalation import forbid_admin_by_group
from tenants.actions.access.groups import apply_groups
from tenants.actions.access.members import remove_member
from tenants.actions.access.people import forbid_removing_last_admin, set_admin
from tenants.actions.access.tokens import revoke_token
from tenants.actions.audit import group_audit_entries, record
from tenants.actions.team_requests import withdraw_team_request
from tenants.actor import Actor
from tenants.errors import Conflict, Forbidden
from tenants.models import TeamRequest, User
from tenants.models.locks import lock_admins
from tenants.signals import restored
from tenants.specs.base import validated
from tenants.specs.people import EmailSpec, PersonChangeSpec


@transaction.atomic
def set_own_email(values: Any, *, actor: Actor) -> User:
    if actor.user_id is None:
        raise Forbidden("A team's token has no email address.")
    user = User.objects.select_for_update(no_key=True).get(pk=actor.user_id)
    before = _details(user)
    user.email = validated(EmailSpec(data=values))["email"]
    _save(user, before, actor)
    return user


@transaction.atomic
def change_person(person: User, values: Any, *, actor: Actor) -> User:
    """Changes a person's email, admin rights or single sign-on subject. Fields that are left out keep their values."""
    actor.require_admin()
    data = validated(PersonChangeSpec(data=values))
    admins, user = _lock(person)
    user.require_not_removed()
    before = _details(user)
    user.email = data.get("email", user.email)
    if not data.get("admin", True):
        forbid_removing_last_admin(admins, user)
    set_admin(user, data.get("admin", user.is_superuser), actor)
    if data.get("sso_subject", before["sso_subject"]) != before["sso_subject"]:
        link_sso_identity(user, data["sso_subject"])
        if not user.is_superuser:  # rights that a group gave have gone with the identity
            forbid_removing_last_admin(admins, user)
        apply_groups(user, actor=actor)
    if user.is_manual_admin and (not before["admin"] or _details(user)["sso_subject"] != before["sso_subject"]):
        forbid_admin_by_group(actor)
    _save(user, before, actor)
    return user


def link_sso_identity(user: User, subject: str) -> None:
    """Links an account to a subject at the provider, or to none, and forgets its groups. The caller saves it."""
    issuer = settings.FAIRWAY_OIDC_ISSUER if subject else ""
    if subject and not issuer:
        raise Conflict("no_sso", "Single sign-on is not set up: FAIRWAY_OIDC_ISSUER is empty.", field="sso_subject")
    if subject and (owner := User.objects.filter(sso_issuer=issuer, sso_subject=subject).first()):
        raise Conflict("subject_taken", f"This identity belongs to the account {owner}.", field="sso_subject")
    if user.admin_by_group:
        user.is_superuser = user.admin_by_group = False
    # A password would keep working after the provider has dropped the person. An admin keeps theirs, for emergencies.
    if not user.has_usable_password() or (subject and not user.is_superuser):
        user.set_unusable_password()  # each is different, so this also ends their sessions
    user.sso_issuer, user.sso_subject = issuer, subject
    user.sso_groups, user.sso_email, user.sso_claim = [], "", {}
    user.sso_expires_at = sso_expiry() if subject else None


def sso_expiry() -> datetime:
    """Returns the time until which a sign-in through the provider, made now, is trusted."""
    return timezone.now() + timedelta(days=settings.FAIRWAY_OIDC_TRUST_DAYS)


@transaction.atomic
@group_audit_entries()
def end_access(person: User, *, actor: Actor) -> User:
    """Removes a person: ends their roles, tokens, requests and password.

    The row stays, for their history and so that single sign-on knows whom to refuse.
    """
    actor.require_admin()
    admins, user = _lock(person)
    if not user.is_active:
        return user
    forbid_removing_last_admin(admins, user)
    record("person.remove", user, actor=actor, old={"admin": user.is_superuser})
    for membership in user.memberships.select_related("tenant"):
        remove_member(membership.tenant, user.username, actor=actor)
    for token in user.tokens.live(timezone.now()):
        revoke_token(token, actor=actor)
    for request in TeamRequest.objects.filter(requester=user).pending():
        withdraw_team_request(request, actor=actor)
    user.is_active = user.is_superuser = user.admin_by_group = False
    user.sso_claim, user.sso_groups = {}, []
    user.set_unusable_password()  # sessions are signed with it, so none comes back if the person does
    user.save()
    return user


@transaction.atomic
def restore_person(person: User, *, actor: Actor) -> User:
    """Lets a removed person sign in again. Roles given by hand, the password, tokens and webhooks do not come back."""
    actor.require_admin()
    if User.objects.filter(pk=person.pk, is_active=False).update(is_active=True):
        record("person.restore", person, actor=actor)
        restored.send(User, instance=person)
    person.refresh_from_db()
    return person


def _lock(person: User) -> tuple[list[User], User]:
    return lock_admins(), User.objects.select_for_update(no_key=True).get(pk=person.pk)


def _details(user: User) -> dict[str, Any]:
    return {"email": user.email, "admin": user.is_superuser, "sso_subject": user.sso_subject if user.uses_sso else ""}


def _save(user: User, before: dict[str, Any], actor: Actor) -> None:
    if new := {name: value for name, value in _details(user).items() if value != before[name]}:
        user.save()
        record("person.update", user, actor=actor, old={name: before[name] for name in new}, new=new)
