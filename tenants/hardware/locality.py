"""The locality that a job can ask for inside a node (NUMA, PCIe, NVLink), and the mechanisms that guarantee it."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

NUMA, PCIE_ROOT, NVLINK = "numa", "pcie-root", "nvlink"
WITHIN = {NUMA: "one NUMA node", PCIE_ROOT: "one PCIe root", NVLINK: "one NVLink fabric"}
PCIE_GENERATIONS = range(3, 8)

BY_DRA, BY_SINGLE_NUMA, BY_RESTRICTED = "dra", "single-numa-node", "restricted"
BY_NVSWITCH, BY_NVLINK_DOMAIN, BY_LABEL = "nvswitch", "nvlink-domain", "label"
MECHANISMS = {
    BY_DRA: "a constraint on its DRA claim, which pins no CPU or memory",
    BY_SINGLE_NUMA: "the kubelet's single-numa-node policy",
    BY_RESTRICTED: "the kubelet's restricted policy",
    BY_NVSWITCH: "the node's NVSwitch label",
    BY_NVLINK_DOMAIN: "the node's NVLink domain",
    BY_LABEL: "the node's PCIe label",
}


class LocalityGuarantee(TypedDict):
    """How one node guarantees a locality constraint. With `sizes`, it holds only for a worker that fits in one zone."""

    by: str
    sizes: NotRequired[list[int]]  # whole GPUs in each zone
    free: NotRequired[list[int]]


def pcie(generation: int) -> str:
    return f"pcie-{generation}"


def pcie_guarantees(generation: int) -> dict[str, LocalityGuarantee]:
    """Returns the guarantees of a node with this PCIe generation, which also meets a request for any older one."""
    return {pcie(older): LocalityGuarantee(by=BY_LABEL) for older in PCIE_GENERATIONS if older <= generation}


def requested_constraints(locality: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Returns the names of the constraints in a job's `locality` field."""
    within, generation = (locality or {}).get("within"), (locality or {}).get("pcie_generation")
    return tuple(filter(None, (within, generation and pcie(generation))))


def describe_constraint(name: str) -> str:
    """Describes a constraint in words that follow "GPUs", such as `on one NUMA node`."""
    return f"on {WITHIN[name]}" if name in WITHIN else f"on PCIe {name.removeprefix('pcie-')} or later"
