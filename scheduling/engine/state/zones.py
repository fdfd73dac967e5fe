"""Decides whether workers are sure to fit in a node's NUMA or PCIe zones.

Only the number of free GPUs in each zone is known, so other jobs' GPUs are assumed to lie wherever is worst.
"""

from collections.abc import Iterable, Sequence

from scheduling.engine.types import PodSet, Zones


def is_zone_bound(zones: Zones, pods: PodSet) -> bool:
    """Returns whether each of these workers must lie within one of the zones."""
    return pods.gpus > 1 and (zones.name in pods.shape.needs or pods.gpus <= zones.enforced_up_to)


def fit_in_worst_case(zones: Zones, workers: Sequence[int], spare: int) -> bool:
    """Returns whether workers of these sizes each find a zone, on a node with `spare` more GPUs free."""
    if not workers:
        return True
    free, widest = spare + sum(workers), max(workers)
    return len(workers) <= max(_places(counts, sum(counts) - free, widest) for counts in (zones.free, zones.sizes))


def _places(counts: Iterable[int], taken: int, width: int) -> int:
    """Counts the places left for workers of this width once `taken` GPUs have gone, in the worst case."""
    # Each cost is the GPUs that others must take to remove one slot. A zone's first slot takes the fewest.
    costs = sorted(width if place else count % width + 1 for count in counts for place in range(count // width))
    left = len(costs)
    for cost in costs:
        taken -= cost
        left -= taken >= 0
    return left
