"""Parameter sweeps."""

from django.db import models

from tenants.actor import TenantOwnedQuerySet
from tenants.models import Tenant, Token, User, clock


class SweepQuerySet(TenantOwnedQuerySet["Sweep"]):
    pass


class Sweep(models.Model):
    """Jobs that differ only in their environment. Each variant has one job, and one more each time it is rerun."""

    LARGE_FIELDS = ("spec", "variants")

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="sweeps")
    owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="sweeps")  # None: a team's token
    token = models.ForeignKey(Token, models.SET_NULL, null=True, db_index=False, related_name="+")  # that token
    submitted_by = models.CharField(max_length=200)
    submitted_at = models.DateTimeField(default=clock.now)
    idempotency_key = models.CharField(max_length=200, blank=True)
    fingerprint = models.CharField(max_length=64, blank=True)  # of the body that came with that key

    name = models.CharField(max_length=100)
    spec = models.JSONField()  # what its jobs share, as a job is written
    variants = models.JSONField()  # what each adds to the environment
    max_running = models.PositiveIntegerField(null=True)  # how many may be queued or running at once

    objects = SweepQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "idempotency_key"], condition=~models.Q(idempotency_key=""), name="one_sweep_per_key"
            )
        ]

    def __str__(self) -> str:
        return f"sweep {self.pk} ({self.name})"
