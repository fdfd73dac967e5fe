"""Nodes that admins have closed to new jobs."""

from django.db import models

from tenants.models import Cluster


class CordonQuerySet(models.QuerySet["Cordon"]):
    def in_force(self) -> "CordonQuerySet":
        return self.filter(is_lifted=False)


class Cordon(models.Model):
    """One reason for which an admin has closed a node to new jobs. The node opens when its last one is lifted.

    It goes by name, so that it outlasts the node's absence for a repair.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="cordons")
    node = models.CharField(max_length=253)
    place = models.CharField(max_length=253)  # what the admin named: the node itself, or its rack, block or pool
    drains = models.BooleanField(default=False)  # its jobs must leave too
    reason = models.CharField(max_length=200)
    by = models.CharField(max_length=200)
    since = models.DateTimeField()
    is_lifted = models.BooleanField(default=False)  # a lifted row is kept until the Node has been uncordoned
    is_written = models.BooleanField(default=False)  # Fairway may have set `spec.unschedulable` on the Node
    error = models.TextField(blank=True)  # why the cluster refused to cordon or uncordon the Node

    objects = CordonQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "node", "place", "reason"], name="one_cordon_per_reason")
        ]

    def __str__(self) -> str:
        return f"cordon of {self.node} in {self.cluster}"
