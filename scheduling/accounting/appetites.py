"""The CPU and memory that each team's pods ask for with each GPU, against what a GPU of the pool comes with."""

from dataclasses import dataclass

import numpy as np
from django.db.models import F, Sum

from scheduling.accounting.evictions import runs_in
from scheduling.accounting.fairness import TOLERANCE
from scheduling.accounting.scope import Scope
from scheduling.archive.table import Table, instant
from scheduling.models import Node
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


def measure_appetites(scope: Scope, runs: Table | None = None) -> list[Appetite]:
    """The heaviest first. A pool that has no nodes now is left out."""
    pools, supplies, runs = (
        Pool.objects.in_bulk(field_name="name"),
        _supplies(),
        runs_in(scope) if runs is None else runs,
    )
    start, end = instant(scope.period.start), instant(scope.period.end)
    lengths = np.minimum(runs["until"], end) - np.maximum(runs["since"], start)
    found = []
    for team, name, rows in runs.by_team_and_pool():
        own, pool = runs.having(length=lengths).take(rows), pools[name]
        own = own.where((own["gpus"] > 0) & (own["length"] > 0))
        if own and (supply := supplies.get((pool.cluster_id, pool.model))):
            gpus, cpu, memory = (
                float((own[each] * own["length"]).sum()) for each in ("gpus", "cpu_millis", "memory_bytes")
            )
            cpu_each, memory_each = round(cpu / gpus), round(memory / gpus)
            ratios = np.maximum(own["cpu_millis"] / supply[0], own["memory_bytes"] / supply[1]) / own["gpus"]
            worst = float(ratios.max()), int(own["job"][ratios == ratios.max()].max())
            means = cpu_each, memory_each, cpu_each / supply[0], memory_each / supply[1]
            found.append(Appetite(scope.teams[team], pool, *means, *worst))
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
