"""What a Kueue Workload asks for. A set that wants no GPU, such as Ray's head, is left to kube-scheduler."""

from scheduling.clusters.kubernetes import inventory
from scheduling.manifests.names import Manifest


def gpu_sets(workload: Manifest) -> list[Manifest]:
    sets = workload["spec"]["podSets"]
    return [found for found in sets if count(found) and inventory.wants_accelerators(found["template"]["spec"])]


def count(pod_set: Manifest) -> int:
    return int(pod_set.get("count", 1))


def requests(pod_set: Manifest) -> inventory.Amounts:
    return inventory.pod_requests(pod_set["template"]["spec"])
