"""What each maintenance window takes out of service."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from scheduling.models import Maintenance, Node
from tenants.models import Pool


@dataclass(frozen=True)
class Closure:
    window: Maintenance
    under_way: bool
    nodes: frozenset[str]
    gpus: Mapping[str, int]  # by pool

    @property
    def extent(self) -> str:
        """Such as `64 GPUs of h100`."""
        parts = [f"{gpus:,} GPU{'s' * (gpus != 1)} of {pool}" for pool, gpus in sorted(self.gpus.items())]
        return " and ".join(parts) or "no GPU of any pool"


def closures(windows: Iterable[Maintenance], now: datetime) -> list[Closure]:
    windows = list(windows)
    if not windows:
        return []
    pool_of = {(pool.cluster_id, pool.model): pool.name for pool in Pool.objects.all()}
    nodes = list(Node.objects.filter(cluster__in={window.cluster_id for window in windows}))
    found = []
    for window in windows:
        names, gpus = set(), Counter[str]()
        for node in nodes:
            pool = pool_of.get((node.cluster_id, node.model))
            if pool and node.cluster_id == window.cluster_id and window.covers(node, pool):
                names.add(node.name)
                gpus[pool] += node.cards
        found.append(Closure(window, window.starts_at <= now, frozenset(names), gpus))
    return found
