"""Releases a cluster to its own queueing, and lists what Fairway has left in it.

Quotas, queues and namespaces stay, and so does every running job.
"""

from collections import Counter
from dataclasses import dataclass

from scheduling.clusters.kubernetes.adopt.kubectl_jobs import is_kubectl_gpu_job
from scheduling.clusters.kubernetes.client import kinds
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.kinds import (
    ADMISSION_CHECKS,
    CLUSTER_QUEUES,
    DISRUPTION_BUDGETS,
    LOCAL_QUEUES,
    NAMESPACES,
    POLICIES,
    POLICY_BINDINGS,
    WORKLOADS,
)
from scheduling.clusters.kubernetes.client.objects import get_label, get_name, get_spec, is_active
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.clusters.kubernetes.contents import ClusterContents
from scheduling.clusters.kubernetes.inventory.nodes import read_quantity
from scheduling.clusters.kubernetes.tenancy import pod_security
from scheduling.clusters.kubernetes.tenancy.managed_objects import PRUNED, ManagedObjects
from scheduling.manifests.names import GUARDED_SINCE, POOL, TENANT, metadata
from scheduling.manifests.tenancy.kueue import INTAKE_LOCAL_QUEUE
from scheduling.pods import Manifest


def hand_back(api: Api, config: KubernetesConfig) -> None:
    """Removes Fairway's policies and admission check, and reactivates the waiting jobs.

    It can be repeated from any point.
    """
    managed = ManagedObjects(api, config.owner)
    for _, refusal in pod_security.restore_enforcement(managed, pod_security.list_under_policy(managed)):
        raise refusal
    # The budgets hold whole numbers, which nobody would keep current.
    for guard in managed.list_obsolete(POLICY_BINDINGS, POLICIES, DISRUPTION_BUDGETS):
        managed.delete(guard)
    namespaces = managed.list_obsolete(NAMESPACES)
    for namespace in namespaces:
        api.patch(namespace, {"metadata": {"annotations": {GUARDED_SINCE: None}}})
    if config.queueing == "kueue":
        _open_queues(managed)
        for namespace in namespaces:
            for workload in api.list(WORKLOADS, namespace["metadata"]["name"]):
                if is_kubectl_gpu_job(workload, config.gpu_resources) and not is_active(workload):
                    api.patch(workload, {"spec": {"active": True}})


def _open_queues(managed: ManagedObjects) -> None:
    """Removes the admission check, and points each team's `default` LocalQueue at its largest guarantee."""
    queues = sorted(
        (queue for queue in managed.list_obsolete(CLUSTER_QUEUES) if get_label(queue, POOL)), key=_nominal_quota
    )
    for queue in queues:
        managed.api.patch(queue, {"spec": {"admissionChecksStrategy": None}})
    for check in managed.list_obsolete(ADMISSION_CHECKS):
        managed.delete(check)
    largest = {get_label(queue, TENANT): queue["metadata"]["name"] for queue in queues}
    for namespace in managed.list_obsolete(NAMESPACES):
        name, tenant = namespace["metadata"]["name"], get_label(namespace, TENANT)
        local = managed.lister.get(LOCAL_QUEUES, INTAKE_LOCAL_QUEUE, name)
        if tenant not in largest or (local and local not in managed.list_obsolete(LOCAL_QUEUES)):
            continue
        if local and local["spec"]["clusterQueue"] != largest[tenant]:
            managed.delete(local)
        meta = metadata(managed.owner, INTAKE_LOCAL_QUEUE, namespace=name, labels={TENANT: tenant})
        spec = {"clusterQueue": largest[tenant]}
        managed.api.apply(
            {"apiVersion": LOCAL_QUEUES.api_version, "kind": LOCAL_QUEUES.name, "metadata": meta, "spec": spec}
        )


def _nominal_quota(queue: Manifest) -> int:
    return read_quantity(queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"], 1)


@dataclass(frozen=True)
class Leftovers:
    """The objects of Fairway's that remain in a cluster, and where the teams' jobs now go."""

    objects: Counter[str]  # by kind
    queues: dict[str, str]  # by namespace, the queue that its jobs go to; "" where there is none


def find_leftovers(contents: ClusterContents) -> Leftovers:
    managed, queueing = ManagedObjects(contents.api, contents.config.owner), contents.config.queueing
    managed.lister.list(kinds.NAMESPACES)  # raises if it may not be listed, which `list_obsolete` would take for empty
    teams = {get_name(namespace): get_label(namespace, TENANT) for namespace in managed.list_obsolete(kinds.NAMESPACES)}
    queues = {}
    if queueing == "kueue":
        defaults = (local for local in managed.lister.list(kinds.LOCAL_QUEUES) if get_name(local) == INTAKE_LOCAL_QUEUE)
        queues = {local["metadata"]["namespace"]: get_spec(local)["clusterQueue"] for local in defaults}
    elif queueing == "volcano":
        by_team = {get_label(queue, TENANT): get_name(queue) for queue in managed.list_obsolete(kinds.VOLCANO_QUEUES)}
        queues = {namespace: by_team.get(team, "") for namespace, team in teams.items()}
    objects = Counter(obj["kind"] for obj in managed.list_obsolete(kinds.NAMESPACES, *PRUNED))
    return Leftovers(objects, {namespace: queues.get(namespace, "") for namespace in teams})
