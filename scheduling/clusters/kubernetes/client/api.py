"""The kinds of object that Fairway deals in, and what it does with them, as plain JSON."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from scheduling.clusters.kubernetes.client.connection import Conflict, Connection, NotFound, classify_error
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests import autoscaling
from scheduling.manifests.names import Manifest
from scheduling.manifests.tenancy import kueue, policies, volcano
from scheduling.manifests.workload import dra
from scheduling.pods.kinds import KUBECTL_KINDS, OPERATOR_KINDS, TRAIN_JOB

PAGE_SIZE = 500
FIELD_MANAGER = "fairway"
WATCH_S = 30  # the server ends each watch this soon, so a longer silence means that the connection is dead

APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}{item}"


_KINDS: dict[tuple[str, str], Kind] = {}


def _register_kind(api_version: str, name: str, plural: str = "") -> Kind:
    return _KINDS.setdefault((api_version, name), Kind(api_version, name, plural or f"{name.lower()}s"))


NODES = _register_kind("v1", "Node")
NAMESPACES = _register_kind("v1", "Namespace")
PODS = _register_kind("v1", "Pod")
EVENTS = _register_kind("v1", "Event")
CONFIG_MAPS = _register_kind("v1", "ConfigMap")
SECRETS = _register_kind("v1", "Secret")
SERVICES = _register_kind("v1", "Service")
VOLUME_CLAIMS = _register_kind("v1", "PersistentVolumeClaim")
LIMIT_RANGES = _register_kind("v1", "LimitRange")
RESOURCE_QUOTAS = _register_kind("v1", "ResourceQuota")
JOBS = _register_kind("batch/v1", "Job")
DISRUPTION_BUDGETS = _register_kind("policy/v1", "PodDisruptionBudget")
PRIORITY_CLASSES = _register_kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
NETWORK_POLICIES = _register_kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLES = _register_kind("rbac.authorization.k8s.io/v1", "Role")
ROLE_BINDINGS = _register_kind("rbac.authorization.k8s.io/v1", "RoleBinding")
POLICIES = _register_kind(policies.API_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = _register_kind(policies.API_VERSION, "ValidatingAdmissionPolicyBinding")

CLUSTER_POLICIES = _register_kind("nvidia.com/v1", "ClusterPolicy", "clusterpolicies")

POD_TEMPLATES = _register_kind("v1", "PodTemplate")
PROVISIONING_REQUESTS = _register_kind(autoscaling.API_VERSION, "ProvisioningRequest")

DEVICE_CLASSES = _register_kind(dra.API_VERSION, "DeviceClass", "deviceclasses")
RESOURCE_SLICES = _register_kind(dra.API_VERSION, "ResourceSlice")
RESOURCE_CLAIMS = _register_kind(dra.API_VERSION, "ResourceClaim")
CLAIM_TEMPLATES = _register_kind(dra.API_VERSION, "ResourceClaimTemplate")
NODE_TOPOLOGIES = _register_kind("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")

ADMISSION_CHECKS = _register_kind(kueue.API_VERSION, "AdmissionCheck")
CLUSTER_QUEUES = _register_kind(kueue.API_VERSION, "ClusterQueue")
COHORTS = _register_kind(kueue.API_VERSION, "Cohort")
FLAVORS = _register_kind(kueue.API_VERSION, "ResourceFlavor")
LOCAL_QUEUES = _register_kind(kueue.API_VERSION, "LocalQueue")
WORKLOAD_PRIORITIES = _register_kind(kueue.API_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = _register_kind(kueue.API_VERSION, "Workload")

VOLCANO_QUEUES = _register_kind(volcano.API_VERSION, "Queue")
POD_GROUPS = _register_kind(volcano.API_VERSION, "PodGroup")
HYPERNODES = _register_kind(volcano.TOPOLOGY_VERSION, "HyperNode")

OPERATOR_OBJECTS = {kind: _register_kind(kind.api_version, kind.name, kind.plural) for kind in OPERATOR_KINDS}
TRAINING_RUNTIMES = _register_kind(TRAIN_JOB.api_version, "TrainingRuntime")

# What a person can make with kubectl and have the engine schedule.
ADOPTABLE = tuple(_register_kind(kind.api_version, kind.name, kind.plural) for kind in KUBECTL_KINDS)


def get_kind(obj: Manifest) -> Kind:
    return _KINDS[obj["apiVersion"], obj["kind"]]


def _get_path(obj: Manifest) -> str:
    return get_kind(obj).path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


class Api:
    def __init__(self, config: KubernetesConfig) -> None:
        self.connection = Connection(config)
        self._request = self.connection.request
        self._timeout_s = config.timeout_s

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        try:
            return self._request("GET", kind.path(namespace, name))
        except NotFound:
            return None

    def list(self, kind: Kind, namespace: str = "", *, labels: str = "", fields: str = "") -> Iterator[Manifest]:
        for items, _ in self.pages(kind, namespace, labels=labels, fields=fields):
            yield from items

    def pages(
        self, kind: Kind, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> Iterator[tuple[Iterator[Manifest], str]]:
        """Each page's objects, and the version of the whole list."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        while True:
            page = self._request("GET", kind.path(namespace), query)
            items = ({"apiVersion": kind.api_version, "kind": kind.name, **item} for item in page["items"])
            yield items, page["metadata"].get("resourceVersion", "")
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def watch(
        self, kind: Kind, version: str, *, labels: str = "", seconds: int | None = None
    ) -> Iterator[tuple[str, Manifest]]:
        """Each change since `version`, as its type and the object. It returns once the server has agreed."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds or WATCH_S)}
        query |= {"resourceVersion": version, "labelSelector": labels}
        return map(_parse_event, self.connection.stream(kind.path(), query, (seconds or WATCH_S) + self._timeout_s))

    def create(self, manifest: Manifest, *, dry_run: bool = False, strict: bool = False) -> Manifest:
        """Creates the object and returns it. With `strict`, an unknown field is refused and not dropped."""
        path = get_kind(manifest).path(manifest["metadata"].get("namespace", ""))
        query = {
            "fieldManager": FIELD_MANAGER,
            "dryRun": "All" if dry_run else "",
            "fieldValidation": "Strict" * strict,
        }
        return self._request("POST", path, query, manifest)

    def apply(self, manifest: Manifest, *, status: bool = False) -> Manifest:
        path = _get_path(manifest) + ("/status" if status else "")
        return self._request("PATCH", path, {"fieldManager": FIELD_MANAGER, "force": "true"}, manifest, APPLY)

    def patch(self, obj: Manifest, patch: Manifest | Sequence[Manifest], content_type: str = MERGE) -> bool:
        """Returns False, and does nothing, if the object has gone."""
        try:
            self._request("PATCH", _get_path(obj), {"fieldManager": FIELD_MANAGER}, patch, content_type)
        except NotFound:
            return False
        return True

    def patch_unless_changed(self, obj: Manifest, patch: Manifest) -> bool:
        """Patches the object only if it is still as it was read. Returns False if it has changed or gone."""
        meta = {**patch.get("metadata", {}), "resourceVersion": obj["metadata"]["resourceVersion"]}
        try:
            return self.patch(obj, {**patch, "metadata": meta})
        except Conflict:
            return False

    def delete(self, obj: Manifest, grace_s: int | None = None) -> None:
        """Deletes this very object, and not a later one of the same name."""
        options = {"preconditions": {"uid": obj["metadata"]["uid"]}, "gracePeriodSeconds": grace_s}
        with suppress(NotFound, Conflict):
            self._request("DELETE", _get_path(obj), body=options)

    def delete_all(
        self, kind: Kind, namespace: str, *, labels: str, fields: str = "", grace_s: int | None = None
    ) -> int:
        """Returns how many there were."""
        # By default a Job's pods would be orphaned, and run on.
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_s}
        query = {"labelSelector": labels, "fieldSelector": fields}
        return len(self._request("DELETE", kind.path(namespace), query, options).get("items") or ())


def _parse_event(event: Manifest) -> tuple[str, Manifest]:
    obj = event["object"]
    if event["type"] == "ERROR":
        raise classify_error(obj.get("code", 500), obj.get("message", ""))
    return event["type"], obj
