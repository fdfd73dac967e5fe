"""What a Kueue Workload asks for. A set that wants no GPU, such as Ray's head, is left to kube-scheduler."""

from scheduling.clusters.kubernetes import inventory
from scheduling.clusters.kubernetes.objects import label, owners
from scheduling.manifests.names import OWNER, RUN, Manifest


def gpu_sets(workload: Manifest) -> list[Manifest]:
    sets = _all_sets(workload)
    return [found for found in sets if count(found) and inventory.wants_accelerators(found["template"]["spec"])]


def marks(pod_set: Manifest) -> Manifest:
    """Its pods' labels and annotations, where an object has them."""
    return {"metadata": pod_set["template"].get("metadata") or {}}


def orphaned_run(workload: Manifest) -> tuple[str, str] | None:
    """If it is of a run whose Job was deleted without it: the portal that made the run, and the run's key."""
    for pod in map(marks, [] if owners(workload) else _all_sets(workload)):
        if label(pod, OWNER):
            return label(pod, OWNER), label(pod, RUN)
    return None


def count(pod_set: Manifest) -> int:
    return int(pod_set.get("count", 1))


def requests(pod_set: Manifest) -> inventory.Amounts:
    return inventory.pod_requests(pod_set["template"]["spec"])


def _all_sets(workload: Manifest) -> list[Manifest]:
    """Only Kueue's webhook requires any."""
    return list(workload.get("spec", {}).get("podSets", ()))
