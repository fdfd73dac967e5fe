"""Clusters and pools as an admin declares them. Their observed nodes and status are models of `scheduling`."""

import json
import uuid
from collections.abc import Mapping
from functools import lru_cache

from django.db import models

from tenants.hardware import pool_membership
from tenants.hardware.accelerators import DEFAULT_MODEL_LABEL, GPU_RESOURCE
from tenants.hardware.simulated_fleet import declared_nodes
from tenants.models.named import Named, dns_label


def default_topology() -> list[dict[str, str]]:
    return [{"level": level, "label": f"fairway.internal/{level}"} for level in ("block", "rack")]


class Cluster(Named):
    """A Kubernetes cluster or a simulated one, and how Fairway reaches and manages it."""

    class Backend(models.TextChoices):
        SIMULATED = "simulated"
        KUBERNETES = "kubernetes"

    class Queueing(models.TextChoices):
        NATIVE = "native"
        KUEUE = "kueue"
        VOLCANO = "volcano"

    class Allocation(models.TextChoices):
        PLUGIN = "plugin", "Device plugin"
        DRA = "dra", "DRA"

    class DraQuota(models.TextChoices):
        DEVICES = "devices"
        MEMORY = "memory"

    class Mode(models.TextChoices):
        OBSERVE = "observe", "Observe only"  # Fairway writes nothing to it
        MANAGE = "manage", "Managed"
        RELEASED = "released"  # handed back to its own queueing, and then only observed

    uid = models.UUIDField(default=uuid.uuid4, editable=False)  # marks the cluster objects that are ours
    backend = models.CharField(max_length=20, choices=Backend)
    queueing = models.CharField(max_length=20, choices=Queueing, default=Queueing.NATIVE)
    mode = models.CharField(max_length=20, choices=Mode, default=Mode.MANAGE)
    queueing_namespace = models.CharField(
        max_length=63, blank=True, validators=[dns_label], help_text="Where Kueue or Volcano runs; its usual if absent."
    )
    launch_rate = models.PositiveIntegerField(default=20, help_text="The most pods to start in a second, on average.")
    kubeconfig = models.CharField(max_length=500, blank=True, help_text="A path on the workers; empty for in-cluster.")
    context = models.CharField(max_length=250, blank=True)
    model_label = models.CharField(max_length=316, default=DEFAULT_MODEL_LABEL)
    allocation = models.CharField(
        max_length=20, choices=Allocation, default=Allocation.PLUGIN, help_text="How pods are given their GPUs."
    )
    dra_quota = models.CharField(
        max_length=20, choices=DraQuota, default=DraQuota.DEVICES, help_text="What Kueue counts under DRA."
    )
    numa_topology = models.BooleanField(
        default=False, help_text="Read NUMA zones and the kubelet's policy from NodeResourceTopology objects."
    )
    topology = models.JSONField(default=default_topology, help_text="Levels and their node labels, widest first.")
    fleet = models.JSONField(default=list, help_text="The nodes of a simulated cluster.")
    prometheus_url = models.CharField(max_length=500, blank=True, help_text="Of a Prometheus that scrapes DCGM.")
    prometheus_token_file = models.CharField(
        max_length=500, blank=True, help_text="A path on the workers, of a file that holds its bearer token."
    )
    prometheus_selector = models.CharField(
        max_length=500, blank=True, help_text='Picks this cluster from others there, such as cluster="lab".'
    )

    @property
    def is_simulated(self) -> bool:
        return self.backend == self.Backend.SIMULATED

    @property
    def dra(self) -> str:
        """What its quotas count under DRA, or "" if it uses the device plugin."""
        return self.dra_quota if self.allocation == self.Allocation.DRA else ""

    @property
    def is_managed(self) -> bool:
        return self.mode == self.Mode.MANAGE

    @property
    def has_telemetry(self) -> bool:
        return self.is_simulated or bool(self.prometheus_url)

    @property
    def simulates_telemetry(self) -> bool:
        return self.is_simulated and not self.prometheus_url

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(entry["level"] for entry in self.topology)

    @property
    def topology_labels(self) -> tuple[str, ...]:
        return tuple(entry["label"] for entry in self.topology)


ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"


class Pool(Named):
    """A cluster's nodes that have one GPU model and match a selector."""

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="pools")
    model = models.CharField(max_length=63)
    selector = models.JSONField(default=dict, db_default={}, blank=True)  # node labels
    resource = models.CharField(max_length=316, default=GPU_RESOURCE, db_default=GPU_RESOURCE)
    # when `resource` last changed; older pods are not counted as strays
    resource_since = models.DateTimeField(null=True, editable=False)
    per_gpu = models.JSONField(default=dict, db_default={}, blank=True)  # quantities, by resource name
    pod = models.JSONField(default=dict, db_default={}, blank=True)  # laid over each worker that has GPUs
    size = models.PositiveIntegerField(
        null=True, blank=True, help_text="GPUs to promise; empty for all that are found."
    )
    moves = models.BooleanField(default=True, help_text="Jobs that checkpoint may be moved to open nodes and racks.")
    fair_share_preemption = models.BooleanField(
        default=False, help_text="A borrower may be stopped for a team that has borrowed less."
    )
    rack_slowdown = models.FloatField(default=0.15, db_default=0.15)  # a fraction
    starvation_threshold_s = models.PositiveIntegerField(default=4 * 3600, db_default=4 * 3600)
    half_life_s = models.PositiveIntegerField(default=86400, db_default=86400)
    mixes_teams = models.BooleanField(
        default=False,
        help_text="Teams may share a time-sliced node, where nothing keeps them out of each other's GPU memory.",
    )
    auto_layouts = models.BooleanField(
        default=False, help_text="Idle nodes get the MIG layouts that Fairway recommends, with no admin's word."
    )
    idle_bars_borrowing = models.BooleanField(
        default=False, help_text="A team cannot borrow while one of its jobs here leaves its GPUs idle."
    )
    rate = models.FloatField(null=True, blank=True)  # of a GPU-hour, now; RateChange has its history
    max_size = models.PositiveIntegerField(null=True, blank=True)  # GPUs; None: it does not grow
    grow_after_s = models.PositiveIntegerField(default=120)
    grow_deadline_s = models.PositiveIntegerField(default=1800)
    provisioning_class = models.CharField(max_length=253, default=ATOMIC_SCALE_UP)
    # What a new node offers; None: as the largest that it has.
    node_gpus = models.PositiveIntegerField(null=True, blank=True)
    node_cpu_millis = models.BigIntegerField(null=True, blank=True)
    node_memory_bytes = models.BigIntegerField(null=True, blank=True)
    found_gpus = models.PositiveIntegerField(null=True, editable=False)  # None until the cluster has been seen

    def holds(self, model: str, labels: Mapping[str, str]) -> bool:
        """Whether a node with this GPU model and these labels belongs to the pool."""
        return pool_membership.holds(self, model, labels)

    @property
    def is_nvidia(self) -> bool:
        """Whether its GPUs come from NVIDIA's plugin or driver, which alone support MIG and time slices."""
        return self.resource == GPU_RESOURCE

    @property
    def selector_text(self) -> str:
        return pool_membership.format_selector(self.selector)

    @property
    def most_gpus(self) -> int:
        """The most GPUs that the pool has now or may scale up to."""
        return max(self.found_gpus or 0, self.max_size or 0)

    @property
    def gpus(self) -> int | None:
        """The capacity that guarantees must fit in, or None while that is unknown."""
        if self.size is not None:
            return self.size
        cluster = self.cluster
        if cluster.is_simulated:
            fleet, selector = json.dumps(cluster.fleet), json.dumps(self.selector)
            return _declared_gpus(fleet, cluster.topology_labels, cluster.model_label, self.model, selector)
        return self.found_gpus


@lru_cache(maxsize=256)
def _declared_gpus(fleet: str, topology_labels: tuple[str, ...], model_label: str, model: str, selector: str) -> int:
    """Counts a simulated pool's GPUs. It takes JSON, so that the count of a large fleet can be cached."""
    pool, nodes = Pool(model=model, selector=json.loads(selector)), json.loads(fleet)
    declared = declared_nodes(nodes, topology_labels, model_label)
    return sum(node.group["gpus"] for node in declared if pool.holds(node.model, node.labels))
