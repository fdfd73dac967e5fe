"""Merges one pod template into another, much as `kubectl patch` does."""

from copy import deepcopy
from itertools import product
from typing import Any

from scheduling.pods import Manifest

# Lists whose items are merged with the item that has the same values under these keys.
MERGE_KEYS = {
    **dict.fromkeys(
        ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "resourceClaims", "claims", "sysctls"),
        ("name",),
    ),
    "schedulingGates": ("name",),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "ports": ("containerPort", "protocol"),
    "hostAliases": ("ip",),
}
# Of those, the ones whose items hold one of several alternatives, which a merge would combine into an invalid one.
REPLACED_WHOLE = {"env", "volumes", "volumeMounts"}
# Lists to which a layer adds, so that it never takes away what the layer below asked for.
APPENDED = {
    "tolerations",
    "matchExpressions",
    "matchFields",
    "envFrom",
    "add",
    "drop",
    "supplementalGroups",
    "readinessGates",
    "topologySpreadConstraints",
}
NETWORKS = "k8s.v1.cni.cncf.io/networks"


def merged(base: Manifest, *layers: Manifest) -> Manifest:
    """Returns a copy of `base` with each layer applied in turn. Where two disagree, the later one wins."""
    result = base
    for layer in layers:
        result = _merge("", result, layer)
    return deepcopy(result)


def _merge(key: str, below: Any, above: Any) -> Any:
    """Merges two values of the field `key`, in a way that depends on that name."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: _merge(name, below.get(name), value) for name, value in above.items()}
    if isinstance(below, list) and isinstance(above, list):
        return _merge_lists(key, below, above)
    are_text = isinstance(below, str) and isinstance(above, str)
    if key == NETWORKS and are_text and below and above and "[" not in below + above:  # Multus also takes a JSON list
        return ",".join(dict.fromkeys(name.strip() for name in f"{below},{above}".split(",")))
    return below if above is None else above


def _merge_lists(key: str, below: list[Any], above: list[Any]) -> list[Any]:
    # A misplaced field can have one of these names and any content. The API server will refuse it.
    are_mappings = all(isinstance(item, dict) for item in (*below, *above))
    if key in MERGE_KEYS and are_mappings:
        return _merge_by_key(key, below, above)
    if key == "nodeSelectorTerms" and are_mappings and below and above:
        # Terms are alternatives, and a node must satisfy both layers.
        return [_intersect_terms(first, second) for first, second in product(below, above)]
    if key in APPENDED or key.endswith("DuringSchedulingIgnoredDuringExecution"):
        return [*below, *(item for item in above if item not in below)]
    return above


def _merge_by_key(key: str, below: list[Manifest], above: list[Manifest]) -> list[Manifest]:
    def identity(item: Manifest) -> tuple[Any, ...]:
        return tuple(str(item.get(name, "TCP" if name == "protocol" else None)) for name in MERGE_KEYS[key])

    result, places = list(below), {identity(item): index for index, item in enumerate(below)}
    for item in above:
        if (index := places.get(identity(item))) is None:
            result.append(item)
        else:
            result[index] = item if key in REPLACED_WHOLE else _merge("", result[index], item)
    return result


def _intersect_terms(first: Manifest, second: Manifest) -> Manifest:
    """Returns the node selector term that requires both of these."""
    return first | {kind: _merge(kind, first.get(kind), tests) for kind, tests in second.items()}
