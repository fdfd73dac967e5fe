"""What the control cycle has found in a cluster and done to it."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from django.db import models

from scheduling.models.job import Job
from tenants.actor import TenantOwnedQuerySet
from tenants.hardware.accelerators import get_card
from tenants.hardware.mig_layouts import Layout, inferred_layout
from tenants.models import Cluster, Pool, Tenant


class GuaranteeWait(TypedDict):
    """A job that waits inside its guarantee in a pool, since when, and for how long it rightly may."""

    job: int
    pool: str
    since: float  # a Unix time
    grace_s: float


class ClusterStatus(models.Model):
    """The control cycle's lease on a cluster, and what one cycle hands to the next."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="status")
    lease_epoch = models.BigIntegerField(default=0)  # rises with each new holder, which fences out the one before
    lease_until = models.DateTimeField(null=True)
    cycled_at = models.DateTimeField(null=True)  # the end of the last cycle that reached the cluster
    error = models.TextField(blank=True)  # why the latest one did not
    cycle_s = models.FloatField(null=True)  # how long the latest one took
    swept_at = models.DateTimeField(null=True)  # the engine's last periodic cycle
    reserved_for = models.JSONField(default=dict)  # by pool, the job that has its reservation
    failed_turn_at = models.JSONField(default=dict, db_default={})  # by team, for the engine to share its budget
    causes_at = models.DateTimeField(null=True)  # when the causes of waiting were last looked at
    guarantee_waits = models.JSONField(default=list, db_default=[])  # a `GuaranteeWait` for each, as of `swept_at`
    metered_at = models.DateTimeField(null=True)
    consumption = models.JSONField(default=list)  # derived from attempts at that time, to spare each cycle the work
    stop_times = models.JSONField(default=dict, db_default={})  # likewise; see `snapshot.stop_times`
    tenancy_digest = models.CharField(max_length=64, blank=True)
    tenancy_due_at = models.DateTimeField(null=True)
    namespace_room = models.JSONField(default=dict)  # by namespace, what its ResourceQuotas leave for jobs
    launches_paid_at = models.DateTimeField(null=True)  # when the launch rate will have covered those made so far
    leftovers = models.JSONField(default=list)  # sentences on what ended runs have left that Fairway cannot remove
    refusals = models.JSONField(default=dict, db_default={})  # by job, why the verifier refuses the planner's decision
    growth_error = models.TextField(blank=True)  # why no scale-up can be requested
    handed_back_at = models.DateTimeField(null=True)
    # By kind, a version of the cluster's objects from which a new watch must be told what it has missed.
    watch_marks = models.JSONField(default=dict, db_default={})

    def __str__(self) -> str:
        return f"status of {self.cluster}"


class ClusterReport(models.Model):
    """What a worker last found out for the cluster's page, since web processes hold no cluster credentials."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="report")
    made_at = models.DateTimeField()
    digest = models.CharField(max_length=64)  # of the settings and the tenancy that it was made for
    findings = models.JSONField(default=list)  # the doctor's
    changes = models.JSONField(default=list)  # what managing the cluster would write
    survey = models.JSONField(default=dict)  # what could be imported, and the teams' storage classes

    def __str__(self) -> str:
        return f"report on {self.cluster}"


class ImageBackoff(models.Model):
    """An image that could not be pulled. Its jobs wait, and then one at a time tries again until one succeeds."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="image_backoffs")
    image = models.CharField(max_length=500)
    credentials = models.CharField(max_length=64, blank=True)  # one team's bad pull secret holds up no other
    failures = models.PositiveIntegerField(default=0)
    until = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "image", "credentials"], name="one_backoff")]

    def __str__(self) -> str:
        return self.image

    @staticmethod
    def key_of(job: Job) -> tuple[str, str]:
        """Returns the job's image, and a digest of the credentials that it is pulled with.

        A job made with kubectl may have secrets of which Fairway knows nothing, so it always has a digest.
        """
        secrets = repr((job.tenant_id, sorted(job.pull_secrets), job.origin)).encode()
        return job.image, hashlib.sha256(secrets).hexdigest() if job.pull_secrets or job.is_adopted else ""


class NodeQuerySet(models.QuerySet["Node"]):
    def with_gpus(self) -> "NodeQuerySet":
        """Leaves out the nodes that have no GPUs. One whose device plugin is down still has its model."""
        return self.exclude(model="", gpus=0, split_cards=0)

    def in_pool(self, pool: Pool) -> "NodeQuerySet":
        """Keeps the nodes that the pool holds. With a selector it reads their labels at once, so narrow it first."""
        nodes = self.filter(cluster=pool.cluster_id, model=pool.model)
        if not pool.selector:
            return nodes
        labelled = nodes.values_list("pk", "labels")
        return nodes.filter(pk__in=[pk for pk, labels in labelled if pool.holds(pool.model, labels)])


class Node(models.Model):
    """A node as it was last observed. One without GPUs has no model, and is in no pool."""

    class Reconfiguration(models.TextChoices):
        """The stage that a MIG layout change has reached on the node. In each it is closed to new jobs."""

        DRAINING = "draining"
        CHANGING = "changing"
        FAILED = "failed"

    # the stages in which the devices that it advertises are not trusted
    UNVERIFIED = (Reconfiguration.CHANGING, Reconfiguration.FAILED)

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=253)
    model = models.CharField(max_length=63)
    gpus = models.PositiveIntegerField()
    cpu_millis = models.BigIntegerField()
    memory_bytes = models.BigIntegerField()
    pods = models.PositiveIntegerField()
    domains = models.JSONField(default=list)  # one for each of the cluster's topology levels
    taints = models.JSONField(default=list)
    cordoned = models.BooleanField(default=False)
    down_since = models.DateTimeField(null=True)  # not ready, or gone from the cluster
    stuck_run = models.CharField(max_length=63, blank=True)  # quarantined until this attempt's pod is gone
    has_fault = models.BooleanField(default=False)  # a fatal XID that no admin has cleared
    external_gpus = models.PositiveIntegerField(default=0)
    slices = models.JSONField(default=dict)  # how many it offers of each device, beside its whole `gpus`
    external_slices = models.JSONField(default=dict)
    split_cards = models.PositiveIntegerField(default=0)  # the GPUs that those slices are made from
    recut = models.CharField(max_length=20, choices=Reconfiguration, blank=True)  # its MIG change, if any
    given_layout = models.JSONField(default=dict)  # by the last change that succeeded
    card_memory_bytes = models.BigIntegerField(default=0)  # 0: unknown
    promises = models.JSONField(default=dict)  # for each kind of locality, how the node can enforce it
    external_cpu_millis = models.BigIntegerField(default=0)
    external_memory_bytes = models.BigIntegerField(default=0)
    external_pods = models.PositiveIntegerField(default=0)
    labels = models.JSONField(default=dict, db_default={})
    taint_specs = models.JSONField(default=list, db_default=[])  # key, value and effect of each of `taints`
    # Amounts by resource name, of all that it offers besides GPUs, CPU, memory and pods: adapters, huge pages, disk.
    resources = models.JSONField(default=dict, db_default={})
    external_resources = models.JSONField(default=dict, db_default={})
    daemon_resources = models.JSONField(default=dict, db_default={})  # the `cpu` and `memory` of its DaemonSets' pods

    objects = NodeQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_node_per_name")]

    def __str__(self) -> str:
        return self.name

    def pool_among(self, pools: Iterable[Pool]) -> Pool | None:
        """Returns the one of these pools, of any clusters, that the node belongs to."""
        own = (pool for pool in pools if pool.cluster_id == self.cluster_id)
        return next((pool for pool in own if pool.holds(self.model, self.labels)), None)

    @property
    def cards(self) -> int:
        """The number of the node's physical GPUs, whether they are whole or partitioned."""
        return self.gpus + self.split_cards

    @property
    def layout(self) -> Layout | None:
        """The MIG layout that Fairway gave it, if it still advertises that, or else one inferred. None if unknown."""
        given = Layout.from_json(self.given_layout) if self.given_layout else None
        if given and (given.cards, given.gpus, given.slices) == (self.cards, self.gpus, self.slices):
            return given
        return inferred_layout(get_card(self.model), self.gpus, self.split_cards, self.slices)

    @property
    def is_schedulable(self) -> bool:
        return not (self.cordoned or self.down_since or self.stuck_run or self.has_fault or self.recut)


class MaintenanceQuerySet(models.QuerySet["Maintenance"]):
    def unexpired(self, now: datetime) -> "MaintenanceQuerySet":
        return self.filter(ends_at__gt=now)

    def enforced(self) -> "MaintenanceQuerySet":
        """Leaves out the windows of clusters that Fairway does not manage, where one is only a notice."""
        return self.filter(cluster__mode=Cluster.Mode.MANAGE)


class Maintenance(models.Model):
    """A time during which some nodes must be empty. It belongs to no tenant, and everyone may read it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="maintenance")
    nodes = models.JSONField(default=list)  # names of nodes, racks, blocks or pools; empty: the whole cluster
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    reason = models.CharField(max_length=200)
    closed_nodes = models.JSONField(null=True)  # by name, each one's pool and GPUs when it began; None: not yet

    objects = MaintenanceQuerySet.as_manager()

    class Meta:
        ordering = ["starts_at", "pk"]

    def __str__(self) -> str:
        return f"maintenance {self.pk} in {self.cluster}"

    @property
    def length_s(self) -> float:
        return (self.ends_at - self.starts_at).total_seconds()

    def state_at(self, now: datetime) -> str:
        if not self.cluster.is_managed:
            return "notice_only"
        return "under_way" if self.starts_at <= now else "scheduled"

    def covers(self, node: Node, pool: str) -> bool:
        return not self.nodes or not {node.name, pool, *node.domains}.isdisjoint(self.nodes)


class AppliedQuotaQuerySet(TenantOwnedQuerySet["AppliedQuota"]):
    pass


class AppliedQuota(models.Model):
    """The figures that the cluster was last given for a quota, and its error if it refused them."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    guaranteed = models.PositiveIntegerField()
    limit = models.PositiveIntegerField(null=True)
    error = models.TextField(blank=True)

    objects = AppliedQuotaQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "pool"], name="one_applied_quota")]

    def __str__(self) -> str:
        return f"{self.tenant} in {self.pool}"


class SimulatedState(models.Model):
    """A simulated cluster's own state, kept here so that it outlives a restart as a real cluster's would."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    runs = models.JSONField(default=dict)
    growth = models.JSONField(default=dict)  # its autoscaler's state
    layouts = models.JSONField(default=dict)  # its MIG manager's state

    def __str__(self) -> str:
        return f"simulated state of {self.cluster}"
