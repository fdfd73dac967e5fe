"""Builds a worker's claim for Dynamic Resource Allocation, and the names under which quotas count it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scheduling.manifests.desired import Workload
from scheduling.manifests.names import PREFIX
from scheduling.pods import Manifest
from tenants.hardware.accelerators import GPU_RESOURCE
from tenants.hardware.locality import NUMA, PCIE_ROOT

GROUP = "resource.k8s.io"
API_VERSION = f"{GROUP}/v1"
DRIVER = "gpu.nvidia.com"
GPU_CLASS, MIG_CLASS = "gpu.nvidia.com", "mig.nvidia.com"
CLAIM = "gpus"  # its name in the pod, and that of its one request
PARTITIONS = PREFIX + "partitions"  # on a Node: a MIG profile for each GPU that is to be partitioned
ATTRIBUTES = {NUMA: "resource.kubernetes.io/numaNode", PCIE_ROOT: "resource.kubernetes.io/pcieRoot"}

BY_DEVICES, BY_MEMORY = "devices", "memory"
SLICES, MEMORY = PREFIX + "mig-slices", PREFIX + "gpu-memory"  # resources that exist only in Kueue
UUIDS_PER_SELECTOR = 200  # an expression has 10,240 characters at most


@dataclass(frozen=True)
class DeviceFilter:
    """Which of the devices on its nodes an attempt may have."""

    products: Sequence[str]  # as the driver writes them
    excluded_cards: Sequence[str] = ()  # the UUIDs of GPUs that could serve it, but are assigned another profile


def claim_spec(workload: Workload, gpus: int, device_filter: DeviceFilter) -> Manifest:
    """Returns the claim of a worker with this many GPUs. Kueue takes only an exact count of one class."""
    request = {
        "deviceClassName": MIG_CLASS if workload.device else GPU_CLASS,
        "allocationMode": "ExactCount",
        "count": gpus,
        "selectors": [{"cel": {"expression": test}} for test in _selector_expressions(workload, device_filter)],
    }
    constraints = [{"requests": [CLAIM], "matchAttribute": ATTRIBUTES[name]} for name in workload.within]
    return {"devices": {"requests": [{"name": CLAIM, "exactly": request}], "constraints": constraints}}


def _selector_expressions(workload: Workload, device_filter: DeviceFilter) -> Iterator[str]:
    attribute = f"device.attributes['{DRIVER}']"
    yield f"{attribute}.productName in {_literal(list(device_filter.products))}"
    if workload.device:
        yield f"{attribute}.profile == {_literal(workload.device)}"
    if workload.gpu_memory_bytes:
        yield f"device.capacity['{DRIVER}'].memory.compareTo(quantity('{workload.gpu_memory_bytes:d}')) >= 0"
    card = "parentUUID" if workload.device else "uuid"
    for first in range(0, len(device_filter.excluded_cards), UUIDS_PER_SELECTOR):
        uuids = list(device_filter.excluded_cards[first : first + UUIDS_PER_SELECTOR])
        yield f"!({attribute}.{card} in {_literal(uuids)})"


def _literal(value: str | list[str]) -> str:
    """Returns a CEL literal. CEL reads JSON, except for the surrogate pairs that `ensure_ascii` would write."""
    return json.dumps(value, ensure_ascii=False)


def quota_key(device_class: str) -> str:
    """Returns the key under which a ResourceQuota counts the devices of a class."""
    return f"{device_class}.deviceclass.{GROUP}/devices"


def kueue_mappings(counted: str) -> list[Manifest]:
    """Returns Kueue's `resources.deviceClassMappings` for quotas that count devices or memory."""
    if counted == BY_DEVICES:
        return [
            {"name": GPU_RESOURCE, "deviceClassNames": [GPU_CLASS]},
            {"name": SLICES, "deviceClassNames": [MIG_CLASS]},
        ]
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'"}}
    counter = {"name": "memory", "driver": DRIVER, "deviceSelector": selector}
    return [{"name": MEMORY, "deviceClassNames": [GPU_CLASS, MIG_CLASS], "sources": [{"counter": counter}]}]
