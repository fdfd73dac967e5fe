"""Quotas, the requests for more, the grants that approve them, and a lead's caps per person. All count whole GPUs."""

from datetime import datetime

from django.db import models

from tenants.actor import TenantOwnedQuerySet
from tenants.models import clock
from tenants.models.fleet import Pool
from tenants.models.tenant import Tenant
from tenants.models.user import User

WEEK_S = 7 * 86_400


class QuotaQuerySet(TenantOwnedQuerySet["Quota"]):
    pass


class Quota(models.Model):
    """A tenant's standing quota in a pool, to which grants add."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="quotas")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="quotas")
    guaranteed = models.PositiveIntegerField(default=0)
    limit = models.PositiveIntegerField(null=True, blank=True, help_text="Empty: it may borrow the whole pool.")
    weight = models.FloatField(default=1, help_text="Its share of the spare GPUs, against its siblings'.")
    lend_limit = models.PositiveIntegerField(null=True, blank=True, help_text="Empty: all idle GPUs are lent.")
    # At most one of the two amounts is set.
    budget_hours = models.FloatField(null=True, blank=True)
    budget_percent = models.FloatField(null=True, blank=True)  # of the pool's GPU-hours in the window
    budget_window_s = models.PositiveIntegerField(default=WEEK_S)
    budget_hard = models.BooleanField(default=False)

    objects = QuotaQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "pool"], name="one_quota_per_pool")]

    def __str__(self) -> str:
        return f"{self.tenant} in {self.pool}"


class GuaranteeChange(models.Model):
    """A change of a standing guarantee, kept so that past usage is compared with the guarantee of its day."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    at = models.DateTimeField()
    guaranteed = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.guaranteed} from {self.at}"


class QuotaRequestQuerySet(TenantOwnedQuerySet["QuotaRequest"]):
    pass


class QuotaRequest(models.Model):
    """A request to add `guaranteed` and `limit` GPUs to a quota. What was approved is in its grant."""

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REDUCED = "reduced"
        REFUSED = "refused"
        WITHDRAWN = "withdrawn"
        REVERTED = "reverted"  # an admin took the approval back, which ended its grant

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="quota_requests")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")
    guaranteed = models.PositiveIntegerField()
    limit = models.PositiveIntegerField()
    starts_at = models.DateTimeField(null=True, blank=True)  # None: on approval
    ends_at = models.DateTimeField(null=True, blank=True)
    reason = models.TextField(max_length=2000)
    requester = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    renews = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="renewals")
    requested_by = models.CharField(max_length=200)
    requested_at = models.DateTimeField(default=clock.now)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    decided_by = models.CharField(max_length=200, blank=True)
    decided_at = models.DateTimeField(null=True, blank=True)
    note = models.TextField(max_length=2000, blank=True)
    reverted_by = models.CharField(max_length=200, blank=True, db_default="")
    reverted_at = models.DateTimeField(null=True, blank=True)

    objects = QuotaRequestQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"request {self.pk} of {self.tenant}"


class GrantQuerySet(TenantOwnedQuerySet["Grant"]):
    def unexpired(self, now: datetime) -> "GrantQuerySet":
        return self.exclude(ends_at__lte=now)

    def active(self, now: datetime) -> "GrantQuerySet":
        return self.unexpired(now).filter(starts_at__lte=now)


class Grant(models.Model):
    """An approved addition to a quota. It begins and ends by the clock alone: nothing has to run."""

    request = models.OneToOneField(QuotaRequest, models.CASCADE, related_name="grant")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="grants")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="grants")
    guaranteed = models.PositiveIntegerField()
    limit = models.PositiveIntegerField()
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True)

    objects = GrantQuerySet.as_manager()

    def __str__(self) -> str:
        return f"+{self.guaranteed} for {self.tenant} in {self.pool}"

    def covers(self, moment: datetime) -> bool:
        return self.starts_at <= moment and (self.ends_at is None or moment < self.ends_at)


class PersonCapQuerySet(TenantOwnedQuerySet["PersonCap"]):
    pass


class PersonCap(models.Model):
    """A lead's cap on the GPUs that one person holds in a cluster. An admin's is `Tenant.person_limit`."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="person_caps")
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")  # None: whoever has none of their own
    gpus = models.PositiveIntegerField()

    objects = PersonCapQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "user"], name="one_cap_per_person"),
            models.UniqueConstraint(fields=["tenant"], condition=models.Q(user=None), name="one_cap_for_everyone"),
        ]

    def __str__(self) -> str:
        return f"{self.user or 'everyone'} in {self.tenant}"
