"""The caps that a lead sets on each person's GPUs."""

from django.db import models

from tenants.actor import TenantOwnedQuerySet
from tenants.models.tenant import Tenant
from tenants.models.user import User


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
