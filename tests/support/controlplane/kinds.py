"""Where each kind of job keeps its pod templates, its suspension and its outcome, as Kueue reads them."""

from typing import NamedTuple

from tests.support.controlplane.client import is_true

PLURALS = {"Job": "jobs", "JobSet": "jobsets", "PyTorchJob": "pytorchjobs", "RayJob": "rayjobs", "Pod": "pods"}
MANAGED_NAMESPACES = {"matchLabels": {"fairway.internal/managed": "true"}}
QUEUE = "kueue.x-k8s.io/queue-name"
ADMISSION_GATE = {"name": "kueue.x-k8s.io/admission"}
GPU = "nvidia.com/gpu"


class PodSet(NamedTuple):
    name: str
    count: int
    template: dict  # part of the job, not a copy


def pod_sets(job):
    spec = job["spec"]
    match job["kind"]:
        case "Pod":
            return [PodSet("main", 1, job)]
        case "Job":
            return [PodSet("main", _pods_at_once(spec), spec["template"])]
        case "JobSet":
            children = [(each, each["template"]["spec"]) for each in spec["replicatedJobs"]]
            return [
                PodSet(each["name"], each.get("replicas", 1) * _pods_at_once(child), child["template"])
                for each, child in children
            ]
        case "PyTorchJob":
            roles = spec["pytorchReplicaSpecs"]
            return [
                PodSet(role.lower(), roles[role].get("replicas", 1), roles[role]["template"])
                for role in ("Master", "Worker")
                if role in roles
            ]
        case "RayJob":
            cluster = spec["rayClusterSpec"]
            workers = [
                PodSet(group["groupName"], group.get("replicas", 1) * group.get("numOfHosts", 1), group["template"])
                for group in cluster.get("workerGroupSpecs", ())
            ]
            return [PodSet("head", 1, cluster["headGroupSpec"]["template"]), *workers]


def is_suspended(job):
    if job["kind"] == "Pod":
        return ADMISSION_GATE in job["spec"].get("schedulingGates", ())
    spec = job["spec"].get("runPolicy", {}) if job["kind"] == "PyTorchJob" else job["spec"]
    return spec.get("suspend", False)


def set_suspended(job, suspended):
    """Suspends or resumes a job of any kind but Pod."""
    spec = job["spec"].setdefault("runPolicy", {}) if job["kind"] == "PyTorchJob" else job["spec"]
    spec["suspend"] = suspended


def is_active(job):
    """Returns whether the job's status still counts pods. A status never counts terminating ones."""
    status = job.get("status", {})
    match job["kind"]:
        case "Job":
            return bool(status.get("active"))
        case "JobSet":
            return any(each["active"] for each in status.get("replicatedJobsStatus", ()))
        case "PyTorchJob":
            return any(each.get("active") for each in status.get("replicaStatuses", {}).values())
        case "RayJob":
            return status.get("jobDeploymentStatus", "") not in ("", "Suspended")
    return False


def outcome(job):
    """Returns "Succeeded", "Failed" or None."""
    status = job.get("status", {})
    if job["kind"] == "Pod":
        return status["phase"] if status["phase"] in ("Succeeded", "Failed") else None
    if job["kind"] == "RayJob":
        if status.get("jobDeploymentStatus") not in ("Complete", "Failed"):
            return None
        return "Succeeded" if status.get("jobStatus") == "SUCCEEDED" else "Failed"
    if "state" in status:  # a Volcano Job
        return {"Completed": "Succeeded", "Failed": "Failed"}.get(status["state"]["phase"])
    if any(is_true(job, name) for name in ("Complete", "Completed", "Succeeded")):
        return "Succeeded"
    return "Failed" if is_true(job, "Failed") else None


def controller_of(obj):
    """Returns the reference to the object's controlling owner, or an empty dict."""
    return next((owner for owner in obj["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def reference_to(owner):
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    meta = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {**kind, **meta, "controller": True, "blockOwnerDeletion": True}


def _pods_at_once(job_spec):
    parallelism = job_spec.get("parallelism", 1)
    return min(parallelism, job_spec.get("completions", parallelism))
