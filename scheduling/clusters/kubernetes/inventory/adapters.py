"""Recognises nodes' network adapters, and builds the `per_gpu` and `pod` settings with which a pool gives them out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from scheduling.pods import Manifest
from scheduling.pods.merge import NETWORKS, merged
from scheduling.pods.requests import MAIN_CONTAINER
from tenants.formats.units import format_bytes

EFA, HUGE_PAGES, PAGE_BYTES = "vpc.amazonaws.com/efa", "hugepages-2Mi", 2**21
GKE_NETWORK = "networking.gke.io.networks/"
SHARED_RDMA = "rdma/"  # the prefix of the shared RDMA plugin, whose many units all mean the same adapters
# Admins name SR-IOV resources themselves, so those are known only by the usual words.
ADAPTER_WORDS = re.compile(r"rdma|roce|infiniband|sriov|hostdev|mlnx|mellanox|hca|[/_.-]ib(?![a-z])", re.IGNORECASE)
MAX_PER_GPU = 4  # a node that offers more has shares of its adapters, of which a worker needs one
IPC_LOCK = {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}

NodeCapacity = tuple[int, Mapping[str, int]]  # a node's cards, and its amounts by resource


@dataclass
class AdapterSettings:
    """Settings that give a pool's workers some adapters."""

    per_gpu: dict[str, str] = field(default_factory=dict)
    pod: Manifest = field(default_factory=dict)


def is_adapter(resource: str) -> bool:
    if resource.startswith(GKE_NETWORK):
        return not resource.endswith(".IP")  # which counts addresses
    return resource == EFA or ("/" in resource and bool(ADAPTER_WORDS.search(resource)))


def get_network_annotation(adapter: str) -> str:
    """Returns the annotation by which a pod must also name the adapter's network, or "" if the resource is enough."""
    if adapter.startswith(GKE_NETWORK):
        return "networking.gke.io/interfaces"
    return "" if adapter in (EFA, "nvidia.com/mlnxnics") or adapter.startswith(SHARED_RDMA) else NETWORKS


def find_adapters(offers: Sequence[NodeCapacity]) -> tuple[list[str], list[str]]:
    """Returns the adapters that all of these nodes offer, and those that only some do."""
    names = sorted({name for _, amounts in offers for name, count in amounts.items() if count and is_adapter(name)})
    common = [name for name in names if all(amounts.get(name) for _, amounts in offers)]
    return common, [name for name in names if name not in common]


def build_adapter_settings(adapters: Sequence[str], offers: Sequence[NodeCapacity]) -> AdapterSettings:
    """Returns the settings that give each worker its share of these adapters, which all of the nodes must offer."""
    grant, one_each = AdapterSettings(), {}
    for name in adapters:
        each = least_per_gpu(name, offers)
        has_a_name_for_each_port = len(adapters) > 1 and each >= 1
        if name != EFA and (name.startswith(SHARED_RDMA) or each > MAX_PER_GPU or has_a_name_for_each_port):
            one_each[name] = "1"
        else:
            grant.per_gpu[name] = f"{int(each * 1000) / 1000:g}"
    # EFA's library keeps its buffers in huge pages.
    if EFA in adapters and (pages := least_per_gpu(HUGE_PAGES, offers) // PAGE_BYTES):
        grant.per_gpu[HUGE_PAGES] = format_bytes(pages * PAGE_BYTES)
    container = merged(
        {"resources": {"limits": one_each}} if one_each else {},
        IPC_LOCK if set(adapters) - {EFA} else {},  # RDMA pins the memory that it sends from
    )
    if container:
        grant.pod = {"spec": {"containers": [{"name": MAIN_CONTAINER, **container}]}}
    return grant


def least_per_gpu(resource: str, offers: Sequence[NodeCapacity]) -> Fraction:
    """Returns the smallest amount of a resource for each GPU that any of these nodes has."""
    return min(Fraction(amounts.get(resource, 0), cards) for cards, amounts in offers)
