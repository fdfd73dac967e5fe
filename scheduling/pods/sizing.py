"""Adds the layers that depend on where a role runs: its GPUs, its pool's devices and `pod`, and its share of a node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from scheduling.pods import Manifest
from scheduling.pods.merge import merged
from scheduling.pods.requests import (
    MAIN_CONTAINER,
    accelerators,
    format_quantity,
    main_container,
    named_requests,
    pod_requests,
    sum_other_requests,
)
from scheduling.pods.roles import RoleTemplate
from tenants.formats.units import parse_quantity
from tenants.hardware.accelerators import GPU_RESOURCE

GROUPS = ("containers", "initContainers")


@dataclass(frozen=True)
class PoolLayer:
    """What a pool adds to each worker that has GPUs."""

    resource: str = GPU_RESOURCE  # the name under which the worker's GPUs, or its slices, are requested
    cost: float = 1  # of each of those, in whole GPUs
    per_gpu: Mapping[str, str] = field(default_factory=dict)
    pod: Manifest = field(default_factory=dict)


def apply_pool_layer(role: RoleTemplate, pool: PoolLayer) -> Manifest:
    """Returns the role's template with its GPUs and its pool's layer. A role without GPUs gets neither."""
    if not role.gpus:
        return role.template
    asked = pod_requests(role.template["spec"])
    main = main_container(role.template["spec"], [pool.resource])
    extras = {name: scale_per_gpu(role.gpus * pool.cost, name, each) for name, each in pool.per_gpu.items()}
    # A manifest that names a device itself keeps its own count.
    added = {name: amount for name, amount in extras.items() if amount and not asked[name]}
    if not accelerators(asked, [pool.resource]):
        added[pool.resource] = role.gpus
    return merged(
        _without_containers_of(pool.pod, role.template),
        _resources_layer(main, added),
        rename_main_container(main, pool.pod),
    )


def scale_per_gpu(gpus: float, resource: str, per_gpu: str) -> int:
    """Returns what that many GPUs bring of a resource, rounded down to whole devices or pages."""
    thousandths = int(parse_quantity(per_gpu, 1000) * Fraction(gpus))
    if resource == "cpu":
        return thousandths
    unit = parse_quantity(resource.removeprefix("hugepages-")) if resource.startswith("hugepages-") else 1
    return thousandths // 1000 // max(unit, 1) * unit


def list_unset_resources(template: Manifest, pool: PoolLayer) -> list[str]:
    """Returns those of `cpu` and `memory` that the template leaves open for its main container."""
    spec = template["spec"]
    named = {*named_requests(spec), *named_requests(main_container(spec, [pool.resource]))}
    return [name for name in ("cpu", "memory") if name not in named]


def fill_unset_resources(
    template: Manifest,
    pool: PoolLayer,
    totals: Mapping[str, int],
    defaults: Mapping[str, int],
    least: Mapping[str, int] | None = None,
) -> Manifest:
    """Gives the main container the CPU and memory that it leaves open, so that the whole pod comes to `totals`.

    `defaults` are what the namespace's LimitRange gives the other containers. The main one gets `least` however much
    those take.
    """
    main = main_container(template["spec"], [pool.resource])
    beside = sum_other_requests(main, template["spec"], defaults)
    open_ = (name for name in list_unset_resources(template, pool) if name in totals)
    left = {name: max(totals[name] - beside[name], (least or {}).get(name, 0)) for name in open_}
    # Nothing is left only if the pool's sidecars or the team's defaults have grown since the totals were fixed.
    return merged(template, _resources_layer(main, {name: amount or defaults[name] for name, amount in left.items()}))


def with_requests(template: Manifest, pool: PoolLayer, amounts: Mapping[str, int]) -> Manifest:
    """Returns the template with these amounts in place of its main container's own."""
    return merged(template, _resources_layer(main_container(template["spec"], [pool.resource]), amounts))


def _resources_layer(container: Manifest, amounts: Mapping[str, int]) -> Manifest:
    """Returns a layer that makes these amounts the container's requests and limits."""
    quantities = {name: format_quantity(name, amount) for name, amount in amounts.items()}
    changed = {"name": container["name"], "resources": {"requests": quantities, "limits": dict(quantities)}}
    return {"spec": {"containers": [changed]}} if amounts else {}


def list_added_containers(layer: Manifest) -> set[str]:
    """Returns the names of the containers that a pool's `pod` adds."""
    containers = (each for group in GROUPS for each in layer.get("spec", {}).get(group, ()))
    return {each["name"] for each in containers if each.get("image")} - {MAIN_CONTAINER}


def _without_containers_of(layer: Manifest, template: Manifest) -> Manifest:
    """Removes a job's containers that are named like the pool's own, which may have rights that the job must not.

    Such a job is refused at submission, but a pool can change while a job waits.
    """
    spec, own = template["spec"], list_added_containers(layer)
    kept = {group: [each for each in spec[group] if each["name"] not in own] for group in GROUPS if spec.get(group)}
    return template | {"spec": spec | kept}


def rename_main_container(main: Manifest, layer: Manifest) -> Manifest:
    """Renames the layer's `worker` container, since a manifest's main container has a name of its own."""
    containers = layer.get("spec", {}).get("containers")
    if not containers:
        return layer
    renamed = [each | {"name": main["name"]} if each["name"] == MAIN_CONTAINER else each for each in containers]
    return layer | {"spec": layer["spec"] | {"containers": renamed}}
