"""The CPU and memory that each team's pods ask for with each GPU, against what a GPU of the pool comes with."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from scheduling.models import Job, Node
from scheduling.reports.archive.sorting import Column
from scheduling.reports.archive.table import Table, instant
from scheduling.reports.fairness.preemptions import runs_in
from scheduling.reports.fairness.shares import TOLERANCE
from scheduling.reports.scope import Scope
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
    is_worst_kept: bool = True  # False once that job has been deleted for its age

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
    pools = Pool.objects.in_bulk(field_name="name")
    supplies = _supplies(list(pools.values()))
    runs, start, end = runs_in(scope) if runs is None else runs, *map(instant, (scope.period.start, scope.period.end))
    runs = runs.having(length=np.minimum(runs["until"], end) - np.maximum(runs["since"], start))
    runs = runs.where((runs["gpus"] > 0) & (runs["length"] > 0))
    keys, places = runs.teams_and_pools()
    supplied = [supplies.get(name) for _, name in keys]
    sums = (
        np.bincount(places, runs[name] * runs["length"]).tolist() for name in ("gpus", "cpu_millis", "memory_bytes")
    )
    worst = _worst(runs, places, np.array([supply or (1, 1) for supply in supplied]).reshape(-1, 2))
    kept = set(Job.objects.filter(pk__in=[job for _, job in worst]).values_list("pk", flat=True))
    found = []
    for (team, name), supply, (ratio, job), gpus, cpu, memory in zip(keys, supplied, worst, *sums, strict=True):
        if supply:
            cpu_each, memory_each = round(cpu / gpus), round(memory / gpus)
            means = cpu_each, memory_each, cpu_each / supply[0], memory_each / supply[1]
            found.append(Appetite(scope.teams[team], pools[name], *means, ratio, job, job in kept))
    return sorted(found, key=lambda each: -max(each.cpu_ratio, each.memory_ratio))


def _worst(runs: Table, places: Column, supplies: Column) -> list[tuple[float, int]]:
    """For each place, the highest ratio and the latest job that had it."""
    cpu, memory = (supplies[:, column].take(places) for column in (0, 1))
    ratios = np.maximum(runs["cpu_millis"] / cpu, runs["memory_bytes"] / memory) / runs["gpus"]
    highest, jobs = np.zeros(len(supplies)), np.zeros(len(supplies), int)
    np.maximum.at(highest, places, ratios)
    np.maximum.at(jobs, places, runs["job"] * (ratios == highest.take(places)))
    return list(zip(highest.tolist(), jobs.tolist(), strict=True))


def _supplies(pools: list[Pool]) -> dict[str, tuple[float, float]]:
    """Returns the CPU and the memory that come with one GPU, by the pool's name."""
    sizes = defaultdict(list)
    for node in Node.objects.only("cluster", "model", "labels", "gpus", "split_cards", "cpu_millis", "memory_bytes"):
        if pool := node.pool_among(pools):
            sizes[pool.name].append((node.cards, node.cpu_millis, node.memory_bytes))
    totals = {name: map(sum, zip(*nodes, strict=True)) for name, nodes in sizes.items()}
    return {name: (cpu / cards, mem / cards) for name, (cards, cpu, mem) in totals.items() if cards and cpu and mem}
