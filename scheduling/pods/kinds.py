"""The kinds of job object that Fairway runs: where each keeps its pod templates, and how its end is read."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from scheduling.pods import Manifest, pod_sets, train_jobs
from scheduling.pods.fields import Field, put, remove
from scheduling.pods.pod_sets import ManifestPodSet


@dataclass(frozen=True)
class Outcome:
    """How an object ended, by its own status."""

    succeeded: bool
    message: str = ""
    at: str = ""  # a timestamp, if the status has one


@dataclass(frozen=True)
class JobKind:
    """One kind of job object, with the functions that read its roles and its outcome."""

    api_version: str
    name: str
    plural: str
    operator: str  # the product that runs it; "": Fairway makes the pods itself
    read_pod_sets: Callable[[Field], Iterable[ManifestPodSet]]
    read_outcome: Callable[[Manifest], Outcome | None]  # from its status
    run_policy: tuple[str, ...] = ("spec",)  # the path to `suspend`, `managedBy` and `ttlSecondsAfterFinished`

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def title(self) -> str:
        """Returns the name by which people know it."""
        return f"Volcano {self.name}" if self is VOLCANO_JOB else self.name

    def pod_sets(self, obj: Manifest) -> list[ManifestPodSet]:
        """Returns the object's roles that have pods. Raises InvalidField if Fairway cannot run it."""
        policy = Field(obj)
        for key in self.run_policy:
            policy = policy[key]
        if "multikueue" in policy["managedBy"].text():
            raise policy["managedBy"].error("Remove this: the job runs in the cluster that Fairway chooses.")
        found = [pod_set for pod_set in self.read_pod_sets(Field(obj)) if pod_set.count]
        if not found:
            raise Field(obj)["spec"].error(f"This {self.title} has no pods.")
        if len({pod_set.name for pod_set in found}) < len(found):
            raise Field(obj)["spec"].error("Two of its roles have the same name.")
        return found

    def with_templates(self, obj: Manifest, templates: Mapping[str, Manifest]) -> Manifest:
        """Returns a copy of an operator's object, ready to start, with these templates by role."""
        result = deepcopy(obj)
        for pod_set in self.pod_sets(obj):
            template = deepcopy(templates[pod_set.name])
            for group in {"containers", "initContainers"} & template["spec"].keys():
                template["spec"][group] = [c for c in template["spec"][group] if c["name"] not in pod_set.added]
            put(result, pod_set.path, template)
        # Fairway queues the job, and removes it once it has read how it ended.
        for name in ("suspend", "ttlSecondsAfterFinished", "deletionStrategy"):
            remove(result, (*self.run_policy, name))
        return result

    def get_outcome(self, obj: Manifest) -> Outcome | None:
        """Returns how the object has ended, or None if it has not."""
        return self.read_outcome(obj.get("status") or {})


def _read_conditions(success: str, status: Manifest) -> Outcome | None:
    for found in status.get("conditions") or ():
        if found["type"] in (success, "Failed") and found["status"] == "True":
            return Outcome(found["type"] == success, found.get("message", ""), found.get("lastTransitionTime") or "")
    return None


def _read_phase(ends: Mapping[str, bool], state: Manifest) -> Outcome | None:
    if (phase := state.get("phase", "")) not in ends:
        return None
    return Outcome(ends[phase], state.get("message") or f"It is {phase}.", state.get("lastTransitionTime") or "")


def _read_volcano_outcome(status: Manifest) -> Outcome | None:
    ends = {"Completed": True, "Failed": False, "Terminated": False, "Aborted": False}
    return _read_phase(ends, status.get("state") or {})


def _read_ray_outcome(status: Manifest) -> Outcome | None:
    if (state := status.get("jobDeploymentStatus")) not in ("Complete", "Failed", "ValidationFailed"):
        return None
    succeeded = state == "Complete" and status.get("jobStatus") == "SUCCEEDED"
    return Outcome(succeeded, status.get("message", ""), status.get("endTime") or "")


_complete, _completed, _succeeded = (partial(_read_conditions, name) for name in ("Complete", "Completed", "Succeeded"))
_KUBEFLOW = ("spec", "runPolicy")

POD = JobKind("v1", "Pod", "pods", "", pod_sets.read_pod, partial(_read_phase, {"Succeeded": True, "Failed": False}))
# The Pods of one file, as a gang.
POD_GROUP = JobKind("v1", "List", "", "", pod_sets.read_pod_group, lambda status: None)
JOB = JobKind("batch/v1", "Job", "jobs", "", pod_sets.read_batch_job, _complete)
JOBSET = JobKind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", "JobSet", pod_sets.read_jobset, _completed)
PYTORCH_JOB = JobKind(
    "kubeflow.org/v1",
    "PyTorchJob",
    "pytorchjobs",
    "Kubeflow Training Operator",
    pod_sets.read_pytorch_job,
    _succeeded,
    _KUBEFLOW,
)
TRAIN_JOB = JobKind(
    "trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", "Kubeflow Trainer", train_jobs.read_train_job, _complete
)
MPI_JOB = JobKind(
    "kubeflow.org/v2beta1", "MPIJob", "mpijobs", "Kubeflow MPI Operator", pod_sets.read_mpi_job, _succeeded, _KUBEFLOW
)
RAY_JOB = JobKind("ray.io/v1", "RayJob", "rayjobs", "KubeRay", pod_sets.read_ray_job, _read_ray_outcome)
LEADER_WORKER_SET = JobKind(
    "leaderworkerset.x-k8s.io/v1",
    "LeaderWorkerSet",
    "leaderworkersets",
    "LeaderWorkerSet",
    pod_sets.read_leader_worker_set,
    lambda status: None,  # it serves until it is stopped
)
VOLCANO_JOB = JobKind(
    "batch.volcano.sh/v1alpha1", "Job", "jobs", "Volcano", pod_sets.read_volcano_job, _read_volcano_outcome
)

OPERATOR_KINDS = (JOBSET, PYTORCH_JOB, TRAIN_JOB, MPI_JOB, RAY_JOB, LEADER_WORKER_SET, VOLCANO_JOB)
# The kinds that Kueue can hold, and that a team may therefore create with kubectl.
KUBECTL_KINDS = (JOB, POD, JOBSET, PYTORCH_JOB, TRAIN_JOB, MPI_JOB, RAY_JOB, LEADER_WORKER_SET)
JOB_KINDS = {(kind.api_version, kind.name): kind for kind in (JOB, POD, *OPERATOR_KINDS)}


def job_kind(obj: Manifest) -> JobKind | None:
    """Returns the kind of a manifest, or None if it is not a job that Fairway runs."""
    return JOB_KINDS.get((str(obj.get("apiVersion")), str(obj.get("kind"))))
