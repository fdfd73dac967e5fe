"""Pools and their nodes, as a snapshot with nothing in it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from scheduling.engine import types
from scheduling.engine.resources import Resources
from scheduling.engine.state.snapshot import Snapshot
from scheduling.models import Node
from scheduling.snapshot.autoscaling import lasting_taints, unbuilt_nodes
from scheduling.snapshot.flavor_pools import build_flavor, split_flavor
from scheduling.snapshot.flavors import build_slice_nodes
from scheduling.snapshot.locality import to_engine_zones
from scheduling.snapshot.quotas import room_key
from tenants.models import Cluster, Pool


def build_empty_snapshot(
    cluster: Cluster,
    pools: list[Pool],
    rows: Mapping[str, Node],
    tenants: list[types.Tenant],
    now: datetime,
    *,
    uncut: bool = False,
) -> Snapshot:
    settings = {
        pool.name: types.Pool(
            pool.name,
            pool.moves,
            pool.fair_share_preemption,
            pool.model,
            one_tenant_a_node=not pool.mixes_teams,
            gpu_resource=room_key(pool),
        )
        for pool in pools
    }
    nodes = []
    for node, row in _nodes(cluster, pools, rows, now):
        # What could ever fit does not depend on a node being unready or cordoned just now.
        whole = replace(node, taints=lasting_taints(node.taints)) if uncut and node.taints else node
        if uncut and row.split_cards:
            whole = replace(whole, capacity=node.capacity | {"gpus": row.cards}, split=0, zones=())
        nodes += [whole] if uncut else [whole, *build_slice_nodes(node, row)]
    if uncut:
        nodes += list(unbuilt_nodes(pools, nodes, len(cluster.levels)))
    flavors = [
        build_flavor(settings[pool], device) for pool, device in {split_flavor(node.pool) for node in nodes} if device
    ]
    return Snapshot(cluster.levels, [*settings.values(), *flavors], nodes, tenants, now=now.timestamp())


def _nodes(
    cluster: Cluster, pools: list[Pool], rows: Mapping[str, Node], now: datetime
) -> Iterator[tuple[types.Node, Node]]:
    """Yields the pools' nodes and those without GPUs. One whose GPUs are in no pool is not Fairway's to use."""
    depth, planned = len(cluster.levels), list(cluster.maintenance.unexpired(now))
    drains = dict(cluster.cordons.in_force().order_by("drains").values_list("node", "drains"))  # of each cordoned node
    for _, row in sorted(rows.items()):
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
                for window in planned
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
    return next((closure for holds, closure in causes if holds), None)
