"""The audit log, and the names under which people and tokens are recorded in it."""

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from tenants.actor import TenantOwnedQuerySet
from tenants.models import clock
from tenants.models.tenant import Tenant
from tenants.models.token import Token
from tenants.models.user import User

TOKEN_SUFFIX = " (token)"


class AuditQuerySet(TenantOwnedQuerySet["AuditEntry"]):
    pass


class AuditEntry(models.Model):
    """One action, with the values that it changed. An entry with no tenant is for admins alone."""

    at = models.DateTimeField(default=clock.now, db_index=True)
    actor = models.CharField(max_length=200)
    sponsor = models.CharField(max_length=150, blank=True)  # the sponsor, if the actor is a team's token
    action = models.CharField(max_length=50)  # noun.verb, such as quota.update
    target = models.CharField(max_length=300)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    old = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    new = models.JSONField(default=dict, encoder=DjangoJSONEncoder)
    note = models.TextField(blank=True)
    reverts = models.OneToOneField("self", models.PROTECT, null=True, related_name="reverted_by")
    act = models.UUIDField(null=True)  # entries that share one were written together, and are reverted together

    objects = AuditQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        # The log is newest first under any filter. On PostgreSQL, a migration also indexes its text for searches.
        indexes = [
            models.Index(fields=["tenant", "id"], name="audit_of_tenant"),
            models.Index(fields=["actor", "id"], name="audit_of_actor"),
            models.Index(fields=["action"], opclasses=["varchar_pattern_ops"], name="audit_of_action"),
            models.Index(fields=["id", "at"], name="audit_in_time"),
            models.Index(fields=["id"], condition=~models.Q(action__startswith="job."), name="audit_but_for_jobs"),
            models.Index(fields=["act"], condition=models.Q(act__isnull=False), name="audit_of_act"),
        ]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.target}"


def actor_names_like(typed: str) -> list[str]:
    """Returns the recorded names that differ from this one only by case, so that a filter can use their index."""
    names = {typed, typed.lower(), *User.objects.filter(username__iexact=typed).values_list("username", flat=True)}
    if typed.lower().endswith(TOKEN_SUFFIX):
        tokens = Token.objects.filter(name__iexact=typed[: -len(TOKEN_SUFFIX)])
        names |= {name + TOKEN_SUFFIX for name in tokens.values_list("name", flat=True)}
    return sorted(names)
