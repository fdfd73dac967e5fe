"""One job of each operator's kind, as a user would write it. Each has four workers of 4 GPUs, on two nodes."""

from copy import deepcopy

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.operators import OPERATOR_PLURALS

EFA = "vpc.amazonaws.com/efa"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
WORKER_RESOURCES = {"limits": {"nvidia.com/gpu": "4", "hugepages-2Mi": "1Gi", "memory": "64Gi"}}


def template(name="main", gpus=True, **spec):
    container = {"name": name, "image": "example.com/train:1", "env": [{"name": "NCCL_DEBUG", "value": "INFO"}]}
    container["resources"] = deepcopy(WORKER_RESOURCES) if gpus else {"requests": {"cpu": "2", "memory": "4Gi"}}
    spec = {"containers": [container], "initContainers": [{"name": "fetch", "image": "example.com/fetch:1"}], **spec}
    return {"metadata": {"labels": {"app": "llm"}}, "spec": spec}


def replicated(name, pods, pod, **fields):
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": pod}
    return {"name": name, "template": {"spec": spec}, **fields}


def runtime():
    """Returns the ClusterTrainingRuntime that the TrainJob refers to."""
    node = template("node", gpus=False)
    node["spec"]["containers"] = [{"name": "node", "image": "example.com/runtime:1"}]
    job = {"name": "node", "template": {"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": node}}}
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": [job]}}}
    kind = {"apiVersion": GROUPS["trainjobs"], "kind": "ClusterTrainingRuntime"}
    return {**kind, "metadata": {"name": "torch-distributed"}, "spec": spec}


def operator_job(kind, name="llm", **changes):
    meta = {"name": name}
    spec = _spec(kind) | changes
    return {
        "apiVersion": GROUPS[OPERATOR_PLURALS[kind]],
        "kind": kind.removeprefix("Volcano"),
        "metadata": meta,
        "spec": spec,
    }


def _spec(kind):
    never, restarts = {"restartPolicy": "Never"}, {"restartPolicy": "OnFailure"}
    match kind:
        case "JobSet":
            ready = [{"name": "driver", "status": "Ready"}]
            workers = replicated("workers", 2, template(**never), replicas=2, dependsOn=ready)
            return {"replicatedJobs": [replicated("driver", 1, template(gpus=False, **never)), workers]}
        case "PyTorchJob":
            roles = {"Master": 1, "Worker": 3}
            specs = {role: {"replicas": n, "template": template("pytorch"), **restarts} for role, n in roles.items()}
            return {"pytorchReplicaSpecs": specs}
        case "TrainJob":
            (main,) = template()["spec"]["containers"]
            trainer = {"numNodes": 4, "image": main["image"], "env": main["env"], "resourcesPerNode": main["resources"]}
            return {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer}
        case "MPIJob":
            specs = {"Launcher": {"template": template(gpus=False)}, "Worker": {"replicas": 4, "template": template()}}
            return {"slotsPerWorker": 4, "launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": specs}
        case "RayJob":
            workers = {"groupName": "gpu", "replicas": 4, "minReplicas": 4, "maxReplicas": 4, "template": template()}
            cluster = {"headGroupSpec": {"template": template(gpus=False)}, "workerGroupSpecs": [workers]}
            return {"entrypoint": "python train.py", "rayClusterSpec": cluster}
        case "LeaderWorkerSet":
            group = {"size": 2, "leaderTemplate": template(), "workerTemplate": template()}
            return {"replicas": 2, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": group}
        case "VolcanoJob":
            return {"minAvailable": 4, "tasks": [{"name": "worker", "replicas": 4, "template": template(**never)}]}
