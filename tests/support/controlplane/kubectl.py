"""Jobs as a user would write them for kubectl."""

from copy import deepcopy

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.kinds import GPU, PLURALS

__all__ = ["PLURALS", "manifest"]


def manifest(kind, name, namespace, *, workers=1, gpus=1, **pod_spec):
    """Returns a job of `workers` pods with `gpus` each.

    A RayJob also has a head without GPUs, and a Pod is always one.
    """
    worker = _template(kind, gpus, pod_spec)
    job = {"parallelism": workers, "completions": workers, "backoffLimit": 0, "template": worker}
    match kind:
        case "Pod":
            spec = worker["spec"]
        case "Job":
            spec = job
        case "JobSet":
            spec = {"replicatedJobs": [{"name": "workers", "replicas": 1, "template": {"spec": job}}]}
        case "PyTorchJob":
            roles = {"Master": 1, "Worker": workers - 1}
            replicas = {role: {"replicas": n, "template": deepcopy(worker)} for role, n in roles.items() if n}
            spec = {"pytorchReplicaSpecs": replicas}
        case "RayJob":
            start = {"rayStartParams": {}}  # Kueue would make it null, which KubeRay's schema refuses
            cluster = {
                "headGroupSpec": {**start, "template": _template(kind, 0, pod_spec)},
                "workerGroupSpecs": [{**start, "groupName": "workers", "replicas": workers, "template": worker}],
            }
            spec = {"entrypoint": "python train.py", "shutdownAfterJobFinishes": True, "rayClusterSpec": cluster}
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": GROUPS.get(PLURALS[kind], "v1"), "kind": kind, "metadata": meta, "spec": spec}


def _template(kind, gpus, pod_spec):
    container = {"name": "pytorch" if kind == "PyTorchJob" else "main", "image": "example.com/train:1"}
    if gpus:
        container["resources"] = {"limits": {GPU: str(gpus)}}
    return {"spec": {"restartPolicy": "Never", "containers": [container], **deepcopy(pod_spec)}}
