"""Tiers, which are the priority classes of jobs."""

from django.db import models

from tenants.models.named import Named


class Tier(Named):
    """A job's priority and preemption rules. Priority counts only inside a team: it never takes GPUs from another."""

    DEFAULT = "training"  # for a job that names none

    priority = models.PositiveIntegerField()
    preemptible = models.BooleanField(default=True)
    can_borrow = models.BooleanField(default=True)
    grace_s = models.PositiveIntegerField(default=300)
    min_run_s = models.PositiveIntegerField(default=600)
    max_run_s = models.PositiveIntegerField(null=True, blank=True)
    idle_timeout_s = models.PositiveIntegerField(null=True, blank=True)

    class Meta(Named.Meta):
        ordering = ["-priority", "name"]


def create_default_tiers(using: str, **_: object) -> None:
    tiers = Tier.objects.using(using)
    tiers.get_or_create(name="critical", defaults={"priority": 1000, "preemptible": False, "can_borrow": False})
    tiers.get_or_create(name=Tier.DEFAULT, defaults={"priority": 500})
    tiers.get_or_create(name="experiment", defaults={"priority": 100})
