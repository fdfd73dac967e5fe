"""Checks DRA and NUMA topology, in the clusters that have them turned on."""

from collections.abc import Iterator, Mapping, Sequence

from scheduling.clusters.findings import Finding, findings_or, format_count, join_names, ok, problem, warning
from scheduling.clusters.kubernetes.client.kinds import DEVICE_CLASSES, NODE_TOPOLOGIES, NODES, RESOURCE_SLICES
from scheduling.clusters.kubernetes.client.objects import get_name
from scheduling.clusters.kubernetes.doctor.context import CheckContext
from scheduling.clusters.kubernetes.inventory import locality
from scheduling.clusters.kubernetes.inventory.cards import DraCard, get_partitions
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.manifests.workload import dra
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE

GATE = "DRAPartitionableDevices"


def check_dra(context: CheckContext) -> list[Finding]:
    contents = context.contents
    if not contents.serves(RESOURCE_SLICES):
        found = f"The cluster does not serve {dra.API_VERSION}."
        return [problem("dra", found, "Upgrade to Kubernetes 1.34, or set the cluster's allocation to plugin.")]
    classes = {get_name(found) for found in contents.api.list(DEVICE_CLASSES)}
    cards, nodes = contents.devices.cards, list(contents.api.list(NODES))
    total = format_count(sum(map(len, cards.values())), "GPU")
    by_memory = context.queueing == "kueue" and contents.config.dra == dra.BY_MEMORY
    return findings_or(check_devices(cards, nodes, classes, by_memory), ok("dra", f"{dra.DRIVER} publishes {total}."))


def check_devices(
    cards: Mapping[str, Sequence[DraCard]], nodes: Sequence[Manifest], classes: set[str], by_memory: bool
) -> Iterator[Finding]:
    """Checks the DRA driver's DeviceClasses and the cards that it publishes.

    `by_memory`: Kueue's quotas count memory.
    """
    install = "Install NVIDIA's DRA driver, with its GPU resources on."
    if missing := {dra.GPU_CLASS, dra.MIG_CLASS} - classes:
        yield problem("dra.classes", f"There is no DeviceClass {join_names(missing)}.", install)
    if not cards:
        yield warning("dra.no_devices", f"No ResourceSlice of {dra.DRIVER} lists a GPU.", install)
    if lost := [node for node, there in cards.items() if any(card.has_dropped_counters for card in there)]:
        yield problem(
            "dra.counters_dropped",
            f"MIG slices are listed without the counters that keep overlapping ones apart, on {join_names(lost)}.",
            f"Turn the feature gate {GATE} on in kube-apiserver, kube-scheduler and kube-controller-manager.",
        )
    elif by_memory and (bare := [node for node, there in cards.items() if not all(c.is_dynamic for c in there)]):
        yield problem(
            "dra.no_counters",
            f"Kueue is to count memory, but would admit no job for the GPUs without counters on {join_names(bare)}.",
            "Turn the driver's DynamicMIG on, or set the cluster's dra_quota to devices.",
        )
    uncut = [
        get_name(node)
        for node in nodes
        if get_name(node) in cards
        and get_partitions(node) != [c.assigned_profile for c in cards[get_name(node)] if c.assigned_profile]
    ]
    if uncut:
        yield warning(
            "dra.partitions",
            f"Not every card can be cut as the annotation {dra.PARTITIONS} says, on {join_names(uncut)}. "
            "Those stay whole.",
            "Name at most one profile for each card, of those that its ResourceSlice lists under DynamicMIG.",
        )


def check_numa_zones(context: CheckContext) -> Iterator[Finding]:
    """Checks that each GPU node's kubelet enforces NUMA locality, and publishes its zones."""
    contents = context.contents
    if not contents.serves(NODE_TOPOLOGIES):
        found = f"The cluster does not serve NodeResourceTopology in {NODE_TOPOLOGIES.api_version}."
        yield problem("numa", found, "Install a topology updater, or turn the cluster's numa_topology off.")
        return
    topologies = {get_name(found): found for found in contents.api.list(NODE_TOPOLOGIES)}
    silent = [
        get_name(node)
        for node in contents.gpu_nodes
        if not locality.read_numa_locality(
            topologies.get(get_name(node)), read_quantity(node["status"]["allocatable"].get(GPU_RESOURCE, 0), 1)
        )
    ]
    if silent:
        fix = "Each needs a NodeResourceTopology that counts its GPUs, and the policy restricted or single-numa-node."
        yield warning("numa", f"NUMA locality cannot be promised on {join_names(silent)}.", fix)
    else:
        yield ok("numa", "Every GPU node's kubelet enforces NUMA locality.")
