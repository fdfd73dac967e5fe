"""The nodes and GPUs that maintenance windows close, and the GPU-hours that they have cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from scheduling.models import Maintenance, Node
from tenants.models import Pool

DOWNTIME_DAYS = 30


@dataclass(frozen=True)
class WindowExtent:
    """The nodes and GPUs that one maintenance window covers."""

    window: Maintenance
    under_way: bool
    nodes: frozenset[str]
    gpus: Mapping[str, int]  # by pool

    @property
    def extent(self) -> str:
        """Returns a phrase such as `64 GPUs of h100`."""
        parts = [f"{gpus:,} GPU{'s' * (gpus != 1)} of {pool}" for pool, gpus in sorted(self.gpus.items())]
        return " and ".join(parts) or "no GPU of any pool"


def list_window_extents(windows: Iterable[Maintenance], now: datetime) -> list[WindowExtent]:
    windows = list(windows)
    if not windows:
        return []
    pools = list(Pool.objects.all())
    nodes = Node.objects.filter(cluster__in={window.cluster_id for window in windows})
    pool_of = {node: pool.name if (pool := node.pool_among(pools)) else "" for node in nodes}
    found = []
    for window in windows:
        names, gpus = set(), Counter[str]()
        for node, name in pool_of.items():
            if node.cluster_id == window.cluster_id and window.covers(node, name):
                names.add(node.name)
                gpus.update({name: node.cards} if name else {})
        found.append(WindowExtent(window, window.state_at(now) == "under_way", frozenset(names), gpus))
    return found


@dataclass(frozen=True)
class Downtime:
    days: int
    gpu_hours: float
    by_pool: dict[str, float]


def measure_downtime(now: datetime) -> Downtime:
    """Returns the GPU-hours lost to maintenance in the last `DOWNTIME_DAYS`.

    It counts the nodes that each window closed when it began. Time that several windows cover counts once.
    """
    since = now - timedelta(days=DOWNTIME_DAYS)
    hours: dict[str, float] = defaultdict(float)
    counted_to: dict[tuple[int, str], datetime] = {}
    for window in Maintenance.objects.filter(ends_at__gt=since, starts_at__lt=now).order_by("starts_at"):
        for node, (pool, gpus) in (window.closed_nodes or {}).items():
            start = max(window.starts_at, counted_to.get((window.cluster_id, node), since))
            end = min(window.ends_at, now)
            if start < end:
                hours[pool] += gpus * ((end - start) / timedelta(hours=1))
                counted_to[window.cluster_id, node] = end
    return Downtime(DOWNTIME_DAYS, sum(hours.values()), dict(sorted(hours.items())))
