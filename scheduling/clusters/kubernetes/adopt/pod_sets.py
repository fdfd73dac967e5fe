"""Reads the pod sets of a Kueue Workload."""

from collections.abc import Collection

from scheduling.clusters.kubernetes.client.objects import get_label, get_owners
from scheduling.manifests.names import OWNER, RUN
from scheduling.pods import Manifest
from scheduling.pods.kinds import JOB
from scheduling.pods.requests import Amounts, pod_requests
from tenants.hardware.accelerators import is_managed_gpu


def list_pod_sets(workload: Manifest) -> list[Manifest]:
    """Returns the pod sets that have any pods. Each is one of the job's roles."""
    return [found for found in workload.get("spec", {}).get("podSets", ()) if count_pods(found)]


def count_gpus(pod_set: Manifest, declared: Collection[str]) -> Amounts:
    """Returns the managed GPUs that each pod of a pod set requests, by resource.

    `declared` are the pools' own names.
    """
    asked = pod_requests(pod_set["template"]["spec"])
    return Amounts({name: count for name, count in asked.items() if is_managed_gpu(name, declared)})


def requests_gpus(pod_set: Manifest, declared: Collection[str]) -> bool:
    """Whether a pod set's pods request GPUs, or have a claim that may bring some."""
    return bool(pod_set["template"]["spec"].get("resourceClaims") or count_gpus(pod_set, declared))


def get_pod_metadata(pod_set: Manifest) -> Manifest:
    """Returns an object with only the metadata of a pod set's template, for `get_label` and `get_annotation`."""
    return {"metadata": pod_set["template"].get("metadata") or {}}


def is_portal_workload(workload: Manifest) -> bool:
    """Whether a Workload stands for a Job that a portal created.

    No team can put the owner label on a Job's template.
    """
    of_a_job = all(
        (owner["apiVersion"], owner["kind"]) == (JOB.api_version, JOB.name) for owner in get_owners(workload)
    )
    return of_a_job and any(get_label(get_pod_metadata(found), OWNER) for found in list_pod_sets(workload))


def get_orphaned_run(workload: Manifest) -> tuple[str, str] | None:
    """Returns the portal and the key of the run whose Job was deleted without this Workload, if there is one."""
    for pod in map(get_pod_metadata, [] if get_owners(workload) else list_pod_sets(workload)):
        if get_label(pod, OWNER):
            return get_label(pod, OWNER), get_label(pod, RUN)
    return None


def count_pods(pod_set: Manifest) -> int:
    return int(pod_set.get("count", 1))
