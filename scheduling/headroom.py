"""Pools' settings and scale-ups -> what the engine knows of growth."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from scheduling.engine import types
from scheduling.engine.growth import UNBUILT, Ask, Headroom
from scheduling.models import ScaleUp
from tenants.models import Pool

PODS_PER_NODE = 110  # the kubelet's default
MOST_UNBUILT = 4096  # no job has more workers


def headroom_of(pool: Pool, nodes: Sequence[types.Node], depth: int) -> Headroom:
    """For a pool that may grow, with its present nodes."""
    node = _new_node(pool, nodes, depth)
    # One that has just joined offers no GPUs until its driver is up.
    gpus = sum(_cards(there) or (node.capacity.gpus if node else 0) for there in nodes)
    return Headroom(node, gpus, pool.max_size or 0, pool.grow_after_s)


def unbuilt_nodes(pools: Iterable[Pool], nodes: Sequence[types.Node], depth: int) -> Iterator[types.Node]:
    """Those that would take each pool to its maximum. Nothing says that two of them would share a rack."""
    for pool in (pool for pool in pools if pool.max_size):
        room = headroom_of(pool, [node for node in nodes if node.pool == pool.name], depth)
        if room.node:
            for number in range(min(MOST_UNBUILT, (room.most_gpus - room.gpus) // room.node.capacity.gpus)):
                yield replace(room.node, name=f"{UNBUILT}{number}", domains=(f"{UNBUILT}{number}",) * depth)


def open_asks(pools: Iterable[Pool]) -> list[Ask]:
    """Oldest first."""
    names = {pool.pk: pool.name for pool in pools if pool.max_size}
    return [ask_of(row, names[row.pool_id]) for row in ScaleUp.objects.open().filter(pool__in=names).order_by("pk")]


def ask_of(row: ScaleUp, pool: str) -> Ask:
    return Ask(row.job_id, pool, row.nodes, tuple(row.counts_on), tuple(row.arrived))


def _new_node(pool: Pool, nodes: Sequence[types.Node], depth: int) -> types.Node | None:
    """As declared, or else like the largest that the pool has, with what DaemonSets take from every one."""
    serving = [node for node in nodes if node.schedulable]
    taints = frozenset.intersection(*(node.taints for node in serving)) if serving else frozenset()
    blank = types.Node(UNBUILT, pool.name, types.Resources(), (UNBUILT,) * depth, taints=_lasting(taints))
    if pool.node_gpus:
        capacity = types.Resources(
            pool.node_gpus, pool.node_cpu_millis or 0, pool.node_memory_bytes or 0, PODS_PER_NODE
        )
        return replace(blank, capacity=capacity)
    largest = max(nodes, key=lambda node: (_cards(node), node.capacity.cpu, node.capacity.memory), default=None)
    if largest is None or not _cards(largest):
        return None
    others = [node.external for node in nodes]
    daemons = types.Resources(0, min(o.cpu for o in others), min(o.memory for o in others), min(o.pods for o in others))
    return replace(blank, capacity=replace(largest.capacity, gpus=_cards(largest)), external=daemons)


def _cards(node: types.Node) -> int:
    return node.capacity.gpus + node.split


def _lasting(taints: frozenset[str]) -> frozenset[str]:
    """Without those of a node's passing state, and those by which the engine keeps room, which have spaces."""
    passing = ("node.kubernetes.io/", "ClusterAutoscaler", "cluster-autoscaler", " ")
    return frozenset(taint for taint in taints if not any(part in taint for part in passing))
