"""What a cluster holds of the kinds that Fairway applies, and how that differs from what is wanted."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress

from kubernetes.utils import parse_quantity

from scheduling.clusters.kubernetes.client import api as kinds
from scheduling.clusters.kubernetes.client.api import Api, Kind, get_kind
from scheduling.clusters.kubernetes.client.connection import NotAllowed, NotFound, Refused
from scheduling.clusters.kubernetes.client.objects import get_label, is_deleting
from scheduling.manifests.names import DIGEST, OWNER, Manifest

Address = tuple[str, str]  # namespace and name

# Each in the order in which it is pruned. A Namespace never is: it holds a team's volumes.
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
    """Lists each kind once, when it is first asked for."""

    def __init__(self, api: Api, owner: str, wanted: Iterable[Manifest] = ()) -> None:
        self.api, self.owner = api, owner
        self.wanted = {(get_kind(manifest), get_address(manifest)) for manifest in wanted}
        self._listed: dict[Kind, dict[Address, Manifest]] = {}

    def of(self, kind: Kind) -> dict[Address, Manifest]:
        if kind not in self._listed:
            try:
                self._listed[kind] = {get_address(obj): obj for obj in self.api.list(kind)}
            except NotFound:
                maker = next((name for name in ("Kueue", "Volcano") if name.lower() in kind.api_version), "it")
                raise Refused(f"The cluster has no {kind.name} in {kind.api_version}. Is {maker} installed?") from None
        return self._listed[kind]

    def current(self, manifest: Manifest) -> Manifest | None:
        """Raises Refused if what is there under its name may not be written."""
        obj = self.of(get_kind(manifest)).get(get_address(manifest))
        if obj and get_label(obj, OWNER) != self.owner:
            raise Refused(
                f"{describe_object(obj)} exists and is not Fairway's. To hand it over, label it {OWNER}={self.owner}."
            )
        if obj and is_deleting(obj):
            raise Refused(f"{describe_object(obj)} is being deleted, and will be created again once it has gone.")
        return obj

    def leftovers(self, *of_kinds: Kind) -> list[Manifest]:
        """Fairway's own objects that are not wanted, including those of a queueing that the cluster once had."""
        return [
            obj
            for kind in of_kinds
            for place, obj in self._if_readable(kind).items()
            if get_label(obj, OWNER) == self.owner and (kind, place) not in self.wanted and not is_deleting(obj)
        ]

    def delete(self, obj: Manifest) -> None:
        self.api.delete(obj)
        del self.of(get_kind(obj))[get_address(obj)]

    def forget(self, kind: Kind) -> None:
        """Has the kind listed again when it is next asked for."""
        self._listed.pop(kind, None)

    def _if_readable(self, kind: Kind) -> dict[Address, Manifest]:
        with suppress(Refused, NotAllowed):
            return self.of(kind)
        return {}


def get_address(obj: Manifest) -> Address:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def describe_object(obj: Manifest) -> str:
    return f"The {obj['kind']} {'/'.join(filter(None, get_address(obj)))}"


def needs_replacing(current: Manifest, wanted: Manifest) -> bool:
    fixed = IMMUTABLE.get(get_kind(wanted))
    return fixed is not None and fixed(current) != fixed(wanted)


def with_digest(manifest: Manifest) -> Manifest:
    """The digest reveals a field that is no longer wanted, which comparing the wanted fields would miss."""
    digest = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
    annotations = {**manifest["metadata"].get("annotations", {}), DIGEST: digest}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


def project_onto(current: Manifest | None, wanted: Manifest) -> object:
    """`current` in the terms of `wanted`, to which it is equal unless it has drifted.

    What the server or others have added is left out, except where it changes the meaning: in a list, or in a guard.
    """
    seen = _project(current, wanted, exact=False)
    if current and isinstance(seen, dict) and get_kind(wanted) in EXACT:
        seen["spec"] = _project(current["spec"], wanted["spec"], exact=True)
    return seen


def _project(current: object, wanted: object, *, exact: bool) -> object:
    if isinstance(current, dict) and isinstance(wanted, dict):
        kept = {key: _project(current[key], value, exact=exact) for key, value in wanted.items() if key in current}
        return {**kept, **{key: value for key, value in current.items() if exact and key not in kept}}
    if isinstance(current, list) and isinstance(wanted, list):
        return [_project(*pair, exact=True) for pair in zip(current, wanted, strict=False)] + current[len(wanted) :]
    if current != wanted and isinstance(current, str | int) and isinstance(wanted, str | int):
        with suppress(ValueError):  # the server writes 1024Gi as 1Ti
            if parse_quantity(current) == parse_quantity(wanted):  # type: ignore[no-untyped-call]
                return wanted
    return current
