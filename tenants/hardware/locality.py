"""What a job can ask of the inside of its nodes, and the means by which a node promises each."""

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
    """Of one node. With counts, it holds only for a worker that fits in one zone."""

    by: str
    sizes: NotRequired[list[int]]  # whole GPUs in each zone
    free: NotRequired[list[int]]


def pcie(generation: int) -> str:
    return f"pcie-{generation}"


def pcie_guarantees(generation: int) -> dict[str, LocalityGuarantee]:
    return {pcie(older): LocalityGuarantee(by=BY_LABEL) for older in PCIE_GENERATIONS if older <= generation}


def requested_constraints(locality: Mapping[str, Any] | None) -> tuple[str, ...]:
    """From a job's field of that name."""
    within, generation = (locality or {}).get("within"), (locality or {}).get("pcie_generation")
    return tuple(filter(None, (within, generation and pcie(generation))))


def describe_constraint(name: str) -> str:
    """It follows "GPUs"."""
    return f"on {WITHIN[name]}" if name in WITHIN else f"on PCIe {name.removeprefix('pcie-')} or later"
