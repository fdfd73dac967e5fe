"""How many of each pool's GPUs are used, free and unavailable, and which GPU nodes are in no pool."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlencode

from django.utils import timezone

from scheduling.models import Attempt, Cordon, Maintenance
from scheduling.pods.ranks import devices_by_node
from scheduling.snapshot import rows
from tenants.hardware.accelerators import GPU_RESOURCE, WHOLE, device_noun, device_units, is_accelerator, round_gpus
from tenants.hardware.pool_membership import Labels, format_selector, pool_of
from tenants.hardware.simulated_fleet import declared_nodes
from tenants.models import Cluster, Pool


@dataclass(frozen=True)
class PoolLoad:
    """A pool's GPUs: in all, used and free. It names no tenant, so anyone who is signed in may see it."""

    pool: Pool
    nodes: int
    gpus: int
    usable: int  # what guarantees are measured against
    used: float
    free: float
    whole_gpus: int = 0  # those of `gpus` that are not split into `slices`
    slices: Mapping[str, int] = field(default_factory=dict)  # by device
    free_slices: Mapping[str, int] = field(default_factory=dict)

    @property
    def unavailable(self) -> float:
        """Returns the GPUs that are on closed nodes, held by pods that are not Fairway's, or lost to a MIG layout."""
        return round_gpus(max(0, self.gpus - self.used - self.free))

    @property
    def offers(self) -> list[tuple[str, int, int]]:
        """Returns the name, the free count and the total count of each kind of slice."""
        return [(device_noun(name, count), self.free_slices.get(name, 0), count) for name, count in self.slices.items()]


def list_pool_loads() -> list[PoolLoad]:
    now = timezone.now()
    used: Counter[int] = Counter()  # in device units, of which a GPU has WHOLE
    busy: Counter[tuple[int, str, str]] = Counter()  # by pool, node and device
    for pool_id, roles, names, gpus, device, each in Attempt.objects.live().values_list(
        "pool", "job__role_counts", "nodes", "gpus", "device", "device_units"
    ):
        used[pool_id] += gpus * each
        for name, here in devices_by_node(roles, names, gpus).items():
            busy[pool_id, name, device] += here
    under_way = list(Maintenance.objects.enforced().unexpired(now).filter(starts_at__lte=now))
    cordoned = set(Cordon.objects.in_force().values_list("cluster", "node"))
    nodes_of = defaultdict(list)
    for cluster in Cluster.objects.all():
        for node in rows.get_nodes(cluster).values():
            nodes_of[cluster.pk, node.model].append(node)

    def load(pool: Pool) -> PoolLoad:
        nodes = [node for node in nodes_of[pool.cluster_id, pool.model] if pool.holds(node.model, node.labels)]
        windows = [window for window in under_way if window.cluster_id == pool.cluster_id]
        offered: Counter[str] = Counter()
        free: Counter[str] = Counter()
        usable = 0
        for node in nodes:
            offered.update(node.slices)
            is_open = node.is_schedulable and (node.cluster_id, node.name) not in cordoned
            if is_open and not any(window.covers(node, pool.name) for window in windows):
                usable += max(0, node.gpus - node.external_gpus) + node.split_cards
                external = {"": node.external_gpus, **node.external_slices}
                for device, count in {"": node.gpus, **node.slices}.items():
                    free[device] += max(0, count - external.get(device, 0) - busy[pool.pk, node.name, device])
        return PoolLoad(
            pool,
            len(nodes),
            sum(node.cards for node in nodes),
            usable,
            used=round_gpus(used[pool.pk] / WHOLE),
            free=round_gpus(sum(count * device_units(pool.model, device) for device, count in free.items()) / WHOLE),
            whole_gpus=sum(node.gpus for node in nodes),
            slices=dict(sorted(offered.items())),
            free_slices={device: free[device] for device in offered},
        )

    return [load(pool) for pool in Pool.objects.select_related("cluster")]


@dataclass(frozen=True, order=True)
class UnpooledGroup:
    """Nodes that one new pool could hold."""

    cluster: str
    model: str
    selector: tuple[tuple[str, str], ...]  # their values of the labels by which that model's pools select
    missing: tuple[str, ...]  # those labels, if they have none of them: a new pool would then overlap the others
    resource: str

    @property
    def selector_text(self) -> str:
        return format_selector(dict(self.selector))

    @property
    def query(self) -> str:
        """Returns the query string that fills in the form for a new pool of these nodes."""
        values = {"cluster": self.cluster, "model": self.model}
        values["selector"] = "\n".join(f"{key}={value}" for key, value in self.selector)
        values["resource"] = "" if self.resource == GPU_RESOURCE else self.resource
        return urlencode({name: value for name, value in values.items() if value})


def count_unpooled_nodes() -> list[tuple[UnpooledGroup, int]]:
    """Returns each group of GPU nodes that are in no pool, with its number of nodes."""
    found: Counter[UnpooledGroup] = Counter()
    for cluster in Cluster.objects.prefetch_related("pools"):
        pools = list(cluster.pools.all())
        for model, labels, resources in _candidates(cluster, pools):
            if not pool_of(pools, model, labels):
                keys = sorted({key for pool in pools if pool.model == model for key in pool.selector})
                selector = tuple((key, labels[key]) for key in keys if key in labels)
                resource = next(filter(is_accelerator, resources), GPU_RESOURCE)
                found[UnpooledGroup(cluster.name, model, selector, () if selector else tuple(keys), resource)] += 1
    return sorted(found.items())


def _candidates(cluster: Cluster, pools: list[Pool]) -> Iterator[tuple[str, Labels, Mapping[str, int]]]:
    """Yields the model, labels and other resources of each GPU node whose model is not wholly in one pool."""
    fully_pooled = {"", *(pool.model for pool in pools if not pool.selector)}
    if not cluster.is_simulated:
        yield from cluster.nodes.exclude(model__in=fully_pooled).values_list("model", "labels", "resources")
    elif any(group.get("model", "") not in fully_pooled for group in cluster.fleet):  # known before its first cycle
        nodes = declared_nodes(cluster.fleet, cluster.topology_labels, cluster.model_label)
        yield from ((node.model, node.labels, {}) for node in nodes if node.model not in fully_pooled)
