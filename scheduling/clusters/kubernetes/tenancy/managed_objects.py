"""Compares the tenancy objects that a cluster holds with the desired ones."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from kubernetes.utils import parse_quantity

from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.connection import NotAllowed, Refused
from scheduling.clusters.kubernetes.client.kinds import Kind, get_kind
from scheduling.clusters.kubernetes.client.lister import cache_api_lists
from scheduling.clusters.kubernetes.client.objects import describe_object, get_address, get_label, is_deleting
from scheduling.manifests.names import DIGEST, OWNER
from scheduling.pods import Manifest

# The kinds that are pruned, in that order. A Namespace never is, since it holds a team's volumes.
ACCESS = (kinds.ROLE_BINDINGS, kinds.ROLES)
GUARDS = (kinds.RESOURCE_QUOTAS, kinds.LIMIT_RANGES, kinds.NETWORK_POLICIES)
QUEUES = (kinds.LOCAL_QUEUES, kinds.CLUSTER_QUEUES, kinds.VOLCANO_QUEUES)
USED_BY_QUEUES = (kinds.COHORTS, kinds.FLAVORS, kinds.ADMISSION_CHECKS, kinds.WORKLOAD_PRIORITIES)
STANDALONE = (kinds.HYPERNODES, kinds.POLICY_BINDINGS, kinds.POLICIES, kinds.PRIORITY_CLASSES)
PRUNED = (*ACCESS, *GUARDS, *QUEUES, *USED_BY_QUEUES, *STANDALONE)
EXACT = (*GUARDS, kinds.POLICIES, kinds.POLICY_BINDINGS)  # one added selector would switch such an object off

IMMUTABLE: dict[Kind, Callable[[Manifest], object]] = {
    kinds.PRIORITY_CLASSES: lambda obj: (obj["value"], obj.get("preemptionPolicy")),
    kinds.LOCAL_QUEUES: lambda obj: obj["spec"].get("clusterQueue"),
    kinds.ROLE_BINDINGS: lambda obj: obj["roleRef"],
}


class ManagedObjects:
    """Compares a cluster's objects with the manifests that one portal wants there."""

    def __init__(self, api: Api, owner: str, desired: Iterable[Manifest] = ()) -> None:
        self.api, self.owner, self.lister = api, owner, cache_api_lists(api)
        self._desired = {(get_kind(manifest), get_address(manifest)) for manifest in desired}

    def get_current(self, manifest: Manifest) -> Manifest | None:
        """Returns the object that has this manifest's kind and name. Raises Refused if Fairway may not write it."""
        namespace, name = get_address(manifest)
        obj = self.lister.get(get_kind(manifest), name, namespace)
        if obj and get_label(obj, OWNER) != self.owner:
            raise Refused(
                f"{describe_object(obj)} exists and is not Fairway's. To hand it over, label it {OWNER}={self.owner}."
            )
        if obj and is_deleting(obj):
            raise Refused(f"{describe_object(obj)} is being deleted, and will be created again once it has gone.")
        return obj

    def list_obsolete(self, *of_kinds: Kind) -> list[Manifest]:
        """Returns Fairway's own objects that are not desired, which is all of them if no manifests were given.

        A kind that cannot be listed counts as empty, since it may belong to a queueing that the cluster does not have.
        """
        return [
            obj
            for kind in of_kinds
            for obj in self._list_if_readable(kind)
            if get_label(obj, OWNER) == self.owner
            and (kind, get_address(obj)) not in self._desired
            and not is_deleting(obj)
        ]

    def apply(self, manifest: Manifest) -> Manifest:
        applied = self.api.apply(manifest)
        self.lister.store(get_kind(manifest), get_address(manifest), applied)
        return applied

    def delete(self, obj: Manifest) -> None:
        self.api.delete(obj)
        self.lister.remove(obj)

    def _list_if_readable(self, kind: Kind) -> Sequence[Manifest]:
        with suppress(Refused, NotAllowed):
            return self.lister.list(kind)
        return ()


def needs_replacing(current: Manifest, desired: Manifest) -> bool:
    """Whether an object differs from its manifest in an immutable field, so that it must be created again."""
    fixed = IMMUTABLE.get(get_kind(desired))
    return fixed is not None and fixed(current) != fixed(desired)


def with_digest(manifest: Manifest) -> Manifest:
    """Returns a manifest with its digest in an annotation.

    The digest reveals a field that is no longer desired, which comparing only the desired fields would miss.
    """
    digest = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
    annotations = {**manifest["metadata"].get("annotations", {}), DIGEST: digest}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


def project_onto(current: Manifest | None, desired: Manifest) -> object:
    """Returns the fields of `current` that `desired` has, which equal `desired` unless the object has drifted.

    Fields that the server or others have added are left out, except where they change the meaning: in a list, or in the
    spec of an EXACT kind.
    """
    seen = _project(current, desired, exact=False)
    if current and isinstance(seen, dict) and get_kind(desired) in EXACT:
        seen["spec"] = _project(current["spec"], desired["spec"], exact=True)
    return seen


def _project(current: object, desired: object, *, exact: bool) -> object:
    if isinstance(current, dict) and isinstance(desired, dict):
        kept = {key: _project(current[key], value, exact=exact) for key, value in desired.items() if key in current}
        return {**kept, **{key: value for key, value in current.items() if exact and key not in kept}}
    if isinstance(current, list) and isinstance(desired, list):
        return [_project(*pair, exact=True) for pair in zip(current, desired, strict=False)] + current[len(desired) :]
    if current != desired and isinstance(current, str | int) and isinstance(desired, str | int):
        with suppress(ValueError):  # the server writes 1024Gi as 1Ti
            if parse_quantity(current) == parse_quantity(desired):  # type: ignore[no-untyped-call]
                return desired
    return current
