"""People's accounts, with their identity at the single sign-on provider."""

import unicodedata
from datetime import datetime
from typing import Any, ClassVar

from django.conf import settings
from django.contrib.auth.models import AbstractUser, UserManager
from django.db import models

from tenants.errors import Conflict
from tenants.models import clock


def fold_username(username: str) -> str:
    """Returns a username in a form that is the same for all its spellings in upper and lower case."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", username).casefold())


class PersonManager(UserManager["User"]):
    """Looks people up by username in any case."""

    use_in_migrations = False

    def resolve_username(self, username: str) -> str:
        """Returns the username of the one account that has this name in any case, or else the name as it is."""
        username = User.normalize_username(username)
        known = [] if "\0" in username else list(self.filter_username(username).values_list("username", flat=True)[:2])
        return known[0] if len(known) == 1 else username

    def filter_username(self, username: str) -> models.QuerySet["User"]:
        return self.filter(folded_name=fold_username(username))

    def get_by_natural_key(self, username: str | None) -> "User":
        return super().get_by_natural_key(self.resolve_username(username or ""))


class User(AbstractUser):
    """A person. `is_superuser` makes them an admin of the whole portal, and one who is not `is_active` was removed."""

    # Usernames ignore case. Older accounts may share a folded name, and `namesake` numbers those from 0.
    folded_name = models.TextField(null=True, editable=False)  # noqa: DJ001
    namesake = models.PositiveSmallIntegerField(db_default=0, default=0, editable=False)
    password_is_generated = models.BooleanField(default=False)
    admin_by_group = models.BooleanField(default=False)  # if true, they are an admin only while in an admin group
    # Their identity at the provider, and its claims at their last sign-in.
    sso_issuer = models.CharField(max_length=500, blank=True)
    sso_subject = models.CharField(max_length=255, blank=True)
    sso_groups = models.JSONField(default=list, blank=True)
    sso_email = models.EmailField(blank=True)
    sso_expires_at = models.DateTimeField(null=True)  # their groups stop counting then, until they sign in again
    sso_claim = models.JSONField(default=dict, blank=True)  # the last identity that was refused for having this name

    objects: ClassVar[PersonManager] = PersonManager()

    class Meta:
        verbose_name, verbose_name_plural = "user", "users"
        constraints = [
            models.UniqueConstraint(
                fields=["sso_issuer", "sso_subject"], condition=~models.Q(sso_subject=""), name="own_identity"
            ),
            models.UniqueConstraint(fields=["folded_name", "namesake"], name="own_name"),
        ]

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self._state.adding:
            self.folded_name = fold_username(self.username)
        super().save(*args, **kwargs)

    @property
    def uses_sso(self) -> bool:
        return bool(self.sso_subject) and self.sso_issuer == settings.FAIRWAY_OIDC_ISSUER

    @property
    def can_sign_in(self) -> bool:
        return self.is_active and (self.uses_sso or self.has_usable_password())

    def sso_has_expired(self, now: datetime) -> bool:
        return self.sso_expires_at is not None and self.sso_expires_at <= now

    @property
    def access_expires_at(self) -> datetime | None:
        """When all their rights expire unless they sign in again. It is None for someone who has a password."""
        return None if self.has_usable_password() else self.sso_expires_at

    def has_access_at(self, now: datetime) -> bool:
        return self.is_active and not (self.access_expires_at and self.access_expires_at <= now)

    def is_admin_at(self, now: datetime) -> bool:
        return self.is_superuser and self.has_access_at(now) and not (self.admin_by_group and self.sso_has_expired(now))

    @property
    def has_lapsed(self) -> bool:
        return self.sso_has_expired(clock.now())

    @property
    def is_manual_admin(self) -> bool:
        return self.is_superuser and not self.admin_by_group

    def require_not_removed(self) -> None:
        if not self.is_active:
            raise Conflict("person_removed", f"{self} has been removed. An admin can restore them under People.")
