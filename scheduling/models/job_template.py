"""Saved job specs."""

from typing import Self

from django.db import models

from tenants.actor import Actor, Role, TenantOwnedQuerySet
from tenants.models import Tenant, Token, User, clock


class JobTemplateQuerySet(TenantOwnedQuerySet["JobTemplate"]):
    def visible_to(self, actor: Actor, role: Role = Role.VIEWER) -> Self:
        """Returns the templates that the actor may see. One that is not shared is hidden even from an admin."""
        return super().visible_to(actor, role).filter(models.Q(shared=True) | models.Q(owner=actor.user_id))


class JobTemplate(models.Model):
    """A job spec that was saved under a name, for its owner or the whole team."""

    LARGE_FIELDS = ("spec",)

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="job_templates")
    owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")  # None: a team's token
    shared = models.BooleanField(default=False)  # with the team
    name = models.CharField(max_length=100)
    spec = models.JSONField()  # as a job is written
    saved_by = models.CharField(max_length=200)
    # Who saved this version, which a lead may have done over its owner's: a person, or else a team's token.
    saver = models.ForeignKey(User, models.SET_NULL, null=True, db_index=False, related_name="+")
    token = models.ForeignKey(Token, models.SET_NULL, null=True, db_index=False, related_name="+")
    saved_at = models.DateTimeField(default=clock.now)

    objects = JobTemplateQuerySet.as_manager()

    class Meta:
        ordering = ["shared", "name", "pk"]
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], condition=models.Q(shared=True), name="team_templates"),
            models.UniqueConstraint(
                fields=["tenant", "owner", "name"], condition=models.Q(shared=False), name="personal_templates"
            ),
        ]

    def __str__(self) -> str:
        return f"template {self.name}"
