"""Converts a cluster's pools and nodes to a snapshot that has no jobs in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from django.forms import model_to_dict

from scheduling.engine import types
from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Maintenance, Node
from scheduling.snapshot.autoscaling import build_template_nodes, drop_transient_taints
from scheduling.snapshot.cache import find_changed_keys
from scheduling.snapshot.flavor_pools import build_flavor, split_flavor
from scheduling.snapshot.flavors import build_slice_nodes
from scheduling.snapshot.locality import to_engine_zones
from scheduling.snapshot.quotas import room_key
from scheduling.snapshot.rows import get_nodes
from tenants.models import Cluster, Pool


@dataclass(frozen=True)
class FleetRows:
    """All the rows that a snapshot's pools and nodes are built from."""

    cluster: Cluster
    pools: list[Pool]
    nodes: Mapping[str, Node]
    maintenance: list[Maintenance]
    cordons: Mapping[str, bool]  # for each cordoned node, whether it is being drained
    now: datetime

    @classmethod
    def load(cls, cluster: Cluster, now: datetime) -> "FleetRows":
        cordons = dict(cluster.cordons.in_force().order_by("drains").values_list("node", "drains"))
        maintenance = list(cluster.maintenance.unexpired(now))
        return cls(cluster, list(cluster.pools.all()), get_nodes(cluster), maintenance, cordons, now)

    def is_same_as(self, other: "FleetRows") -> bool:
        """Returns whether the two would give the same pools and nodes, with the same maintenance under way."""
        return not find_changed_keys(self.nodes, other.nodes) and self._get_settings() == other._get_settings()

    def _get_settings(self) -> object:
        under_way = [window.starts_at <= self.now for window in self.maintenance]
        return list(map(model_to_dict, (self.cluster, *self.pools, *self.maintenance))), self.cordons, under_way


def build_empty_snapshot(fleet: FleetRows, tenants: list[types.Tenant], *, at_max: bool = False) -> Snapshot:
    """Returns a snapshot with no jobs. With `at_max`, every pool is fully scaled up and no GPU is partitioned."""
    cluster, pools = fleet.cluster, fleet.pools
    settings = {
        pool.name: types.Pool(
            pool.name,
            pool.moves,
            pool.fair_share_preemption,
            pool.model,
            one_tenant_per_node=not pool.mixes_teams,
            gpu_resource=room_key(pool),
            rack_slowdown=pool.rack_slowdown,
            starvation_threshold=pool.starvation_threshold_s,
            half_life=pool.half_life_s,
        )
        for pool in pools
    }
    nodes = []
    for node, row in _to_engine_nodes(fleet):
        # What could ever fit does not depend on a node being unready or cordoned just now.
        whole = replace(node, taints=drop_transient_taints(node.taints)) if at_max and node.taints else node
        if at_max and row.split_cards:
            whole = replace(whole, capacity=node.capacity | {"gpus": row.cards}, split=0, zones=())
        nodes += [whole] if at_max else [whole, *build_slice_nodes(node, row)]
    if at_max:
        nodes += list(build_template_nodes(pools, nodes, len(cluster.levels)))
    flavors = [
        build_flavor(settings[pool], device) for pool, device in {split_flavor(node.pool) for node in nodes} if device
    ]
    return Snapshot(cluster.levels, [*settings.values(), *flavors], nodes, tenants, now=fleet.now.timestamp())


def _to_engine_nodes(fleet: FleetRows) -> Iterator[tuple[types.Node, Node]]:
    """Yields the pools' nodes and those without GPUs. One whose GPUs are in no pool is not Fairway's to use."""
    depth, pools, drains = len(fleet.cluster.levels), fleet.pools, fleet.cordons
    for _, row in sorted(fleet.nodes.items()):
        if (pool := row.pool_among(pools)) is None and (row.model or row.cards):
            continue
        pool_name = pool.name if pool else types.NO_POOL
        is_open = row.is_schedulable and row.name not in drains
        node = types.Node(
            row.name,
            pool_name,
            Resources(row.resources, gpus=row.gpus, cpu=row.cpu_millis, memory=row.memory_bytes, pods=row.pods),
            (*row.domains, *[""] * depth)[:depth],  # the levels may have changed since it was seen
            Resources(
                row.external_resources,
                gpus=row.external_gpus,
                cpu=row.external_cpu_millis,
                memory=row.external_memory_bytes,
                pods=row.external_pods,
            ),
            schedulable=is_open,
            taints=frozenset(row.taints),
            maintenance=tuple(
                types.Window(window.starts_at.timestamp(), window.ends_at.timestamp())
                for window in fleet.maintenance
                if window.covers(row, pool_name)
            ),
            split=row.split_cards,
            features=frozenset(row.promises),
            zones=to_engine_zones(row.promises),
            closure=None if is_open else _closure(row, drains),
        )
        yield node, row


def _closure(row: Node, drains: Mapping[str, bool]) -> types.Closure | None:
    """Returns why the node is closed. A cordon comes last, as the other causes often bring one."""
    causes = (
        (row.recut, types.Closure.LAYOUT),
        (row.has_fault, types.Closure.FAULT),
        (drains.get(row.name), types.Closure.DRAIN),
        (row.down_since, types.Closure.DOWN),
        (row.stuck_run, types.Closure.QUARANTINE),
        (row.cordoned or row.name in drains, types.Closure.CORDON),
    )
    return next((closure for applies, closure in causes if applies), None)
