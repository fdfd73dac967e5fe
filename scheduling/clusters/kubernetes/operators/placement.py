"""Assigns an operator's gated pods to the workers that the engine placed."""

from collections.abc import Iterator, Mapping, Sequence

from scheduling.clusters.kubernetes.client.objects import (
    get_annotation,
    get_creation_time,
    get_label,
    get_rank,
    get_uid,
    has_ended,
    is_live,
)
from scheduling.manifests.desired import Worker, Workload
from scheduling.manifests.names import GATE, PLACED, ROLE
from scheduling.pods import Manifest
from scheduling.pods.pod_sets import ManifestPodSet
from scheduling.pods.requests import accelerators, pod_requests


def is_placed(pod: Manifest) -> bool:
    """Whether Fairway has pinned this very pod. No template can hold a pod's uid, and teams cannot write it."""
    return get_annotation(pod, PLACED) == get_uid(pod)


def is_gated(pod: Manifest) -> bool:
    """Whether a live pod still waits behind Fairway's scheduling gate."""
    return is_live(pod) and {"name": GATE} in pod["spec"].get("schedulingGates", ())


def assign_workers(
    workload: Workload, pod_sets: Mapping[str, ManifestPodSet], pods: Sequence[Manifest]
) -> Iterator[tuple[Manifest, Worker | str]]:
    """Yields each gated pod with the worker that it becomes, or with the reason why it has no place.

    A place is taken until its pod has ended, however long that has been terminating.
    """
    taken = {get_rank(pod) for pod in pods if is_placed(pod) and not has_ended(pod)}
    free: dict[str, dict[int, Worker]] = {role.name: {} for role in workload.roles}
    for worker in workload.workers():
        if worker.rank not in taken:
            free[worker.role.name][worker.index] = worker
    roles = {role.name: role for role in workload.roles}
    for pod in sorted(filter(is_gated, pods), key=get_creation_time):
        name, role = pod["metadata"]["name"], roles.get(get_label(pod, ROLE))
        if role is None:
            yield pod, f"Pod {name} is in none of the job's roles."
            continue
        if accelerators(pod_requests(pod["spec"]), [role.resource]).total() > role.gpus:
            yield pod, f"Pod {name} asks for more GPUs than its role has."
            continue
        index = pod_sets[role.name].get_index(pod["metadata"]["labels"])
        if index is None:
            index = next(iter(free[role.name]), -1)
        place = free[role.name].pop(index, None)
        yield pod, place or f"Pod {name} waits for a place in the role {role.name}."
