"""Creates accounts, and sets passwords and admin rights."""

from collections.abc import Callable
from copy import copy
from typing import Any

from django.contrib.auth.hashers import make_password
from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.crypto import get_random_string

from tenants.actions.access.escalation import forbid_admin_by_group
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.errors import Conflict, Forbidden, Invalid
from tenants.models import User
from tenants.models.locks import lock_admins
from tenants.specs.base import validated
from tenants.specs.tenant import PersonSpec


def issue_password(values: Any, *, actor: Actor, check: Callable[[User, User], None] | None = None) -> tuple[User, str]:
    """Gives a new or known person a generated password, and returns both. Only its hash is stored.

    `check` is given the account as it was and as it would be, under its lock, and may raise.
    """
    actor.require_admin()
    person = validated(PersonSpec(data=values))
    password = get_random_string(16)  # letters and digits, so that a double click selects all of it
    hashed = make_password(password)  # slow by design, so outside the transaction
    with transaction.atomic():
        admins, user = lock_admins(), get_or_create_person(person["username"], actor)
        # The name differs in case, so the admin may have meant a new person.
        if user.username != User.normalize_username(person["username"]):
            raise _name_taken(user.username)
        before, old = copy(user), {"admin": user.is_superuser}
        user.password, user.password_is_generated = hashed, True
        set_admin(user, person.get("admin", user.is_superuser), actor)
        if person.get("admin") and actor.user_id is None:  # the emergency command makes an admin who needs no provider
            user.admin_by_group = False
        if user.is_superuser:
            forbid_admin_by_group(actor)
        if not user.is_superuser:
            forbid_removing_last_admin(admins, user)
        if check:
            check(before, user)
        user.save()
        record("person.password", user, actor=actor, old=old, new={"admin": user.is_superuser})
    return user, password


def is_last_admin(admins: list[User], user: User) -> bool:
    """Whether this person is the only admin.

    Those whose rights have expired do not count, since they may never be back.
    """
    return [admin for admin in admins if admin == user or admin.is_admin_at(timezone.now())] == [user]


def forbid_removing_last_admin(admins: list[User], user: User) -> None:
    if is_last_admin(admins, user):
        raise Conflict("last_admin", f"{user} is the last admin. Make someone else an admin first.")


def set_admin(user: User, is_admin: bool, actor: Actor) -> None:
    """Gives or takes away admin rights. The caller saves and audits the change."""
    if user.pk == actor.user_id and not is_admin:
        raise Forbidden("Another admin has to take away your admin rights.")
    if is_admin != user.is_superuser:
        user.is_superuser, user.admin_by_group = is_admin, False


@transaction.atomic
def change_own_password(password: str, *, actor: Actor) -> User:
    """Sets the actor's password. The caller has checked the old one, and the new one against the validators."""
    user = User.objects.get(pk=actor.user_id or 0)
    user.set_password(password)
    user.password_is_generated = False
    user.save(update_fields=["password", "password_is_generated"])
    record("person.password", user, actor=actor)
    return user


def get_or_create_person(username: str, actor: Actor) -> User:
    """Returns the locked account with this username in any case, and creates it with no password if there is none."""
    people = User.objects.select_for_update(no_key=True)
    try:
        user, created = people.get_or_create(
            username=User.objects.resolve_username(username), defaults={"password": make_password(None)}
        )
    except IntegrityError:  # several accounts have this name, or one has just been made
        raise _name_taken(username) from None
    if created:
        record("person.create", user, actor=actor)
    if not user.is_active:
        raise Invalid({"username": f"{user} has been removed. An admin can restore them under People."})
    return user


def _name_taken(username: str) -> Conflict:
    known = " or ".join(User.objects.filter_username(username).order_by("pk").values_list("username", flat=True))
    text = (
        f"Names that differ only by case are the same, and this one is taken. If you mean {known}, write it that way."
    )
    return Conflict("name_taken", text, field="username")
