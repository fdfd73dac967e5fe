"""Teams and departments, and people's roles in them."""

from collections.abc import Collection
from datetime import datetime

from django.db import models

from tenants.actor import Role, TenantOwnedQuerySet
from tenants.errors import Conflict
from tenants.models import clock
from tenants.models.named import Named, dns_label
from tenants.models.user import User


class TenantQuerySet(TenantOwnedQuerySet["Tenant"]):
    tenant_path = "pk"

    def teams(self) -> "TenantQuerySet":
        return self.filter(kind=Tenant.Kind.TEAM)

    def not_removed(self) -> "TenantQuerySet":
        """Leaves out the removed tenants, which are kept only for their history."""
        return self.filter(removed_at=None)

    def removed(self) -> "TenantQuerySet":
        return self.exclude(removed_at=None)


class Tenant(Named):
    """A team, or a department that holds teams and other departments. Only teams run jobs."""

    class Kind(models.TextChoices):
        TEAM = "team"
        DEPARTMENT = "department"

    class PodSecurity(models.TextChoices):
        BASELINE = "baseline"
        PRIVILEGED = "privileged"

    kind = models.CharField(max_length=20, choices=Kind, default=Kind.TEAM)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    namespace = models.CharField(max_length=63, blank=True, validators=[dns_label])
    description = models.CharField(max_length=200, blank=True)
    # Caps in each cluster, over all of its pools.
    cpu_limit_millis = models.BigIntegerField(null=True, blank=True)
    memory_limit_bytes = models.BigIntegerField(null=True, blank=True)
    person_limit = models.PositiveIntegerField(null=True, blank=True)  # GPUs
    # A team's rules for its pods.
    group = models.CharField(max_length=250, blank=True)
    tiers = models.JSONField(default=list, blank=True)  # the names of those that it may use; empty: all
    mig_profiles = models.JSONField(default=list, blank=True)  # those that it may use; empty: all
    default_cpu_millis = models.BigIntegerField(default=1000)
    default_memory_bytes = models.BigIntegerField(default=2 * 2**30)
    min_cpu_millis = models.BigIntegerField(null=True, blank=True)
    min_memory_bytes = models.BigIntegerField(null=True, blank=True)
    drain_protected = models.PositiveIntegerField(default=80)  # per cent
    pod_security = models.CharField(max_length=20, choices=PodSecurity, default=PodSecurity.BASELINE)
    sso_groups = models.JSONField(default=list, blank=True)  # each a group at the provider, and its role here
    removed_at = models.DateTimeField(null=True, editable=False)

    objects = TenantQuerySet.as_manager()

    class Meta(Named.Meta):
        constraints = [
            models.UniqueConstraint(fields=["namespace"], condition=~models.Q(namespace=""), name="own_namespace")
        ]

    @property
    def is_team(self) -> bool:
        return self.kind == self.Kind.TEAM

    @property
    def kubernetes_group(self) -> str:
        return self.group or f"fairway:{self.name}"

    def require_not_removed(self) -> None:
        if not Tenant.objects.not_removed().filter(pk=self.pk).exists():
            raise Conflict("tenant_removed", f"{self} has been removed. An admin can restore it on its page.")

    def lineage(self) -> list["Tenant"]:
        """Returns this tenant and each department above it, nearest first."""
        return [self, *(self.parent.lineage() if self.parent else [])]

    def subtree(self) -> list["Tenant"]:
        """Returns this tenant and all tenants under it."""
        found = [self]
        others = [] if self.is_team else list(Tenant.objects.exclude(parent=None))
        for above in found:
            found += [tenant for tenant in others if tenant.parent_id == above.pk]
        return found

    def role_for(self, groups: Collection[str]) -> str:
        """Returns the highest role that any of these single sign-on groups has here, or "" if none has one."""
        return Role.highest(entry["role"] for entry in self.sso_groups if entry["group"] in groups)

    def may_use_profile(self, profile: str) -> bool:
        """Whether the tenant may use this MIG profile."""
        return not self.mig_profiles or profile in self.mig_profiles

    def may_use(self, tier: str) -> bool:
        return not self.tiers or tier in self.tiers


class MembershipQuerySet(TenantOwnedQuerySet["Membership"]):
    pass


class Membership(models.Model):
    """A person's role in a tenant, which is given by hand, by a single sign-on group, or by both."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=20, choices=Role)  # the higher of `hand_role` and `group_role`
    group_role = models.CharField(max_length=20, choices=Role, blank=True)
    covered_role = models.CharField(max_length=20, choices=Role, blank=True)  # `hand_role`, while a group gives one
    # The token with no sponsor that gave `hand_role`, if one did. When it ends, `role_before_token` holds again.
    token = models.ForeignKey("Token", models.PROTECT, null=True, related_name="memberships")
    role_before_token = models.CharField(max_length=20, choices=Role, blank=True)

    objects = MembershipQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="one_role_per_tenant")]

    def __str__(self) -> str:
        return f"{self.user} in {self.tenant}"

    @property
    def hand_role(self) -> str:
        """The role that a lead or an admin gave by hand, or "" if there is none."""
        return self.covered_role if self.group_role else self.role

    @property
    def permanent_role(self) -> str:
        """The role that depends on no group and no token, or "" if there is none."""
        return self.role_before_token if self.token_id else self.hand_role

    def role_at(self, now: datetime) -> str:
        """Returns the role in force at this time, from which every right is read, or "" if all have expired."""
        if not self.user.has_access_at(now):
            return ""
        by_hand = self.hand_role if self.token and self.token.is_live(now) else self.permanent_role
        return Role.highest([by_hand, "" if self.user.sso_has_expired(now) else self.group_role])

    @property
    def has_lapsed(self) -> bool:
        return self.role_at(clock.now()) != self.role

    def set_roles(self, *, by_hand: str, by_group: str) -> None:
        self.role = Role.highest([by_hand, by_group])
        self.group_role, self.covered_role = by_group, by_hand if by_group else ""
