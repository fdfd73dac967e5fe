"""Builds Kueue's objects for Fairway's quotas.

Kueue is only a backstop: it refuses what exceeds them and never preempts.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil

from scheduling.manifests.desired import DesiredPool, DesiredTenant, PoolShare, Tenancy, Workload
from scheduling.manifests.names import (
    NAMESPACE_NAME,
    OWNER,
    POOL,
    PREFIX,
    TENANT,
    TIER,
    compose_name,
    format_timestamp,
    metadata,
    tier_name,
)
from scheduling.manifests.tenancy.namespace import most_slices, slice_limits
from scheduling.manifests.workload import dra
from scheduling.pods import Manifest
from tenants.formats.units import GIB, format_bytes
from tenants.hardware.accelerators import is_managed_gpu

API_VERSION = "kueue.x-k8s.io/v1beta2"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"  # on a pod that Kueue started
JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
MANAGED_POD_LABEL = (
    "kueue.x-k8s.io/managed"  # on a pod that Kueue holds behind its gate, rather than by suspending a job
)
# Kueue gates a pod that has this annotation, and then leaves it to whoever set the annotation.
SUSPENDED_BY_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
GATE = "kueue.x-k8s.io/admission"

# Stated, though it is the default, so that an edit which lets Kueue preempt is undone.
NEVER_PREEMPT = {
    "withinClusterQueue": "Never",
    "reclaimWithinCohort": "Never",
    "borrowWithinCohort": {"policy": "Never"},
}
INTAKE_LOCAL_QUEUE = "default"  # where Kueue puts a job that names no queue
UNLIMITED = "10E"  # Kueue reads any quota above the largest 64-bit integer as no limit
# `pods` gives every pod set a flavor, without which Kueue would skip the admission check for a job with no GPUs.
ALWAYS_COVERED = ("pods", "cpu", "memory", "ephemeral-storage", "hugepages-1Gi", "hugepages-2Mi")
# Kueue's limits. A queue covers 256 resources at most, and a pool's GPUs and slices take one group.
RESOURCES_PER_GROUP, MAX_UNLIMITED_GROUPS, MAX_NODE_LABELS = 64, 3, 8


def local_queue_name(pool: str) -> str:
    return f"pool-{pool}"  # the prefix keeps a pool called "default" apart from the intake


def admission_check_name(owner: str) -> str:
    return compose_name(owner, "fairway-placement")


def kueue_manifests(tenancy: Tenancy, owner: str, model_label: str, counted: str = "") -> Iterator[Manifest]:
    """Yields Kueue's objects, each after those that it refers to. `counted` is what quotas count under DRA."""
    yield _object(
        "AdmissionCheck", metadata(owner, admission_check_name(owner)), spec={"controllerName": PREFIX + "engine"}
    )
    for tier in tenancy.tiers:
        meta = metadata(owner, tier_name(owner, tier.name), labels={TIER: tier.name})
        yield _object("WorkloadPriorityClass", meta, value=tier.priority)
    unlimited = _unlimited_groups(tenancy, owner)
    for group in unlimited:
        yield _object("ResourceFlavor", metadata(owner, group["flavors"][0]["name"]))
    yield from _intake(tenancy, owner, unlimited)
    for pool in tenancy.pools:
        yield from _PoolTree(tenancy, pool, owner, counted, unlimited).manifests(model_label)


def job_labels(workload: Workload, owner: str) -> dict[str, str]:
    """Returns the labels that put an attempt's Job in its pool's LocalQueue, with its tier's priority."""
    return {QUEUE_LABEL: local_queue_name(workload.pool), PRIORITY_LABEL: tier_name(owner, workload.tier)}


def active_check_status(owner: str, now: datetime) -> Manifest:
    """Returns the status that marks Fairway's AdmissionCheck active.

    Without it, every ClusterQueue that has the check is inactive.
    """
    condition = {
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "Fairway answers this check",
        "lastTransitionTime": format_timestamp(now),
    }
    return _object("AdmissionCheck", {"name": admission_check_name(owner)}, status={"conditions": [condition]})


def ready_check_status(
    kueue_workload: Manifest, owner: str, now: datetime, updates: Sequence[Manifest] = ()
) -> Manifest:
    """Returns the Workload status that sets Fairway's check to Ready, so that Kueue starts the job.

    A portal job needs no pod set `updates`, as it already carries its labels and its gate.
    """
    check = {
        "name": admission_check_name(owner),
        "state": "Ready",
        "message": "Placed by Fairway",
        "lastTransitionTime": format_timestamp(now),
        **({"podSetUpdates": list(updates)} if updates else {}),
    }
    # The version ties the answer to the reservation that was seen.
    meta = {key: kueue_workload["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
    return _object("Workload", meta, status={"admissionChecks": [check]})


def _unlimited_groups(tenancy: Tenancy, owner: str) -> list[Manifest]:
    """Returns resource groups that cover everything but the GPUs that Fairway gives out, without limit.

    Kueue admits no job that asks for a resource which its queue leaves out, and the engine does the counting. The
    flavors have no node labels, so they keep no pod set to any nodes.
    """
    declared = tenancy.gpu_resources
    names = [
        name for name in dict.fromkeys((*ALWAYS_COVERED, *tenancy.resources)) if not is_managed_gpu(name, declared)
    ]
    groups = []
    for index in range(MAX_UNLIMITED_GROUPS):
        if covered := names[index * RESOURCES_PER_GROUP : (index + 1) * RESOURCES_PER_GROUP]:
            flavor = compose_name(owner, f"fairway-intake-{index + 1}" if index else "fairway-intake")
            quotas = [{"name": name, "nominalQuota": UNLIMITED} for name in covered]
            groups.append({"coveredResources": covered, "flavors": [{"name": flavor, "resources": quotas}]})
    return groups


def _intake(tenancy: Tenancy, owner: str, groups: list[Manifest]) -> Iterator[Manifest]:
    """Yields a queue that covers no GPU, in which kubectl's CPU jobs start and its GPU jobs wait, holding nothing."""
    name = compose_name(owner, "fairway-intake")
    spec = {"namespaceSelector": {"matchLabels": {OWNER: owner}}, "resourceGroups": groups}
    yield _object("ClusterQueue", metadata(owner, name), spec=spec)
    for tenant in tenancy.tenants:
        if tenant.namespace:
            meta = metadata(owner, INTAKE_LOCAL_QUEUE, namespace=tenant.namespace, labels={TENANT: tenant.name})
            yield _object("LocalQueue", meta, spec={"clusterQueue": name})


class _PoolTree:
    """One pool's queues: a root Cohort, a Cohort per department and a ClusterQueue per team.

    In Fairway a guarantee includes those below it. In Kueue a Cohort's quota adds to its children's, so each Cohort
    gets only what its children's guarantees leave over.
    """

    def __init__(
        self, tenancy: Tenancy, pool: DesiredPool, owner: str, counted: str, unlimited: list[Manifest]
    ) -> None:
        self.unlimited = unlimited
        self.counted = counted
        self.pool = pool
        self.owner = owner
        self.root = compose_name(owner, f"pool-{pool.name}")  # the flavor's too; one part, so never a tenant's name
        self.children: dict[str | None, list[DesiredTenant]] = defaultdict(list)
        for tenant in tenancy.tenants:
            self.children[tenant.parent].append(tenant)

    def manifests(self, model_label: str) -> Iterator[Manifest]:
        meta = metadata(self.owner, self.root, labels={POOL: self.pool.name})
        # The engine pins each pod itself, so nothing is lost with the labels that Kueue has no room for.
        labels = list(self.pool.node_labels("" if self.counted else model_label).items())[:MAX_NODE_LABELS]
        yield _object("ResourceFlavor", meta, spec={"nodeLabels": dict(labels)} if labels else {})
        unpromised = max(0, self.pool.gpus - self._guaranteed_below(None))
        yield _object("Cohort", meta, spec={"resourceGroups": self._gpus({"nominalQuota": unpromised})})
        yield from self._below(None, self.root)

    def _below(self, parent: str | None, cohort: str) -> Iterator[Manifest]:
        """Yields a Cohort for each department below a tenant, and a ClusterQueue and a LocalQueue for each team."""
        for tenant in filter(self._uses_pool, self.children[parent]):
            name = compose_name(self.owner, tenant.name, self.pool.name)
            labels = {TENANT: tenant.name, POOL: self.pool.name}
            meta = metadata(self.owner, name, labels=labels)
            groups = self._gpus(self._quota(tenant))
            if tenant.namespace is None:
                yield _object("Cohort", meta, spec={"parentName": cohort, "resourceGroups": groups})
                yield from self._below(tenant.name, name)
                continue
            spec = {
                "cohortName": cohort,
                "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: tenant.namespace}},
                "preemption": NEVER_PREEMPT,
                "admissionChecksStrategy": {"admissionChecks": [{"name": admission_check_name(self.owner)}]},
                "resourceGroups": [*_with_slices(groups, self._slice_limits(tenant)), *self.unlimited],
            }
            yield _object("ClusterQueue", meta, spec=spec)
            local = metadata(self.owner, local_queue_name(self.pool.name), namespace=tenant.namespace, labels=labels)
            yield _object("LocalQueue", local, spec={"clusterQueue": name})

    def _quota(self, tenant: DesiredTenant) -> dict[str, int]:
        share, guaranteed = self._share(tenant), self._guaranteed(tenant)
        quota = {"nominalQuota": guaranteed - self._guaranteed_below(tenant.name)}
        if share.limit is not None:
            quota["borrowingLimit"] = max(0, share.limit - guaranteed)
        if share.lend_limit is not None:
            quota["lendingLimit"] = min(share.lend_limit, guaranteed)
        return quota

    def _uses_pool(self, tenant: DesiredTenant) -> bool:
        return self.pool.name in tenant.shares or any(map(self._uses_pool, self.children[tenant.name]))

    def _share(self, tenant: DesiredTenant) -> PoolShare:
        return tenant.shares.get(self.pool.name, PoolShare(guaranteed=0, limit=None))

    def _guaranteed(self, tenant: DesiredTenant) -> int:
        return max(self._share(tenant).guaranteed, self._guaranteed_below(tenant.name))

    def _guaranteed_below(self, parent: str | None) -> int:
        return sum(map(self._guaranteed, self.children[parent]))

    def _gpus(self, quota: Mapping[str, int]) -> list[Manifest]:
        """Returns the resource groups for a quota in GPUs, converted to memory if that is what Kueue counts."""
        if self.counted != dra.BY_MEMORY:
            return _resource_groups(self.root, self.pool.resource, quota)
        each = ceil(self.pool.card_memory_bytes / GIB)  # up, so as never to refuse what the engine admits
        in_bytes = {key: format_bytes(gpus * each * GIB) for key, gpus in quota.items()}
        return _resource_groups(self.root, dra.MEMORY, in_bytes)

    def _slice_limits(self, tenant: DesiredTenant) -> dict[str, int]:
        if self.counted == dra.BY_MEMORY:
            return {}
        return {dra.SLICES: most_slices(tenant, [self.pool])} if self.counted else slice_limits(tenant, [self.pool])


def _resource_groups(flavor: str, resource: str, quota: Mapping[str, int | str]) -> list[Manifest]:
    # One flavor only: given several, Kueue would choose the pool itself.
    return [{"coveredResources": [resource], "flavors": [{"name": flavor, "resources": [{"name": resource, **quota}]}]}]


def _with_slices(groups: list[Manifest], limits: Mapping[str, int]) -> list[Manifest]:
    """Adds quotas for slices to the GPUs' resource group and flavor.

    Each team gets all the slices that its limit could buy, so none is borrowed or lent.
    """
    (group,) = groups
    (flavor,) = group["flavors"]
    quotas = [{"name": name, "nominalQuota": most, "borrowingLimit": 0} for name, most in limits.items()]
    flavor = {**flavor, "resources": [*flavor["resources"], *quotas]}
    return [{"coveredResources": [*group["coveredResources"], *limits], "flavors": [flavor]}]


def _object(kind: str, meta: Manifest, **fields: object) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": meta, **fields}
