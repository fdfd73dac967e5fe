"""Earlier values of the settings that reports depend on. A setting that never changed has no row."""

from django.db import models

from tenants.models.fleet import Pool
from tenants.models.tenant import Tenant


class PastParent(models.Model):
    """The department that a tenant was in until it was moved."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    parent = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.tenant} in {self.parent} until {self.until}"


class PastQuota(models.Model):
    """The standing limit and weight that a tenant had in a pool until one of them was changed."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    limit = models.PositiveIntegerField(null=True)
    weight = models.FloatField()
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.tenant} in {self.pool} until {self.until}"


def terms_without_quota(tenant: Tenant) -> tuple[int | None, float]:
    """Returns the limit and weight of a tenant in a pool where it has no quota. A department has no cap there."""
    return 0 if tenant.is_team else None, 1


class RateChange(models.Model):
    """A change of a pool's price, kept so that past usage is billed at the rate of its day."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="rate_changes")
    at = models.DateTimeField()
    rate = models.FloatField(null=True)  # None: no longer priced

    def __str__(self) -> str:
        return f"{self.rate} from {self.at}"
