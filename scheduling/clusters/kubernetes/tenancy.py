"""Making a cluster's namespaces, priorities and queues match the desired tenancy."""

import hashlib
import json
from datetime import UTC, datetime

from scheduling.clusters.kubernetes.api import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    COHORTS,
    FLAVORS,
    LOCAL_QUEUES,
    PRIORITY_CLASSES,
    WORKLOAD_PRIORITIES,
    Api,
    Kind,
    NotFound,
    Refused,
    kind_of,
)
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.objects import condition, is_deleting, label
from scheduling.manifests.desired import Tenancy
from scheduling.manifests.kueue import active_check_status, kueue_manifests
from scheduling.manifests.names import DIGEST, OWNER, TENANT, Manifest
from scheduling.manifests.tenancy import tenancy_manifests

Address = tuple[str, str]  # namespace and name

# Leftovers are pruned in this order. A Namespace never is: it holds a team's volumes.
QUEUES = (LOCAL_QUEUES, CLUSTER_QUEUES)
USED_BY_QUEUES = (COHORTS, FLAVORS, ADMISSION_CHECKS, WORKLOAD_PRIORITIES)


class TenancySync:
    """One pass. It lists each kind once and writes only what differs."""

    def __init__(self, api: Api, config: KubernetesConfig, tenancy: Tenancy) -> None:
        self.api = api
        self.owner = config.owner
        self.with_kueue = config.queueing == "kueue"
        self.tenants = [tenant.name for tenant in tenancy.tenants]
        self.manifests = list(tenancy_manifests(tenancy, self.owner))
        if self.with_kueue:
            self.manifests += kueue_manifests(tenancy, self.owner, config.model_label)
        self.wanted = {(kind_of(manifest), _address(manifest)) for manifest in self.manifests}
        self.listed: dict[Kind, dict[Address, Manifest]] = {}

    def run(self) -> dict[str, str]:
        """Returns each tenant's first complaint. Trouble with a shared object is every tenant's."""
        own: dict[str, str] = {}
        shared = ""
        for manifest in self.manifests:
            tenant = label(manifest, TENANT)
            if tenant in own:
                continue  # what follows would go into, or point at, the object that failed
            try:
                self._write(manifest)
            except Refused as refusal:
                if tenant:
                    own[tenant] = str(refusal)
                else:
                    shared = shared or str(refusal)
        if shared:
            return {tenant: own.get(tenant, shared) for tenant in self.tenants}
        self._prune()
        return own

    def _write(self, manifest: Manifest) -> None:
        kind, manifest = kind_of(manifest), _with_digest(manifest)
        current = self._existing(kind).get(_address(manifest))
        if current is not None:
            self._check_writable(current)
            if kind == PRIORITY_CLASSES and any(current[key] != manifest[key] for key in ("value", "preemptionPolicy")):
                # Both are immutable. Pods that exist keep their priority, and a Job waits out the moment without it.
                self.api.delete(current)
        if current is None or not _contains(current, manifest):
            current = self.api.apply(manifest)
        if kind == ADMISSION_CHECKS and not condition(current, "Active"):
            self.api.apply(active_check_status(self.owner, datetime.now(UTC)), status=True)

    def _check_writable(self, obj: Manifest) -> None:
        title = f"The {obj['kind']} {'/'.join(filter(None, _address(obj)))}"
        if label(obj, OWNER) != self.owner:
            raise Refused(f"{title} exists and is not Fairway's. To hand it over, label it {OWNER}={self.owner}.")
        if is_deleting(obj):
            raise Refused(f"{title} is being deleted, and will be created again once it has gone.")

    def _prune(self) -> None:
        if self.with_kueue:
            queues = self._leftovers(*QUEUES)
            busy = [queue for queue in queues if queue.get("status", {}).get("reservingWorkloads")]
            self._delete([queue for queue in queues if queue not in busy])
            if busy:
                return  # Kueue lets a Cohort be deleted from under running work, so the rest waits for a later pass
            self._delete(self._leftovers(*USED_BY_QUEUES))
        self._delete(self._leftovers(PRIORITY_CLASSES))

    def _leftovers(self, *kinds: Kind) -> list[Manifest]:
        return [
            obj
            for kind in kinds
            for address, obj in self._existing(kind).items()
            if label(obj, OWNER) == self.owner and (kind, address) not in self.wanted and not is_deleting(obj)
        ]

    def _delete(self, objects: list[Manifest]) -> None:
        for obj in objects:
            self.api.delete(obj)

    def _existing(self, kind: Kind) -> dict[Address, Manifest]:
        if kind not in self.listed:
            try:
                self.listed[kind] = {_address(obj): obj for obj in self.api.list(kind)}
            except NotFound:
                raise Refused(f"The cluster has no {kind.name} in {kind.api_version}. Is Kueue installed?") from None
        return self.listed[kind]


def _address(obj: Manifest) -> Address:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _with_digest(manifest: Manifest) -> Manifest:
    """The digest reveals a field that is no longer wanted, which comparing the wanted fields would miss."""
    digest = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
    annotations = {**manifest["metadata"].get("annotations", {}), DIGEST: digest}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


def _contains(current: object, wanted: object) -> bool:
    if isinstance(current, dict) and isinstance(wanted, dict):
        return all(_contains(current.get(key), value) for key, value in wanted.items())
    return current == wanted
