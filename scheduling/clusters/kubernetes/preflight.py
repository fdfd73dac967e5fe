"""The `PreflightClient` protocol on Kubernetes: looks up and creates the objects that a job's pods depend on."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from scheduling.clusters.capabilities import Lookup
from scheduling.clusters.kubernetes.client.api import FIELD_MANAGER, MERGE, Api
from scheduling.clusters.kubernetes.client.connection import NotAllowed, NotFound, Refused
from scheduling.clusters.kubernetes.client.kinds import (
    CLUSTER_TRAINING_RUNTIMES,
    CONFIG_MAPS,
    LIMIT_RANGES,
    OPERATOR_OBJECTS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STORAGE_CLASSES,
    TRAINING_RUNTIMES,
    VOLUME_CLAIMS,
    VOLUMES,
)
from scheduling.clusters.kubernetes.client.objects import get_annotation, get_label, holds_resources, is_deleting
from scheduling.manifests.names import JOB, PREFIX
from scheduling.pods import Manifest
from scheduling.pods.companions import as_stored, compute_digest
from scheduling.pods.kinds import JOB_KINDS, TRAIN_JOB, JobKind
from scheduling.pods.references import CLAIM, Reference, references
from scheduling.pods.requests import parse_amounts

KINDS = {kind.name: kind for kind in (CONFIG_MAPS, SECRETS, SERVICES, SERVICE_ACCOUNTS, VOLUME_CLAIMS)}

DATA_FIELDS = ("data", "binaryData")  # of a ConfigMap or a Secret
COMPANION = PREFIX + "companion"  # an annotation: the digest of the manifest that Fairway last wrote
SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
# kube-scheduler keeps a pod to the zones that these labels of its volume list, with "__" between them.
ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class KubernetesPreflight:
    """Serves one round of preflight checks, in which it reads each object once."""

    def __init__(self, api: Api) -> None:
        self._api, self._get = api, cache(api.get)
        self._pods_in = cache(lambda namespace: list(api.list(PODS, namespace)))

    def look_up(self, namespace: str, reference: Reference, restarting: int | None = None) -> Lookup:
        title = f"The {reference.kind} {reference.name}"
        try:
            found = self._get(KINDS[reference.kind], reference.name, namespace)
            if found is None:
                return Lookup(f"{title} does not exist in the namespace {namespace}.")
            if reference.key and reference.key not in (found.get("data") or {}) | (found.get("binaryData") or {}):
                return Lookup(f"{title} has no key {reference.key}.")
            return self._claim(found, title, restarting) if reference.kind == CLAIM else Lookup()
        except NotAllowed:  # the doctor reports the missing right, and the kubelet checks the object anyway
            return Lookup()
        except Refused as refusal:
            return Lookup(f"{title} cannot be read: {refusal}")

    def provide(self, namespace: str, companion: Manifest, *, dry_run: bool = False) -> str:
        kind, meta, digest = KINDS[companion["kind"]], companion["metadata"], compute_digest(companion)
        companion, found = as_stored(companion), self._api.get(kind, meta["name"], namespace)
        # A claim holds data, so one that exists is used as it is.
        if found and (
            kind is VOLUME_CLAIMS or get_annotation(found, COMPANION) == digest or _has_same_contents(found, companion)
        ):
            return ""
        title = f"The {kind.name} {meta['name']}"
        if found and not get_annotation(found, COMPANION):
            return f"{title} exists with other contents, and Fairway did not make it. Rename it, or leave it out."
        annotations = {**(meta.get("annotations") or {}), COMPANION: digest}
        desired = companion | {"metadata": meta | {"namespace": namespace, "annotations": annotations}}
        query = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", "dryRun": "All" * dry_run}
        try:
            if found:
                self._api.connection.request(
                    "PATCH", kind.path(namespace, meta["name"]), query, _build_replacing_patch(found, desired), MERGE
                )
            else:
                self._api.connection.request("POST", kind.path(namespace), query, desired)
        except Refused as refusal:
            return f"{title} was refused: {refusal}"
        return ""

    def catalog(self) -> tuple[list[str], list[Manifest]]:
        kinds = ["/".join(key) for key, kind in JOB_KINDS.items() if not kind.operator or self._serves(kind)]
        return kinds, list(self._runtimes()) if self._serves(TRAIN_JOB) else []

    def pod_maximums(self) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = {}
        for limit_range in self._api.list(LIMIT_RANGES):
            for limit in limit_range["spec"].get("limits") or ():
                for name, most in parse_amounts(limit.get("max", {})).items():
                    if name in ("cpu", "memory"):
                        there = found.setdefault(limit_range["metadata"]["namespace"], {})
                        there[name] = min(most, there.get(name, most))
        return found

    def _serves(self, kind: JobKind) -> bool:
        return OPERATOR_OBJECTS[kind].is_listed_in(self._api.discover(kind.api_version))

    def _runtimes(self) -> Iterator[Manifest]:
        """Yields the training runtimes, with only their identity, labels and spec."""
        for kind in (CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES):
            with suppress(NotFound, NotAllowed):
                for found in self._api.list(kind):
                    meta = {
                        key: found["metadata"][key]
                        for key in ("name", "namespace", "labels")
                        if key in found["metadata"]
                    }
                    yield {"apiVersion": kind.api_version, "kind": kind.name, "metadata": meta, "spec": found["spec"]}

    def _claim(self, claim: Manifest, title: str, restarting: int | None) -> Lookup:
        """Returns whether a PersistentVolumeClaim can be used, and on which nodes."""
        if is_deleting(claim):
            return Lookup(f"{title} is being deleted.")
        if name := claim["spec"].get("volumeName"):
            if (volume := self._get(VOLUMES, name, "")) is None:
                return Lookup(f"{title} has lost its volume {name}.")
            is_disk = "csi" in volume["spec"] and not SHARED_MODES & set(volume["spec"]["accessModes"])
            in_use = self._attached_to(claim, restarting) if is_disk else ()
            return Lookup(node_terms=[*_list_node_terms(volume), *in_use], is_on_one_node=is_disk)
        class_name = claim["spec"].get("storageClassName")
        storage_class = self._get(STORAGE_CLASSES, class_name, "") if class_name else None
        if class_name and storage_class is None:
            return Lookup(f"{title} has no volume, and its StorageClass {class_name} does not exist.")
        if storage_class is None or storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            return Lookup(f"{title} is not bound to a volume yet.")
        allowed = [
            {"matchExpressions": [test | {"operator": "In"} for test in term.get("matchLabelExpressions", ())]}
            for term in storage_class.get("allowedTopologies") or ()
        ]
        is_disk = not SHARED_MODES & set(claim["spec"]["accessModes"])
        return Lookup(node_terms=[allowed] if allowed else [], is_on_one_node=is_disk)

    def _attached_to(self, claim: Manifest, restarting: int | None) -> Iterator[list[Manifest]]:
        """Yields a node selector term for the node to which a claim's volume is attached, if a pod is using it."""
        used, pods = Reference(CLAIM, claim["metadata"]["name"]), self._pods_in(claim["metadata"]["namespace"])
        staying = (pod for pod in pods if holds_resources(pod) and get_label(pod, JOB) != str(restarting))
        if nodes := {pod["spec"]["nodeName"] for pod in staying if used in references(pod["spec"])}:
            yield [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": sorted(nodes)}]}]


def _list_node_terms(volume: Manifest) -> Iterator[list[Manifest]]:
    """Yields the lists of node selector terms that a PersistentVolume's affinity and zone labels imply."""
    if required := volume["spec"].get("nodeAffinity", {}).get("required"):
        yield required["nodeSelectorTerms"]
    for key in ZONE_LABELS:
        if zones := volume["metadata"].get("labels", {}).get(key):
            in_zone = {"key": key, "operator": "In", "values": zones.split("__")}
            yield [{"matchExpressions": [in_zone]}, {"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]}]


def _has_same_contents(found: Manifest, desired: Manifest) -> bool:
    """Whether an object has these contents, as after a `kubectl apply` of the same file.

    The API server adds fields of its own, but no keys: one too many would be a variable or a file in the job's pods.
    """
    has_same_keys = all((found.get(name) or {}).keys() == (desired.get(name) or {}).keys() for name in DATA_FIELDS)
    return has_same_keys and _is_subset(desired | {"metadata": {}}, found)


def _is_subset(desired: object, found: object) -> bool:
    if isinstance(desired, dict) and isinstance(found, dict):
        return all(_is_subset(value, found.get(key)) for key, value in desired.items())
    if isinstance(desired, list) and isinstance(found, list):
        return len(desired) == len(found) and all(map(_is_subset, desired, found))
    return desired == found


def _build_replacing_patch(found: Manifest, desired: Manifest) -> Manifest:
    """Returns a merge patch that also removes the keys that the new version of a ConfigMap or a Secret lacks."""
    fields = [field for field in DATA_FIELDS if field in found]
    return desired | {field: dict.fromkeys(found[field]) | (desired.get(field) or {}) for field in fields}
