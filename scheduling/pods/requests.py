"""Counts the resources that a pod requests, as kube-scheduler counts them."""

from collections import Counter
from collections.abc import Collection, Mapping

from scheduling.pods import Manifest
from tenants.formats.units import MAX_QUANTITY, parse_quantity
from tenants.hardware.accelerators import is_accelerator

Amounts = Counter[str]  # by resource name: CPU in thousandths of a core, the others in their own unit

MAIN_CONTAINER = "worker"


def parse_amounts(quantities: Mapping[str, str | int | float]) -> Amounts:
    """Converts Kubernetes quantities to integers. Raises ValueError for one that is not a quantity."""
    return Counter({name: parse_quantity(str(text), 1000 if name == "cpu" else 1) for name, text in quantities.items()})


def format_quantity(resource: str, amount: int) -> str:
    """Converts an amount back to a Kubernetes quantity."""
    return f"{amount}m" if resource == "cpu" else str(amount)


def named_requests(holder: Manifest) -> Amounts:
    """Returns the requests of a container, or the pod-level ones of a pod spec. A limit alone is a request too."""
    resources = holder.get("resources") or {}
    return parse_amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def pod_requests(spec: Manifest, defaults: Mapping[str, int] | None = None) -> Amounts:
    """Returns what a pod takes of a node: the greater of its start-up and its steady state, plus overhead.

    `defaults` are what the namespace's LimitRange will give each container that does not name them.
    """
    sidecars: Amounts = Counter()
    start_up: Amounts = Counter()
    for container in spec.get("initContainers") or ():
        if _is_sidecar(container):
            sidecars += _requests(container, defaults)
        else:
            start_up |= sidecars + _requests(container, defaults)
    steady = sum((_requests(container, defaults) for container in spec["containers"]), sidecars)
    total = (start_up | steady | named_requests(spec)) + parse_amounts(spec.get("overhead") or {}) + Counter(pods=1)
    return total & Counter(dict.fromkeys(total, MAX_QUANTITY))


def sum_other_requests(main: Manifest, spec: Manifest, defaults: Mapping[str, int]) -> Amounts:
    """Returns what a running pod takes besides `main`: its other containers' requests, and its overhead."""
    running = (*spec["containers"], *filter(_is_sidecar, spec.get("initContainers") or ()))
    others = (_requests(container, defaults) for container in running if container is not main)
    return sum(others, parse_amounts(spec.get("overhead") or {}))


def accelerators(amounts: Mapping[str, int], declared: Collection[str] = ()) -> Amounts:
    """Keeps the amounts that are GPUs or slices of them. `declared` are the pools' own resource names."""
    return Counter({name: count for name, count in amounts.items() if count and is_accelerator(name, declared)})


def main_container(spec: Manifest, declared: Collection[str] = ()) -> Manifest:
    """Returns the container that does a pod's work: the first with a GPU, else the one named worker, else the first."""
    containers: list[Manifest] = spec["containers"] or [{}]
    with_gpus = (found for found in containers if accelerators(named_requests(found), declared))
    named = (found for found in containers if found.get("name") == MAIN_CONTAINER)
    return next(with_gpus, None) or next(named, containers[0])


def _is_sidecar(init_container: Manifest) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _requests(container: Manifest, defaults: Mapping[str, int] | None) -> Amounts:
    return Counter({**(defaults or {}), **named_requests(container)})
