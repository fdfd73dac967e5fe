"""Measures how far a gang's GPU workers are spread over the topology, against the closest that its pool allows."""

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate
from math import ceil

from scheduling.engine.placement.domains import Assignment, Spans, spans, with_gpus
from scheduling.engine.placement.gpu_workers import GpuPlacement
from scheduling.engine.state.hosts import PLANNED, Host
from scheduling.engine.state.pools import PoolState
from scheduling.engine.types import Job


def fewest_domains(pool_state: PoolState, job: Job) -> list[int]:
    """Returns, for each level, the fewest domains that would hold the job if the nodes in service were empty."""
    pod_sets = with_gpus(job.pod_sets(pool_state.name))
    gang = tuple([(pods.count, pods.shape) for pods in pod_sets])
    if gang not in pool_state.spans_when_empty:
        if len(pod_sets) == 1:
            in_service = tuple(part for part in pool_state.capacity_for(pod_sets[0]) if part[0].sample.node.schedulable)
            levels = [list(accumulate(sizes)) for sizes in pool_state.domain_sizes(in_service)]
            fewest = [min(len(held), bisect_left(held, job.gpu_workers) + 1) for held in levels]
        else:
            closed = frozenset(
                pool_state.empty_copy.hosts[name]
                for name, host in pool_state.hosts.items()
                if not host.node.schedulable
            )
            fewest = spans(gpu_workers_when_empty(pool_state, job, closed) or pool_state.schedulable)
        pool_state.spans_when_empty[gang] = fewest
    return pool_state.spans_when_empty[gang]


def gpu_workers_when_empty(pool_state: PoolState, job: Job, avoid: Collection[Host] = ()) -> Assignment | None:
    """Assigns the job's GPU workers to the hosts of `pool_state.empty_copy`, as closely as it can."""
    empty = pool_state.empty_copy
    search = GpuPlacement(empty, job, PLANNED, 0, 0, avoid)
    if not search.may_fit():
        return None
    fewest = [ceil(job.total_gpus / max(map(empty.free_in.__getitem__, level))) for level in empty.domains]
    return search.on_one_host() or search.on_several_hosts(fewest, required_level(job))


def required_level(job: Job) -> int:
    """Returns the level at which the job must lie in one domain, or -1."""
    return job.level if job.required and job.level is not None else -1


def spread(pool_state: PoolState, job: Job, nodes: tuple[str, ...]) -> int:
    """Returns 0 if the gang is as close as the pool allows, 1 if it takes extra racks, 2 if extra blocks, and so on."""
    if job.gpu_workers <= 1:
        return 0
    if job.gpu_workers < job.workers:
        nodes = tuple(name for name, pods in job.workers_on(pool_state.name, nodes) if pods.gpus)
    fewest = _target_domain_counts(pool_state, job)
    used = spans(filter(None, map(pool_state.hosts.get, set(nodes))))
    return next((len(fewest) - level for level, count in enumerate(used[: len(fewest)]) if count > fewest[level]), 0)


def bounds_by_spread(pool_state: PoolState, job: Job) -> list[Spans]:
    """Returns the bounds on domains that give a spread of at most 0, 1, 2 …, as far as the job allows."""
    fewest: Spans = [*_target_domain_counts(pool_state, job)] if job.gpu_workers > 1 else []
    if job.required and fewest:
        return [[1] * len(fewest)]
    return [fewest[: len(fewest) - loose] + [None] * loose for loose in range(len(fewest) + 1)]


def confining_level(pool_state: PoolState, job: Job, max_spread: int) -> int:
    """Returns the nearest level at which the gang must lie in one domain to be spread no more than this, or -1."""
    bounds = bounds_by_spread(pool_state, job)
    return bounds[min(max_spread, len(bounds) - 1)].count(1) - 1


def _target_domain_counts(pool_state: PoolState, job: Job) -> list[int]:
    return fewest_domains(pool_state, job)[: None if job.level is None else job.level + 1]
