"""Reads which locality a node guarantees between its GPUs, from its labels and its NodeResourceTopology."""

from scheduling.clusters.kubernetes.client.objects import get_label
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.manifests.names import PREFIX
from scheduling.pods import Manifest
from tenants.hardware import locality
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.hardware.locality import LocalityGuarantee
from tenants.hardware.topology_presets import PRESETS

# NVIDIA's tools publish neither of these labels, so an admin sets them.
NVSWITCH, PCIE_GENERATION = PREFIX + "nvswitch", PREFIX + "pcie-generation"
NVLINK_DOMAINS = [levels["nvlink"] for levels in PRESETS.values() if "nvlink" in levels]


def read_label_locality(node: Manifest) -> dict[str, LocalityGuarantee]:
    """Returns the NVLink and PCIe guarantees that a node's labels state."""
    generation = get_label(node, PCIE_GENERATION)
    promises = locality.pcie_guarantees(int(generation)) if generation.isdecimal() else {}
    if get_label(node, NVSWITCH) == "true":
        promises[locality.NVLINK] = LocalityGuarantee(by=locality.BY_NVSWITCH)
    elif any(get_label(node, key) for key in NVLINK_DOMAINS):
        promises[locality.NVLINK] = LocalityGuarantee(by=locality.BY_NVLINK_DOMAIN)
    return promises


def read_numa_locality(topology: Manifest | None, gpus: int) -> dict[str, LocalityGuarantee]:
    """Returns a node's NUMA zones, if its kubelet's topology policy enforces them and they add up to its GPUs."""
    attributes = {found["name"]: found["value"] for found in (topology or {}).get("attributes", ())}
    policy = attributes.get("topologyManagerPolicy")
    if not topology or policy not in (locality.BY_SINGLE_NUMA, locality.BY_RESTRICTED):
        return {}
    zones = [
        resource
        for zone in topology["zones"]
        for resource in zone.get("resources", ())
        if zone["type"] == "Node" and resource["name"] == GPU_RESOURCE
    ]
    sizes, free = ([read_quantity(zone[count], 1) for zone in zones] for count in ("allocatable", "available"))
    return {locality.NUMA: LocalityGuarantee(by=policy, sizes=sizes, free=free)} if gpus and sum(sizes) == gpus else {}
