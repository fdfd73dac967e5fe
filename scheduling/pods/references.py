"""Finds the objects in its namespace without which a pod cannot start."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from scheduling.pods import Manifest

CLAIM, SECRET, CONFIG_MAP, SERVICE_ACCOUNT = "PersistentVolumeClaim", "Secret", "ConfigMap", "ServiceAccount"
ROOT_CERTIFICATE = "kube-root-ca.crt"  # the ConfigMap that Kubernetes itself writes, and mounts in a pod that exists


class Reference(NamedTuple):
    """An object that a pod needs."""

    kind: str
    name: str
    key: str = ""  # one that a Secret or a ConfigMap must have


def references(spec: Manifest) -> list[Reference]:
    """Returns what a pod spec refers to and does not mark as optional, in order and without repeats.

    Image pull secrets are left out, as the kubelet pulls without one that is missing.
    """
    found = [Reference(SERVICE_ACCOUNT, str(spec.get("serviceAccountName") or spec.get("serviceAccount") or ""))]
    for volume in _items(spec, "volumes"):
        found += _required(CLAIM, volume.get("persistentVolumeClaim"), "claimName")
        found += _required(SECRET, volume.get("secret"), "secretName")
        found += _required(CONFIG_MAP, volume.get("configMap"))
        for source in _items(volume.get("projected"), "sources"):
            found += [*_required(SECRET, source.get("secret")), *_required(CONFIG_MAP, source.get("configMap"))]
    for container in (*_items(spec, "initContainers"), *_items(spec, "containers")):
        for source in _items(container, "envFrom"):
            found += [*_required(SECRET, source.get("secretRef")), *_required(CONFIG_MAP, source.get("configMapRef"))]
        for variable in _items(container, "env"):
            if isinstance(source := variable.get("valueFrom", {}), dict):
                found += _required(SECRET, source.get("secretKeyRef"))
                found += _required(CONFIG_MAP, source.get("configMapKeyRef"))
    return [reference for reference in dict.fromkeys(found) if reference.name not in ("", ROOT_CERTIFICATE)]


def _required(kind: str, source: Any, name_field: str = "name") -> Iterator[Reference]:
    """Yields the references that one volume source or variable source makes, unless it is optional."""
    if isinstance(source, dict) and not source.get("optional"):
        keys = [holder["key"] for holder in (source, *_items(source, "items")) if holder.get("key")]
        yield from (Reference(kind, str(source.get(name_field) or ""), str(key)) for key in keys or [""])


def _items(holder: Any, field: str) -> list[Manifest]:
    """Returns the mappings in a list. Whatever has another shape is left for the API server to refuse."""
    items = holder.get(field) if isinstance(holder, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
