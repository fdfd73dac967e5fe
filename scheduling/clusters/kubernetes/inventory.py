"""Nodes, and the pods of other people on them, as Fairway's inventory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache

from kubernetes.utils import parse_quantity

from scheduling.clusters.base import ObservedNode
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.objects import condition, holds_resources, label
from scheduling.manifests.dra import GPU_CLASS, quota_key
from scheduling.manifests.names import ACCELERATORS, GPU, HOSTNAME, Manifest
from scheduling.manifests.workload import ALWAYS_TOLERATED
from tenants.devices import SHARED, WHOLE, device_of, time_slice, units_of

Amounts = Counter[str]  # by resource: CPU in thousandths, the others in their own unit

LARGEST = Decimal(2**53)  # Kubernetes accepts 1e5000
SCALES = {GPU: 1, "cpu": 1000, "memory": 1, "pods": 1}


def is_gpu_node(node: Manifest, config: KubernetesConfig) -> bool:
    """A node whose device plugin is down offers no GPUs, but is still one of the fleet."""
    return bool(label(node, config.model_label) or _amounts(node["status"].get("allocatable", {}))[GPU])


def hostname(node: Manifest) -> str:
    return label(node, HOSTNAME) or str(node["metadata"]["name"])


def observed_node(node: Manifest, external: Amounts, config: KubernetesConfig) -> ObservedNode:
    allocatable = _amounts(node["status"].get("allocatable", {}))
    external = external & allocatable
    repelling = {taint["key"] for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"}
    offered = {device: allocatable[resource] for resource, device in _slices(allocatable, node).items()}
    return ObservedNode(
        name=node["metadata"]["name"],
        model=label(node, config.model_label),
        gpus=allocatable[GPU],
        cpu_millis=allocatable["cpu"],
        memory_bytes=allocatable["memory"],
        pods=allocatable["pods"],
        domains=tuple(label(node, key) for key in config.topology_labels),
        ready=condition(node, "Ready") is not None,
        cordoned=bool(node["spec"].get("unschedulable")),
        taints=tuple(sorted(repelling.difference(ALWAYS_TOLERATED))),
        external_gpus=external[GPU],
        external_cpu_millis=external["cpu"],
        external_memory_bytes=external["memory"],
        external_pods=external["pods"],
        slices=offered,
        external_slices={device: external[resource] for resource, device in _slices(external, node).items()},
        split_cards=_split_cards(node, allocatable[GPU], offered, config),
        card_memory_bytes=_number(node, "nvidia.com/gpu.memory") * 2**20,
    )


def device_on(node: Manifest | None, resource: str) -> str | None:
    """What that resource is on this node. A time slice is one of as many as the node's label says."""
    device = device_of(resource)
    return time_slice(max(2, _number(node, "nvidia.com/gpu.replicas") if node else 0)) if device == SHARED else device


def _slices(amounts: Amounts, node: Manifest) -> dict[str, str]:
    """A profile that a node once had stays in its status, at 0."""
    return {resource: device for resource, count in amounts.items() if count and (device := device_on(node, resource))}


def _split_cards(node: Manifest, whole: int, slices: Mapping[str, int], config: KubernetesConfig) -> int:
    """By the count of physical cards, or else the fewest that could hold the slices."""
    units = sum(count * units_of(label(node, config.model_label), device) for device, count in slices.items())
    return max(_number(node, "nvidia.com/gpu.count") - whole, math.ceil(units / WHOLE)) if slices else 0


def _number(node: Manifest, key: str) -> int:
    text = label(node, key)
    return int(text) if text.isdecimal() and len(text) < 8 else 0


def usage_by_node(pods: Iterable[Manifest]) -> defaultdict[str, Amounts]:
    usage: defaultdict[str, Amounts] = defaultdict(Counter)
    for pod in filter(holds_resources, pods):
        usage[pod["spec"]["nodeName"]] += pod_requests(pod["spec"])
    return usage


def pod_requests(spec: Manifest) -> Amounts:
    """What kube-scheduler charges for a pod: the greater of its start-up and its steady state, plus overhead."""
    sidecars: Amounts = Counter()
    start_up: Amounts = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += _requests(container)
        else:
            start_up |= sidecars + _requests(container)
    steady = sum(map(_requests, spec["containers"]), sidecars)
    pod_level = _requests(spec)  # where given, it is at least what the containers ask for
    total = (start_up | steady | pod_level) + _amounts(spec.get("overhead", {})) + Counter(pods=1)
    return total & Counter(dict.fromkeys(total, int(LARGEST)))


def _requests(holder: Manifest) -> Amounts:
    """A template may give only a limit, which becomes the request when a pod is made from it."""
    resources = holder.get("resources", {})
    return _amounts({**resources.get("limits", {}), **resources.get("requests", {})})


def wants_accelerators(spec: Manifest) -> bool:
    return bool(spec.get("resourceClaims") or _accelerators(spec))


def accelerators(amounts: Amounts) -> Amounts:
    return Counter({name: count for name, count in amounts.items() if count and name.startswith(ACCELERATORS)})


def main_container(spec: Manifest) -> Manifest:
    """The first that has a GPU, or else the first."""
    containers: list[Manifest] = spec["containers"] or [{}]
    return next((found for found in containers if _accelerators({"containers": [found]})), containers[0])


def quota_caps(hard: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """A worker's limits equal its requests, so a ResourceQuota on either caps it."""
    for key, quantity in hard.items():
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        name = GPU if name == quota_key(GPU_CLASS) else name
        if name in SCALES:
            yield name, scaled(quantity, SCALES[name])


def _accelerators(spec: Manifest) -> set[str]:
    return {
        name
        for container in (*spec["containers"], *spec.get("initContainers", ()))
        for amounts in ("limits", "requests")
        for name, quantity in container.get("resources", {}).get(amounts, {}).items()
        if name.startswith(ACCELERATORS) and scaled(quantity, 1)
    }


def _amounts(quantities: Mapping[str, str]) -> Amounts:
    counted = (name for name in quantities if name in SCALES or name.startswith(ACCELERATORS))
    return Counter({name: scaled(quantities[name], SCALES.get(name, 1)) for name in counted})


@lru_cache(maxsize=4096)
def scaled(quantity: str | int, scale: int) -> int:
    amount: Decimal = parse_quantity(quantity)  # type: ignore[no-untyped-call]
    return math.ceil(min(min(amount, LARGEST) * scale, LARGEST))
