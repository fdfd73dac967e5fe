"""Requests to a cluster's autoscaler."""

from django.db import models

from scheduling.models.job import Job
from tenants.actor import TenantOwnedQuerySet
from tenants.models import Pool


class ScaleUpQuerySet(TenantOwnedQuerySet["ScaleUp"]):
    tenant_path = "job__tenant"

    def open(self) -> "ScaleUpQuerySet":
        return self.filter(state__in=ScaleUp.OPEN)


class ScaleUp(models.Model):
    """One request to a cluster's autoscaler, for one job's whole gang."""

    class State(models.TextChoices):
        REQUESTED = "requested"
        PROVISIONED = "provisioned"  # the nodes may still be booting
        USED = "used"
        WITHDRAWN = "withdrawn"
        FAILED = "failed"

    OPEN = (State.REQUESTED, State.PROVISIONED)

    job = models.ForeignKey(Job, models.CASCADE, related_name="scale_ups")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="scale_ups")
    provisioning_class = models.CharField(max_length=253)
    nodes = models.PositiveIntegerField()  # how many nodes the gang lacked
    node_gpus = models.PositiveIntegerField()
    counts_on = models.JSONField(default=list)  # for each worker that fitted already, its node
    arrived = models.JSONField(default=list)  # names of the new nodes that are kept for the job
    newest_node = models.BigIntegerField()  # a Node with a higher key has joined since this was last looked at
    state = models.CharField(max_length=20, choices=State, default=State.REQUESTED, db_index=True)
    message = models.TextField(blank=True)  # the autoscaler's last message, and then why it ended
    requested_at = models.DateTimeField()
    deadline = models.DateTimeField()
    is_sent = models.BooleanField(default=False)  # from here on, its absence means that it was deleted
    provisioned_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    retry_at = models.DateTimeField(null=True, db_index=True)  # after a failure
    is_removed = models.BooleanField(default=False, db_index=True)  # it has ended, and the cluster holds nothing of it

    objects = ScaleUpQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(fields=["job"], condition=models.Q(ended_at=None), name="one_open_scale_up")
        ]

    def __str__(self) -> str:
        return f"scale-up {self.pk} of {self.pool}"

    @property
    def key(self) -> str:
        """The request's name in the cluster. It includes the time, since a restored database reuses ids."""
        return f"s{self.pk}-{int(self.requested_at.timestamp())}"

    @property
    def gpus(self) -> int:
        return self.nodes * self.node_gpus

    @property
    def size(self) -> str:
        return f"{self.nodes} more node{'s' * (self.nodes != 1)} ({self.gpus} GPU{'s' * (self.gpus != 1)})"
