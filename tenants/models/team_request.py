"""Requests for a new team."""

from django.db import models

from tenants.actor import Actor
from tenants.models import clock
from tenants.models.tenant import Tenant
from tenants.models.user import User


class TeamRequestQuerySet(models.QuerySet["TeamRequest"]):
    def visible_to(self, actor: Actor) -> "TeamRequestQuerySet":
        return self if actor.is_admin else self.filter(requester_id=actor.user_id or 0)

    def pending(self) -> "TeamRequestQuerySet":
        return self.filter(state=TeamRequest.State.PENDING)


class TeamRequest(models.Model):
    """A person's request for a new team, which they would lead."""

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REFUSED = "refused"
        WITHDRAWN = "withdrawn"

    name = models.CharField(max_length=40)
    description = models.CharField(max_length=200, blank=True)
    reason = models.TextField()
    requester = models.ForeignKey(User, models.PROTECT, related_name="team_requests")
    requested_at = models.DateTimeField(default=clock.now)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING, db_index=True)
    decided_by = models.CharField(max_length=200, blank=True)
    decided_at = models.DateTimeField(null=True)
    note = models.TextField(blank=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")  # the team that was made

    objects = TeamRequestQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"team request {self.pk} for {self.name}"
