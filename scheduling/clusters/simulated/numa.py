"""The locality of a simulated cluster's nodes, and the NUMA zones from which each program gets its GPUs."""

from collections.abc import Iterable
from dataclasses import replace

from scheduling.clusters.base import ObservedNode
from scheduling.manifests.desired import Workload
from tenants.hardware import locality
from tenants.hardware.locality import BY_DRA, BY_RESTRICTED, NUMA, LocalityGuarantee

ZoneAllocation = dict[str, list[int]]  # by node, the GPUs held in each NUMA zone


def with_locality(node: ObservedNode, inside: str, *, dra: bool) -> ObservedNode:
    """Returns a node with the locality that its group's `inside` declares, such as "numa-2 nvswitch".

    Without DRA, a node that has NUMA zones has a kubelet with the `restricted` policy.
    """
    promises: dict[str, LocalityGuarantee] = {}
    for kind, _, number in (word.partition("-") for word in inside.split()):
        if kind == "nvswitch":
            promises[locality.NVLINK] = LocalityGuarantee(by=locality.BY_NVSWITCH)
        elif kind == "pcie":
            promises |= locality.pcie_guarantees(int(number))
        elif node.gpus:
            sizes = [len(range(zone, node.gpus, int(number))) for zone in range(int(number))]
            promises[NUMA] = LocalityGuarantee(by=BY_DRA if dra else BY_RESTRICTED, sizes=sizes, free=sizes)
    return replace(node, promises=promises) if promises else node


def with_allocations(node: ObservedNode, held: Iterable[ZoneAllocation]) -> ObservedNode:
    """Returns a node with these allocations subtracted from the free GPUs of its NUMA zones."""
    if NUMA not in node.promises:
        return node
    zones = node.promises[NUMA]
    if sum(zones["sizes"]) != node.gpus:  # its GPUs have been partitioned since
        return replace(node, promises={name: promise for name, promise in node.promises.items() if name != NUMA})
    taken = [allocation[node.name] for allocation in held if len(allocation.get(node.name, ())) == len(zones["sizes"])]
    free = [max(0, size - sum(counts)) for size, *counts in zip(zones["sizes"], *taken, strict=True)]
    return replace(
        node, promises={**node.promises, NUMA: LocalityGuarantee(by=zones["by"], sizes=zones["sizes"], free=free)}
    )


def allocate_zones(workload: Workload, nodes: Iterable[ObservedNode]) -> ZoneAllocation | None:
    """Gives each worker the first free GPUs of its node.

    Returns None if one that must stay in a zone finds none with room.
    """
    allocation: ZoneAllocation = {}
    zones_of = {node.name: node.promises.get(NUMA) for node in nodes}
    for worker in () if workload.device else workload.workers():
        if not (zones := zones_of.get(worker.node)):
            continue
        held, needed = allocation.setdefault(worker.node, [0] * len(zones["sizes"])), worker.role.gpus
        is_bound = NUMA in workload.within or (zones["by"] == BY_RESTRICTED and needed <= max(zones["sizes"]))
        for zone, free in enumerate(zones["free"]):
            share = min(needed, free - held[zone])
            if share == needed or not is_bound:
                held[zone], needed = held[zone] + share, needed - share
        if needed and is_bound:
            return None
    return allocation
