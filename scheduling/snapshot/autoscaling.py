"""Converts pools' autoscaling settings and open scale-ups to the engine's types."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from scheduling.engine import types
from scheduling.engine.autoscaling.requests import ScalablePool, ScaleUpRequest
from scheduling.engine.resources import Resources
from scheduling.engine.types import TEMPLATE_NODE_PREFIX, template_node_name
from scheduling.models import Maintenance, ScaleUp
from scheduling.pods.requests import Amounts, pod_requests
from scheduling.pods.sizing import scale_per_gpu
from tenants.models import Pool

PODS_PER_NODE = 110  # the kubelet's default
MAX_TEMPLATE_NODES = 4096  # no job has more workers


def to_scalable_pool(
    pool: Pool, nodes: Sequence[types.Node], depth: int, planned: Iterable[Maintenance] = ()
) -> ScalablePool:
    """Describes a pool that may grow to the engine. Maintenance of all the pool or cluster covers new nodes too."""
    if node := _build_template_node(pool, nodes, depth):
        covering = (window for window in planned if not window.nodes or pool.name in window.nodes)
        windows = (types.Window(window.starts_at.timestamp(), window.ends_at.timestamp()) for window in covering)
        node = replace(node, maintenance=tuple(windows))
    # One that has just joined offers no GPUs until its driver is up.
    gpus = sum(_cards(there) or (node.capacity.gpus if node else 0) for there in nodes)
    return ScalablePool(node, gpus, pool.max_size or 0, pool.grow_after_s)


def build_template_nodes(pools: Iterable[Pool], nodes: Sequence[types.Node], depth: int) -> Iterator[types.Node]:
    """Yields the nodes that would take each pool to its maximum. No two are taken to share a rack."""
    for pool in (pool for pool in pools if pool.max_size):
        scalable = to_scalable_pool(pool, [node for node in nodes if node.pool == pool.name], depth)
        if scalable.node:
            for number in range(
                min(MAX_TEMPLATE_NODES, (scalable.most_gpus - scalable.gpus) // scalable.node.capacity.gpus)
            ):
                name = template_node_name(pool.name, number)
                yield replace(scalable.node, name=name, domains=(name,) * depth)


def list_open_requests(pools: Iterable[Pool]) -> list[ScaleUpRequest]:
    """Returns the pools' open scale-up requests, oldest first."""
    names = {pool.pk: pool.name for pool in pools if pool.max_size}
    return [
        to_engine_request(row, names[row.pool_id])
        for row in ScaleUp.objects.open().filter(pool__in=names).order_by("pk")
    ]


def to_engine_request(row: ScaleUp, pool: str) -> ScaleUpRequest:
    return ScaleUpRequest(row.job_id, pool, row.nodes, tuple(row.counts_on), tuple(row.arrived))


def _build_template_node(pool: Pool, nodes: Sequence[types.Node], depth: int) -> types.Node | None:
    """Returns what a new node would be: as declared, or else like the pool's largest, less what DaemonSets take."""
    serving = [node for node in nodes if node.schedulable]
    taints = frozenset.intersection(*(node.taints for node in serving)) if serving else frozenset()
    blank = types.Node(
        template_node_name(pool.name),
        pool.name,
        Resources(),
        (TEMPLATE_NODE_PREFIX,) * depth,
        taints=drop_transient_taints(taints),
    )
    largest = max(nodes, key=lambda node: (_cards(node), node.capacity.cpu, node.capacity.memory), default=None)
    if pool.node_gpus:
        capacity = Resources(
            _sum_pool_resources(pool, pool.node_gpus) | Counter(dict(largest.capacity.extra) if largest else {}),
            gpus=pool.node_gpus,
            cpu=pool.node_cpu_millis or 0,
            memory=pool.node_memory_bytes or 0,
            pods=PODS_PER_NODE,
        )
        return replace(blank, capacity=capacity)
    if largest is None or not _cards(largest):
        return None
    others = [node.external for node in nodes]
    daemons = Resources(
        gpus=0, cpu=min(o.cpu for o in others), memory=min(o.memory for o in others), pods=min(o.pods for o in others)
    )
    return replace(blank, capacity=largest.capacity | {"gpus": _cards(largest)}, external=daemons)


def _sum_pool_resources(pool: Pool, gpus: int) -> Amounts:
    """Returns the most that the pool gives the workers on a node of that many GPUs. A new node has that."""
    per_worker = pod_requests({"containers": [], **pool.pod.get("spec", {})})
    for_gpus: Amounts = Counter({name: scale_per_gpu(gpus, name, each) for name, each in pool.per_gpu.items()})
    for_gpus |= Counter({name: amount * gpus for name, amount in per_worker.items()})
    return for_gpus


def _cards(node: types.Node) -> int:
    return node.capacity.gpus + node.split


def drop_transient_taints(taints: frozenset[str]) -> frozenset[str]:
    """Leaves out the taints of a node's transient state, and those of `book_requested_nodes`, which have spaces."""
    transient = ("node.kubernetes.io/", "ClusterAutoscaler", "cluster-autoscaler", " ")
    return frozenset(taint for taint in taints if not any(part in taint for part in transient))
