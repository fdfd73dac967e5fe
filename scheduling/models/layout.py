"""Changes to nodes' MIG layouts, and their progress on each node."""

from django.db import models

from tenants.hardware.mig_layouts import Layout
from tenants.models import Cluster


class LayoutChangeQuerySet(models.QuerySet["LayoutChange"]):
    def open(self) -> "LayoutChangeQuerySet":
        """Returns the running and the failed changes. A failed one holds its nodes until it is retried or cancelled."""
        return self.filter(state__in=LayoutChange.OPEN)


class LayoutChange(models.Model):
    """One layout, rolled out to some nodes, one at a time. It belongs to no tenant."""

    class State(models.TextChoices):
        RUNNING = "running"
        FAILED = "failed"
        DONE = "done"
        CANCELLED = "cancelled"

    OPEN = (State.RUNNING, State.FAILED)

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="layout_changes")
    target = models.JSONField()
    preempts = models.BooleanField(default=False)  # else it waits for a node's jobs to end
    timeout_s = models.PositiveIntegerField()  # for each node, from its label
    reason = models.CharField(max_length=200, blank=True)
    state = models.CharField(max_length=20, choices=State, default=State.RUNNING, db_index=True)
    requested_by = models.CharField(max_length=200)
    requested_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    objects = LayoutChangeQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"layout change {self.pk} in {self.cluster}"

    @property
    def layout(self) -> Layout:
        return Layout.from_json(self.target)

    @property
    def nodes_done(self) -> int:
        return sum(step.state == LayoutStep.State.DONE for step in self.steps.all())

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN


class LayoutStepQuerySet(models.QuerySet["LayoutStep"]):
    def open(self) -> "LayoutStepQuerySet":
        return self.filter(ended_at=None)


class LayoutStep(models.Model):
    """One node's part in a change."""

    class State(models.TextChoices):
        QUEUED = "queued"
        DRAINING = "draining"  # closed to new jobs
        PUBLISHING = "publishing"  # empty, while its config reaches it
        APPLYING = "applying"  # labelled
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    change = models.ForeignKey(LayoutChange, models.CASCADE, related_name="steps")
    node = models.CharField(max_length=253)  # by name, as its row goes when it leaves the cluster
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED, db_index=True)
    message = models.TextField(blank=True)  # what it waits for, or why it failed
    config = models.CharField(max_length=63, blank=True)  # the label's value in this try
    tries = models.PositiveIntegerField(default=1)
    # it has cordoned the Node, and not yet uncordoned it
    has_cordoned = models.BooleanField(default=False, db_index=True)
    began_at = models.DateTimeField(null=True)
    published_at = models.DateTimeField(null=True)
    labelled_at = models.DateTimeField(null=True)
    deadline = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)  # None after a failure, which may be retried

    objects = LayoutStepQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.node
