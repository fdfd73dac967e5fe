"""How many of each pool's GPUs are used, free and unavailable."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from django.utils import timezone

from scheduling.models import Attempt, Cordon, Maintenance
from scheduling.pods.ranks import devices_by_node
from scheduling.snapshot import rows
from tenants.hardware.accelerators import WHOLE, device_noun, device_units, round_gpus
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
