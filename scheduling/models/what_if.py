"""Replays that show what granting a quota request would have changed."""

from django.db import models

from tenants.models import QuotaRequest


class WhatIf(models.Model):
    """A replay of recent jobs with and without a grant. It tells of every team, so only admins read it."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        EMPTY = "empty"  # there was nothing to replay
        FAILED = "failed"

    UNFINISHED = (State.QUEUED, State.RUNNING)

    request = models.ForeignKey(QuotaRequest, models.CASCADE, related_name="what_ifs")
    guaranteed = models.PositiveIntegerField()
    limit = models.PositiveIntegerField()
    asked_at = models.DateTimeField()
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    tries = models.PositiveIntegerField(default=0)  # rises with each new worker, which fences out the one before
    lease_until = models.DateTimeField(null=True)
    progress = models.PositiveIntegerField(default=0)  # per cent
    finished_at = models.DateTimeField(null=True)
    result = models.JSONField(null=True)  # a Finding
    problem = models.TextField(blank=True)  # why there is no result

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["request", "guaranteed", "limit"], name="one_what_if_per_amount"),
            models.UniqueConstraint(fields=["state"], condition=models.Q(state="running"), name="one_what_if_at_once"),
        ]

    def __str__(self) -> str:
        return f"what-if of +{self.guaranteed} for request {self.request_id}"
