"""The CPU and memory that each team's pods request with each GPU, against what a GPU of the pool comes with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from scheduling.models import Job, Node
from scheduling.reports.archive.tables import NAME
from scheduling.reports.fairness.shares import TOLERANCE
from scheduling.reports.intervals import microseconds
from scheduling.reports.scope import ReportScope
from tenants.models import Pool, Tenant


@dataclass(frozen=True)
class ResourcesPerGpu:
    """The mean CPU and memory that a team requested per GPU in a pool, weighted by time.

    Pods that take more than their GPUs come with leave other GPUs of their nodes unusable.
    """

    team: Tenant
    pool: Pool
    cpu_millis: int
    memory_bytes: int
    cpu_ratio: float  # to what the pool's nodes have per GPU
    memory_ratio: float
    worst_ratio: float  # the highest of either ratio in any one job
    worst_job: int  # the latest job that had it
    worst_job_exists: bool  # False once that job has been deleted for its age

    @property
    def cpus(self) -> float:
        return self.cpu_millis / 1000

    @property
    def memory_gib(self) -> float:
        return self.memory_bytes / 2**30

    @property
    def is_heavy(self) -> bool:
        return max(self.cpu_ratio, self.memory_ratio) > 1 + TOLERANCE


def measure_resources_per_gpu(scope: ReportScope, runs: pl.DataFrame) -> list[ResourcesPerGpu]:
    """Returns the figures of each team and pool, with the highest ratio first. A pool with no nodes is left out."""
    period, pools = scope.period, Pool.objects.in_bulk(field_name="name")
    length = microseconds(pl.min_horizontal("until", period.end) - pl.max_horizontal("since", period.start))
    ratio = pl.max_horizontal(col("cpu_millis") / col("pool_cpu"), col("memory_bytes") / col("pool_memory"))
    figures = (
        runs.lazy()
        .with_columns(length=length)
        .filter(col("gpus") > 0, col("length") > 0)
        .join(_load_pool_resources(list(pools.values())), on="pool")
        # Jobs mostly share a few sizes, so this first step leaves few rows.
        .group_by("team", "pool", ratio=ratio / col("gpus"))
        .agg(
            (col("gpus", "cpu_millis", "memory_bytes") * col("length")).sum(),
            col("job", "pool_cpu", "pool_memory").max(),
        )
        .group_by("team", "pool")
        .agg(
            (col("cpu_millis", "memory_bytes").sum() / col("gpus").sum()).round().cast(pl.Int64),
            col("pool_cpu", "pool_memory").first(),
            worst_ratio=col("ratio").max(),
            worst_job=col("job").get(col("ratio").arg_max()),
        )
        .sort("team", "pool")
        .collect()
    )
    existing = set(Job.objects.filter(pk__in=list(figures["worst_job"])).values_list("pk", flat=True))
    found = (
        ResourcesPerGpu(
            scope.teams[team],
            pools[pool],
            cpu,
            memory,
            cpu / pool_cpu,
            memory / pool_memory,
            worst,
            job,
            job in existing,
        )
        for team, pool, cpu, memory, pool_cpu, pool_memory, worst, job in figures.iter_rows()
    )
    return sorted(found, key=lambda each: -max(each.cpu_ratio, each.memory_ratio))


def _load_pool_resources(pools: Sequence[Pool]) -> pl.LazyFrame:
    """Returns the CPU and the memory that each pool's nodes have per GPU."""
    sizes = defaultdict(list)
    for node in Node.objects.only("cluster", "model", "labels", "gpus", "split_cards", "cpu_millis", "memory_bytes"):
        if pool := node.pool_among(pools):
            sizes[pool.name].append((node.cards, node.cpu_millis, node.memory_bytes))
    totals = {name: map(sum, zip(*nodes, strict=True)) for name, nodes in sizes.items()}
    rows = [
        (name, cpu / cards, memory / cards) for name, (cards, cpu, memory) in totals.items() if cards * cpu * memory
    ]
    return pl.LazyFrame(rows, {"pool": NAME, "pool_cpu": pl.Float64, "pool_memory": pl.Float64}, orient="row")
