"""API tokens."""

import hashlib
import hmac
import secrets
from datetime import datetime, timedelta

from django.db import models

from tenants.actor import Actor, Role, TenantOwnedQuerySet
from tenants.models import clock
from tenants.models.tenant import Tenant
from tenants.models.tier import Tier
from tenants.models.user import User

PREFIX = "fw_"
KEY_LENGTH = 12
PERSONAL_TOKEN_LIFE = timedelta(days=90)  # unless another is asked for


class TokenQuerySet(TenantOwnedQuerySet["Token"]):
    def visible_to(self, actor: Actor, role: Role = Role.LEAD) -> "TokenQuerySet":
        """Keeps the actor's own tokens, and those of the tenants that they lead."""
        own = self.filter(user_id=actor.user_id) if actor.user_id else self.none()
        return self if actor.is_admin else super().visible_to(actor, role) | own

    def live(self, now: datetime) -> "TokenQuerySet":
        return self.filter(revoked_at=None).exclude(expires_at__lte=now)


class Token(models.Model):
    """An API token, which acts for one tenant in a role, or as one person. Only a digest of its secret is stored."""

    name = models.CharField(max_length=100)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="tokens")
    role = models.CharField(max_length=20, choices=Role, blank=True)
    scopes = models.JSONField(default=list)  # empty: all that its role allows
    highest_tier = models.ForeignKey(Tier, models.PROTECT, null=True, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="tokens")
    key = models.CharField(max_length=KEY_LENGTH, unique=True)
    digest = models.CharField(max_length=64)
    creator = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    # The person accountable for a team's token, which has no right that they lack. None if it was made on the command
    # line.
    sponsor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=clock.now)
    expires_at = models.DateTimeField(null=True)
    rotated_at = models.DateTimeField(null=True)  # from here on it has a successor
    revoked_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    objects = TokenQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(tenant=None, user__isnull=False) | models.Q(tenant__isnull=False, user=None),
                name="token_of_tenant_or_user",
            )
        ]

    def __str__(self) -> str:
        return f"{self.name} ({PREFIX}{self.key})"

    def is_live(self, now: datetime) -> bool:
        return self.revoked_at is None and not (self.expires_at and self.expires_at <= now)

    def new_secret(self) -> str:
        """Generates a secret, sets the key and the digest from it, and returns it."""
        self.key = secrets.token_hex(KEY_LENGTH // 2)
        secret = f"{PREFIX}{self.key}_{secrets.token_hex(24)}"
        self.digest = _digest(secret)
        return secret

    def matches(self, secret: str) -> bool:
        return hmac.compare_digest(self.digest, _digest(secret))

    @staticmethod
    def key_of(secret: str) -> str:
        """Returns the public part of a secret, by which its token is looked up, or "" if it is malformed."""
        key = secret.removeprefix(PREFIX)[:KEY_LENGTH]
        return key if key.isascii() and key.isalnum() else ""


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
