"""The serializer fields that hold Kubernetes' own data: part of a pod, resource quantities and a node selector."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.errors import Invalid
from tenants.formats.labels import (
    HOST_VARIABLES,
    HOSTNAME,
    LABEL_KEY,
    LABEL_VALUE,
    NOTICE_DIR,
    REQUIRED,
    RESERVED_LABEL,
    RESERVED_VOLUMES,
    is_run_name,
    why_reserved,
)
from tenants.formats.scalars import resolve_scalars
from tenants.formats.units import parse_quantity
from tenants.hardware.accelerators import is_accelerator
from tenants.specs.pod_shape import TEMPLATE, join_path
from tenants.specs.sizes import small_sizes_in, why_quantity_too_small

Problems = Iterator[tuple[str, str]]  # a dotted path, and what is wrong there

MAX_PROBLEMS = 20
MAX_VALUES = 10_000  # the control cycle copies a template for each pool and each worker
MAX_ENTRIES = 32  # of a selector or a map of resources
ONLY_THROUGH_GPUS = "GPUs are asked for with the field gpus, and slices with mig, gpu_memory or shared."
BY_TIER = "A job's priority comes from its tier."
RESERVED_FIELDS = {
    "nodeName": "Fairway chooses the node. To narrow its choice, use a node selector.",
    "schedulingGates": "Fairway holds a job's pods until all of them can start.",
    "schedulerName": "Fairway chooses the node, and the cluster's own scheduler binds the pod.",
    **dict.fromkeys(("priority", "priorityClassName", "preemptionPolicy"), BY_TIER),
}
# What the API server fills in by itself, and so what a manifest that was read back from a cluster holds.
SERVER_DEFAULTS: tuple[Any, ...] = ("", 0, [], "default-scheduler", "PreemptLowerPriority")
IGNORED_METADATA = ("name", "generateName", "namespace", "creationTimestamp")  # of a template, by Kubernetes too
TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels")


def check_template(
    data: Any, *, whole: bool = False, by_admin: bool = False, declared: Collection[str] = ()
) -> dict[str, Any]:
    """Returns a pod template typed and without nulls, or raises Invalid with paths that start at the template.

    A `whole` template has containers with images, and names its own GPUs; any other is a layer, which may not.
    An admin's may claim devices. `declared` are the pools' own names for GPUs.
    """
    if (size := _size(data)) > MAX_VALUES:
        raise Invalid({"": f"This pod has {size:,} values, and the limit is {MAX_VALUES:,}."})
    template: dict[str, Any] = _without_nulls(resolve_scalars(data))
    TEMPLATE(template, "")
    for name in IGNORED_METADATA:
        template.get("metadata", {}).pop(name, None)
    spec = template.get("spec", {})
    for name in RESERVED_FIELDS:
        if spec.get(name) in SERVER_DEFAULTS:
            del spec[name]
    if problems := dict(islice(_problems(template, whole, by_admin, declared), MAX_PROBLEMS)):
        raise Invalid(problems)
    return template


def containers_in(spec: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each container and init container of a pod spec, with its path from the template."""
    for kind in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(kind, ())):
            yield f"spec.{kind}.{index}", container


def is_within(path: str, folder: str) -> bool:
    """Whether a path in a container is this folder or lies below it. A relative one starts at the root."""
    path, folder = (posixpath.normpath("/" + each.lstrip("/")) for each in (path, folder))
    return posixpath.commonpath([path, folder]) == folder


def _size(value: Any) -> int:
    """Returns the number of mappings, lists and scalars in a value."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, inner))


def _without_nulls(value: Any, key: str = "") -> Any:
    """Drops each null field, as the API server does. In a map of text it reads a null as empty."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: inner for name, inner in value.items() if inner is not None or key in TEXT_MAPS}
    return {name: "" if inner is None else _without_nulls(inner, name) for name, inner in kept.items()}


def _problems(template: dict[str, Any], whole: bool, by_admin: bool, declared: Collection[str]) -> Problems:
    spec = template.get("spec", {})
    for name in (name for name in template if name not in TEMPLATE.shapes):
        parent = "metadata" if name in ("labels", "annotations") else "spec"
        yield name, f"A pod has only metadata and spec. Did you mean {parent}.{name[:100]}?"
    yield from _metadata_problems(template.get("metadata", {}))
    for name, reason in RESERVED_FIELDS.items():
        if name in spec:
            yield f"spec.{name}", f"{name} is reserved. {reason}"
    if spec.get("resourceClaims") and not by_admin:
        yield "spec.resourceClaims", f"A claim could take GPUs that nobody is charged for. {ONLY_THROUGH_GPUS}"
    if whole and not spec.get("containers"):
        yield "spec.containers", "A pod needs a container."
    for index, volume in enumerate(spec.get("volumes", ())):
        if volume["name"] in RESERVED_VOLUMES:
            yield f"spec.volumes.{index}.name", f"{volume['name']} is reserved for a volume of Fairway's own."
    yield from _placement_problems(spec)
    for path, container in containers_in(spec):
        if whole and not container.get("image"):
            yield f"{path}.image", f"The container {container['name'][:100]} needs an image."
        yield from _container_problems(container, path)
    for path, holder in (("spec", spec), *containers_in(spec)):
        yield from _resource_problems(holder.get("resources", {}), f"{path}.resources", whole, declared)
    yield from _token_secrets(spec, "spec")


def _metadata_problems(metadata: dict[str, Any]) -> Problems:
    for kind, entries in metadata.items():
        if kind not in ("labels", "annotations"):
            yield f"metadata.{kind}", "A pod's metadata takes only labels and annotations."
            continue
        for key in entries:
            if len(key) > 317 or not re.fullmatch(LABEL_KEY, key if kind == "labels" else key.lower()):
                yield f"metadata.{kind}.{key}", "This is not a Kubernetes label key, such as example.com/project."
            elif re.fullmatch(RESERVED_LABEL, key):
                yield f"metadata.{kind}.{key}", f"{key} is reserved: Fairway and the cluster's queue set it."


def _placement_problems(spec: dict[str, Any]) -> Problems:
    """Yields the rules that depend on where other pods are, which the engine does not follow."""
    affinity = spec.get("affinity", {})
    if affinity.get("podAffinity", {}).get(REQUIRED):
        problem = "Fairway cannot place pods by required pod affinity. To keep a job's workers together, use topology."
        yield f"spec.affinity.podAffinity.{REQUIRED}", problem
    for index, term in enumerate(affinity.get("podAntiAffinity", {}).get(REQUIRED, ())):
        if term["topologyKey"] != HOSTNAME:
            problem = "Fairway can keep a job's workers apart only by node, with kubernetes.io/hostname."
            yield f"spec.affinity.podAntiAffinity.{REQUIRED}.{index}.topologyKey", problem
    for index, constraint in enumerate(spec.get("topologySpreadConstraints", ())):
        if constraint.get("whenUnsatisfiable") != "ScheduleAnyway":
            problem = "Fairway packs a job's workers, and cannot promise a spread. Only ScheduleAnyway is accepted."
            yield f"spec.topologySpreadConstraints.{index}.whenUnsatisfiable", problem
    required = affinity.get("nodeAffinity", {}).get(REQUIRED, {})
    for index, term in enumerate(required.get("nodeSelectorTerms", ())):
        path = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms.{index}"
        if term.keys() - {"matchExpressions", "matchFields"} or not any(term.values()):
            yield path, "A term has matchExpressions, matchFields or both, and nothing else."
        elif any(test["key"] != "metadata.name" for test in term.get("matchFields", ())):
            yield f"{path}.matchFields", "The only field of a node that can be matched is metadata.name."
    if required and not required["nodeSelectorTerms"]:
        yield f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms", "Without a term, no node would match."


def _container_problems(container: dict[str, Any], path: str) -> Problems:
    for index, variable in enumerate(container.get("env", ())):
        hides_gpus = variable["name"] in HOST_VARIABLES and variable.get("value") in ("none", "void")
        if (reason := why_reserved(variable["name"])) and not hides_gpus:
            yield f"{path}.env.{index}.name", reason
    for index, mount in enumerate(container.get("volumeMounts", ())):
        if is_within(mount["mountPath"], NOTICE_DIR):
            yield f"{path}.volumeMounts.{index}.mountPath", f"{NOTICE_DIR} is reserved for the notice file."


def _resource_problems(resources: dict[str, Any], path: str, whole: bool, declared: Collection[str]) -> Problems:
    for kind in resources:
        if kind not in ("requests", "limits", "claims"):
            yield f"{path}.{kind}", f"Resources go under requests or limits, as in limits.{kind[:100]}."
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for kind, quantities in (("requests", requests), ("limits", limits)):
        for name, text in quantities.items():
            if not whole and is_accelerator(name, declared):
                yield f"{path}.{kind}.{name}", ONLY_THROUGH_GPUS
            elif problem := _why_invalid(name, text):
                yield f"{path}.{kind}.{name}", problem
    for name, text in requests.items():
        scale = 1000 if name == "cpu" else 1
        request, limit = parse_quantity(text, scale), parse_quantity(limits.get(name, text), scale)
        if request > limit:
            yield f"{path}.requests.{name}", f"The request of {text} is more than the limit of {limits[name]}."
        elif request < limit and name not in ("cpu", "memory", "ephemeral-storage"):
            yield f"{path}.requests.{name}", f"The request of {text} must equal the limit of {limits[name]}."


def _why_invalid(resource: str, quantity: str) -> str:
    """Returns why a pod cannot ask for this much of a resource, or "" if it can."""
    native = re.fullmatch("cpu|memory|ephemeral-storage|hugepages-[0-9]{1,9}[KMG]i", resource)
    if not native and not ("/" in resource and len(resource) <= 317 and re.fullmatch(LABEL_KEY, resource)):
        return "This is not the name of a resource, such as hugepages-2Mi or vpc.amazonaws.com/efa."
    try:
        is_fraction = parse_quantity(quantity, 1000) % 1000 and parse_quantity(quantity) < 2**40
    except ValueError as error:
        return str(error)
    return f"{resource} is counted in whole numbers." if is_fraction and not native else ""


def _token_secrets(value: Any, path: str) -> Problems:
    """Yields each mention of an attempt's Secret. A pod can name a Secret in a dozen places, so all of it is read."""
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            yield from _token_secrets(inner, join_path(path, step))
        elif step in ("name", "secretName") and is_run_name(str(inner)):
            yield join_path(path, step), "This holds the token of another attempt."


@extend_schema_field({"type": "object", "additionalProperties": {}})
class PodLayer(serializers.Field[dict[str, Any], Any, dict[str, Any], Any]):
    """Part of a PodTemplateSpec, in which the main container is named `worker`."""

    def __init__(self, *, by_admin: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.by_admin = by_admin

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        try:
            template = check_template(data, by_admin=self.by_admin)
        except Invalid as error:
            raise serializers.ValidationError(error.problems.get("") or dict(error.problems)) from None
        if problems := small_sizes_in(template):
            raise serializers.ValidationError({".".join(map(str, path)): text for path, text in problems.items()})
        return template

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value


@extend_schema_field({"type": "object", "additionalProperties": {"type": "string"}})
class TextMap(serializers.Field[dict[str, str], Any, dict[str, str], Any]):
    """A short map from names to text, whose entries a subclass checks."""

    example: str

    def why_invalid(self, name: str, text: str) -> str:
        raise NotImplementedError

    def to_internal_value(self, data: Any) -> dict[str, str]:
        if not isinstance(data, dict) or not all(isinstance(value, str | int | float) for value in data.values()):
            raise serializers.ValidationError(f"Give names with a value each, such as {self.example}.")
        if len(data) > MAX_ENTRIES:
            raise serializers.ValidationError(f"This has {len(data):,} entries, and the limit is {MAX_ENTRIES}.")
        entries: dict[str, str] = resolve_scalars(data, as_text=True)
        if problems := {name: why for name, text in entries.items() if (why := self.why_invalid(name, text))}:
            raise serializers.ValidationError(problems)
        return entries

    def to_representation(self, value: dict[str, str]) -> dict[str, str]:
        return value


class Quantities(TextMap):
    """Kubernetes quantities by resource name, kept as text. GPUs are refused, and so is each name in `refused`."""

    example = "{hugepages-2Mi: 5Gi}"

    def __init__(self, *, refused: Mapping[str, str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.refused = refused or {}  # the reason, by name

    def why_invalid(self, name: str, text: str) -> str:
        if is_accelerator(name) or name in ("gpu", "gpus"):
            return ONLY_THROUGH_GPUS
        return self.refused.get(name) or _why_invalid(name, text) or why_quantity_too_small(name, text)


class NodeLabels(TextMap):
    """Labels of a node, or those that a node must have."""

    example = "{topology.kubernetes.io/zone: east-1a}"

    def why_invalid(self, name: str, text: str) -> str:
        if len(name) > 317 or not re.fullmatch(LABEL_KEY, name):
            return "This is not a Kubernetes label key, such as topology.kubernetes.io/zone."
        if text and not re.fullmatch(LABEL_VALUE, text):
            return "Use at most 63 letters, digits, dots, hyphens and underscores, as in a Kubernetes label."
        return ""
