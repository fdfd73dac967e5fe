"""The CPU and memory that each team's pods ask for with each GPU, against what a GPU of the pool comes with."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import F, Sum

from scheduling.accounting.evictions import attempts_in
from scheduling.accounting.fairness import TOLERANCE
from scheduling.accounting.scope import Scope
from scheduling.models import Node
from scheduling.models.attempt import CHARGED_GPUS
from tenants.entitlements import Key
from tenants.models import Pool, Tenant


@dataclass(frozen=True)
class Appetite:
    """Per GPU, and weighted by time. Pods that take more than their GPUs come with leave other GPUs unusable."""

    team: Tenant
    pool: Pool
    cpu_millis: int
    memory_bytes: int
    cpu_ratio: float  # to the pool's own, per GPU
    memory_ratio: float
    worst_ratio: float  # of any one job, in either
    worst_job: int

    @property
    def cpus(self) -> float:
        return self.cpu_millis / 1000

    @property
    def memory_gib(self) -> float:
        return self.memory_bytes / 2**30

    @property
    def is_heavy(self) -> bool:
        return max(self.cpu_ratio, self.memory_ratio) > 1 + TOLERANCE


def measure_appetites(scope: Scope) -> list[Appetite]:
    """The heaviest first. A pool that has no nodes now is left out."""
    pools, period = Pool.objects.in_bulk(), scope.period
    supplies = _supplies()
    used: dict[Key, list[float]] = defaultdict(lambda: [0, 0, 0])  # seconds of GPUs, CPU and memory
    worst: dict[Key, tuple[float, int]] = defaultdict(lambda: (0, 0))
    for team, pool, job, gpus, workers, cpu, memory, start, end in attempts_in(scope).values_list(
        *("tenant", "pool", "job", CHARGED_GPUS, "job__workers", "job__cpu_millis", "job__memory_bytes"),
        *("started_at", "ended_at"),
    ):
        supply = supplies.get((pools[pool].cluster_id, pools[pool].model))
        seconds = (min(end or period.end, period.end) - max(start, period.start)).total_seconds()
        if supply and gpus and seconds > 0 and team in scope.teams:
            for index, amount in enumerate((gpus, workers * cpu, workers * memory)):
                used[team, pool][index] += amount * seconds
            ratio = max(cpu / supply[0], memory / supply[1]) * workers / gpus
            worst[team, pool] = max(worst[team, pool], (ratio, job))
    found = []
    for (team, pool), (gpu_s, cpu_s, memory_s) in used.items():
        cpu_each, memory_each = supplies[pools[pool].cluster_id, pools[pool].model]
        cpu, memory = round(cpu_s / gpu_s), round(memory_s / gpu_s)
        ratios = cpu / cpu_each, memory / memory_each
        found.append(Appetite(scope.teams[team], pools[pool], cpu, memory, *ratios, *worst[team, pool]))
    return sorted(found, key=lambda each: -max(each.cpu_ratio, each.memory_ratio))


def _supplies() -> dict[tuple[int, str], tuple[float, float]]:
    """By cluster and model, the CPU and the memory that come with one GPU."""
    totals = Node.objects.order_by().values_list("cluster", "model")
    return {
        (cluster, model): (cpu / cards, memory / cards)
        for cluster, model, cards, cpu, memory in totals.annotate(
            all_cards=Sum(F("gpus") + F("split_cards")), cpu=Sum("cpu_millis"), memory=Sum("memory_bytes")
        )
        if cards and cpu and memory
    }
