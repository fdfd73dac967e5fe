"""Each node's state, and which jobs hold its GPUs. Only admins see these."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from django.db import models

from scheduling.models import Attempt, Cordon, GpuUse, Maintenance, Node
from scheduling.models.telemetry import FRESH_FOR
from scheduling.pods.ranks import devices_by_node
from tenants.actor import Actor
from tenants.hardware.accelerators import WHOLE, device_units
from tenants.models import Cluster, Tenant

UNLABELLED = "-"  # stands for a domain that a node's labels do not name; no label can have this value


class State(models.TextChoices):
    """The states of a node. If several apply, it has the first."""

    DOWN = "down"
    FAULTY = "faulty", "GPU fault"
    QUARANTINED = "quarantined", "Stuck pod"
    DRAINING = "draining"
    DRAINED = "drained"
    MAINTENANCE = "maintenance", "In maintenance"
    RECUT = "recut", "Layout change"
    CORDONED = "cordoned"
    UNPOOLED = "unpooled", "In no pool"
    OPEN = "open"


class NodeAllocation(NamedTuple):
    """The devices that one job holds on one node, which are none if only its workers without GPUs run there."""

    job_id: int
    job_name: str
    tenant: Tenant
    device: str
    devices: int
    gpus: float  # `devices` in whole GPUs
    busy: float | None  # the mean of all the job's GPUs, from 0 to 1; None: not measured
    is_stopping: bool


@dataclass
class NodeStatus:
    """A node with its pool, its jobs, and the cordons and maintenance windows that cover it."""

    node: Node
    pool: str | None
    path: tuple[str, ...]  # its domains, widest first
    allocations: list[NodeAllocation] = field(default_factory=list)
    cordons: list[Cordon] = field(default_factory=list)  # the oldest first
    windows: list[Maintenance] = field(default_factory=list)  # under way or to come
    in_maintenance: bool = False

    @cached_property
    def state(self) -> State:
        node, is_drain = self.node, any(cordon.drains for cordon in self.cordons)
        holds = {
            State.DOWN: node.down_since,
            State.FAULTY: node.has_fault,
            State.QUARANTINED: node.stuck_run,
            State.DRAINING: is_drain and self.allocations,
            State.DRAINED: is_drain,
            State.MAINTENANCE: self.in_maintenance,
            State.RECUT: node.recut,
            State.CORDONED: self.cordons or node.cordoned,
            State.UNPOOLED: self.pool is None and node.model,
        }
        return next((state for state, is_so in holds.items() if is_so), State.OPEN)

    @cached_property
    def unallocated(self) -> dict[str, int]:
        """Returns how many of each device nobody holds, even if the node is closed."""
        left = {"": self.node.gpus, **self.node.slices}
        for device, count in (*self.external.items(), *((held.device, held.devices) for held in self.allocations)):
            left[device] = max(0, left.get(device, 0) - count)
        return left

    @property
    def external(self) -> Mapping[str, int]:
        """Returns how many of each device are held by pods that are not Fairway's."""
        return {"": self.node.external_gpus, **self.node.external_slices}

    @property
    def used(self) -> float:
        return sum(allocation.gpus for allocation in self.allocations)

    @cached_property
    def free(self) -> float:
        return sum(self.to_gpus(device, count) for device, count in self.unallocated.items()) if self.is_open else 0

    @property
    def is_open(self) -> bool:
        return self.state is State.OPEN

    @property
    def is_wholly_free(self) -> bool:
        return 0 < self.node.cards == self.node.gpus == self.free

    def to_gpus(self, device: str, count: int) -> float:
        """Returns this many of a device in whole GPUs."""
        return count * device_units(self.node.model, device) / WHOLE if device else count


def list_node_statuses(actor: Actor, cluster: Cluster, nodes: Iterable[Node], now: datetime) -> list[NodeStatus]:
    """Returns the status of these nodes in topology order, in a fixed number of queries."""
    actor.require_admin()
    pools, depth = list(cluster.pools.all()), len(cluster.levels)
    cordons = defaultdict(list)
    for cordon in cluster.cordons.in_force().order_by("since", "pk"):
        cordons[cordon.node].append(cordon)
    windows = [(window, set(window.nodes)) for window in cluster.maintenance.unexpired(now)]
    allocations, found = _allocations_by_node(cluster, now), []
    for node in nodes:
        pool = found_in.name if (found_in := node.pool_among(pools)) else None
        path = tuple(domain or UNLABELLED for domain in (*node.domains, *[""] * depth)[:depth])
        covering = [each for each, names in windows if not names or names & {node.name, pool, *node.domains}]
        under_way = cluster.is_managed and any(window.starts_at <= now for window in covering)
        found.append(NodeStatus(node, pool, path, allocations[node.name], cordons[node.name], covering, under_way))
    return sorted(found, key=lambda status: (status.path, status.node.name))


def _allocations_by_node(cluster: Cluster, now: datetime) -> dict[str, list[NodeAllocation]]:
    tenants, by_node = Tenant.objects.in_bulk(), defaultdict(list)
    measured = GpuUse.objects.filter(sampled_at__gte=now - FRESH_FOR, devices__gt=0)
    busy = dict(measured.values_list("attempt", "busy"))
    live = Attempt.objects.live().filter(pool__cluster=cluster).order_by()
    for pk, job_id, name, tenant_id, roles, nodes, devices, device, units, outcome in live.values_list(
        "pk", "job", "job__name", "tenant", "job__role_counts", "nodes", "gpus", "device", "device_units", "outcome"
    ):
        for node, here in devices_by_node(roles, nodes, devices).items():
            by_node[node].append(
                NodeAllocation(
                    job_id, name, tenants[tenant_id], device, here, here * units / WHOLE, busy.get(pk), bool(outcome)
                )
            )
    return by_node
