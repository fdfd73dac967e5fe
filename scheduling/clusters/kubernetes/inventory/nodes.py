"""Reads a Node as an `ObservedNode`, and counts what pods hold of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.kubernetes.client.objects import (
    get_condition,
    get_creation_time,
    get_label,
    get_labels,
    get_owners,
    holds_resources,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.partitioning import MIG_STATE
from scheduling.manifests.workload.dra import GPU_CLASS, quota_key
from scheduling.pods import Manifest
from scheduling.pods.requests import Amounts, parse_amounts, pod_requests
from tenants.formats.labels import HOSTNAME
from tenants.formats.units import GIB, parse_quantity
from tenants.hardware.accelerators import (
    GPU_RESOURCE,
    MODEL_LABELS,
    SHARED,
    WHOLE,
    device_for_resource,
    device_units,
    is_managed_gpu,
    time_slice,
)
from tenants.hardware.pool_membership import pool_of

BASIC_RESOURCES = ("cpu", "memory", "pods")
# These change while the node stays as it is, and each change would rewrite its row.
VOLATILE_LABELS = (MIG_STATE, "nvidia.com/gfd.timestamp")


def is_gpu_node(node: Manifest, config: KubernetesConfig) -> bool:
    """Whether a node has GPUs. One whose device plugin is down offers none, but still has its model."""
    return bool(get_model(node, config) or get_allocatable(node)[GPU_RESOURCE])


def get_hostname(node: Manifest) -> str:
    return get_label(node, HOSTNAME) or str(node["metadata"]["name"])


def get_model(node: Manifest, config: KubernetesConfig) -> str:
    """Returns a node's GPU model: by the cluster's label, else by its vendor's, else that of its only possible pool."""
    labels = get_labels(node)
    if named := next(filter(None, map(labels.get, (config.model_label, *MODEL_LABELS.values()))), None):
        return named
    listed = node["status"].get("allocatable", {})  # a resource stays there, at 0, while its plugin is down
    models = {
        pool.model for pool in config.pools if pool.resource in listed and pool.selector.items() <= labels.items()
    }
    return models.pop() if len(models) == 1 else ""


def get_gpu_resource(node: Manifest, config: KubernetesConfig) -> str:
    """Returns the name under which the node's pool requests whole GPUs."""
    pool = pool_of(config.pools, get_model(node, config), get_labels(node)) if config.pools else None
    return pool.resource if pool else GPU_RESOURCE


def get_allocatable(node: Manifest) -> Amounts:
    return parse_amounts(node["status"].get("allocatable", {}))


def count_cards(node: Manifest, resource: str, config: KubernetesConfig) -> int:
    """Counts a node's physical GPUs of this resource, whole or partitioned."""
    amounts = get_allocatable(node)
    slices = (
        {device: amounts[name] for name, device in _list_slices(amounts, node).items()}
        if resource == GPU_RESOURCE
        else {}
    )
    return amounts[resource] + _count_split_cards(node, get_model(node, config), amounts[GPU_RESOURCE], slices)


def observe_node(node: Manifest, external: Amounts, daemons: Amounts, config: KubernetesConfig) -> ObservedNode:
    """Describes a node. `external` is what other people's pods hold there, and `daemons` the part that never leaves."""
    allocatable, model, gpu = get_allocatable(node), get_model(node, config), get_gpu_resource(node, config)
    external = external & allocatable
    # Providers taint GPU nodes with the name of their resource, which the pods of their pool tolerate.
    taints = [
        {"key": taint["key"], "value": taint.get("value", ""), "effect": taint["effect"]}
        for taint in node["spec"].get("taints", ())
        if taint["effect"] != "PreferNoSchedule" and taint["key"] not in (GPU_RESOURCE, gpu)
    ]
    devices = _list_slices(allocatable, node) if gpu == GPU_RESOURCE else {}
    offered = {device: allocatable[resource] for resource, device in devices.items()}
    others = [name for name in +allocatable if name not in (gpu, *BASIC_RESOURCES, *devices)]
    return ObservedNode(
        name=node["metadata"]["name"],
        model=model,
        gpus=allocatable[gpu],
        cpu_millis=allocatable["cpu"],
        memory_bytes=allocatable["memory"],
        pods=allocatable["pods"],
        domains=tuple(get_label(node, key) for key in config.topology_labels),
        ready=get_condition(node, "Ready") is not None,
        cordoned=bool(node["spec"].get("unschedulable")),
        taints=tuple(sorted({taint["key"] for taint in taints})),
        external_gpus=external[gpu],
        external_cpu_millis=external["cpu"],
        external_memory_bytes=external["memory"],
        external_pods=external["pods"],
        slices=offered,
        external_slices={device: external[resource] for resource, device in devices.items() if external[resource]},
        split_cards=_count_split_cards(node, model, allocatable[gpu], offered),
        card_memory_bytes=_get_card_memory(node),
        labels={key: value for key, value in get_labels(node).items() if key not in VOLATILE_LABELS},
        taint_specs=[*taints],
        resources={name: allocatable[name] for name in others},
        external_resources={name: external[name] for name in others if external[name]},
        daemon_resources={name: min(daemons[name], allocatable[name]) for name in ("cpu", "memory") if daemons[name]},
    )


def get_device(node: Manifest | None, resource: str) -> str | None:
    """Returns the device that a resource name means on this node.

    The node's label says how many time slices a GPU has.
    """
    device = device_for_resource(resource)
    return (
        time_slice(max(2, _read_number_label(node, "nvidia.com/gpu.replicas") if node else 0))
        if device == SHARED
        else device
    )


def usage_by_node(pods: Iterable[Manifest]) -> defaultdict[str, Amounts]:
    """Sums what the pods hold on each node. Most are copies of a few templates, each of which is read once."""
    usage: defaultdict[str, Amounts] = defaultdict(Counter)
    known: dict[str, Amounts] = {}
    for spec in (pod["spec"] for pod in pods if holds_resources(pod)):
        if (shape := repr(spec | {"nodeName": ""})) not in known:
            known[shape] = pod_requests(spec)
        usage[spec["nodeName"]].update(known[shape])
    return usage


def is_daemon(pod: Manifest) -> bool:
    """Whether a pod stays as long as its node does: a DaemonSet's, or a static pod, whose mirror the Node owns."""
    return any(owner["kind"] in ("DaemonSet", "Node") for owner in get_owners(pod))


def requests_accelerators(spec: Manifest, declared: Collection[str] = ()) -> bool:
    """Whether a pod asks for GPUs that Fairway gives out, or has a claim that may bring some."""
    return bool(spec.get("resourceClaims")) or any(is_managed_gpu(name, declared) for name in pod_requests(spec))


def needs_admission(pod: Manifest, config: KubernetesConfig) -> bool:
    """Whether a pod asks for GPUs that Fairway was already giving out when the pod was made."""
    return requests_accelerators(
        pod["spec"], [pool.resource for pool in config.pools if pool.since <= get_creation_time(pod)]
    )


def list_quota_caps(hard: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """Yields each resource of pods that a ResourceQuota caps, with its cap. A worker's limits equal its requests."""
    for key, quantity in hard.items():
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        name = GPU_RESOURCE if name == quota_key(GPU_CLASS) else name
        is_extended = key.startswith("requests.") and "/" in name
        if is_extended or name in (GPU_RESOURCE, *BASIC_RESOURCES) or name.startswith("hugepages-"):
            yield from parse_amounts({name: quantity}).items()


def read_quantity(quantity: str | int, scale: int) -> int:
    """Parses a quantity from an object, in which it may be text or a number, and multiplies it by `scale`."""
    return parse_quantity(str(quantity), scale)


def _list_slices(amounts: Amounts, node: Manifest) -> dict[str, str]:
    """Returns the device of each resource that is a slice. A profile that a node once had stays in its status, at 0."""
    return {resource: device for resource, count in amounts.items() if count and (device := get_device(node, resource))}


def _count_split_cards(node: Manifest, model: str, whole: int, slices: Mapping[str, int]) -> int:
    """Counts a node's partitioned GPUs, by its label of physical GPUs or else as the fewest that hold its slices."""
    units = sum(count * device_units(model, device) for device, count in slices.items())
    return max(_read_number_label(node, "nvidia.com/gpu.count") - whole, math.ceil(units / WHOLE)) if slices else 0


def _get_card_memory(node: Manifest) -> int:
    """Returns the bytes of one card, or 0. NVIDIA's label gives them in MiB, and AMD's as whole GiB such as 192G."""
    return (
        _read_number_label(node, "nvidia.com/gpu.memory") * 2**20
        or _read_number_label(node, "amd.com/gpu.vram", "G") * GIB
    )


def _read_number_label(node: Manifest, key: str, unit: str = "") -> int:
    text = get_label(node, key).removesuffix(unit)
    return int(text) if text.isdecimal() and len(text) < 8 else 0
