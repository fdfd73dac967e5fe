"""Reads the pod sets of each kind of job object, counted as its operator counts them."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace

from scheduling.engine.types import DEFAULT_ROLE
from scheduling.pods import Manifest
from scheduling.pods.fields import Field, Path, put
from scheduling.pods.merge import merged
from tenants.formats.labels import HOSTNAME

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
TASK_INDEX = "volcano.sh/task-index"
LWS = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE_TOPOLOGY = (
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    f"{LWS}exclusive-topology",
    f"{LWS}subgroup-exclusive-topology",
)


def _resources(cpu: str, memory: str, most_cpu: str, most_memory: str) -> Manifest:
    return {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": most_cpu, "memory": most_memory}}


# The operators' own defaults for the containers that they add.
PYTORCH_INIT = {"name": "init-pytorch", "image": "alpine:3.10", "resources": _resources("50m", "10Mi", "100m", "20Mi")}
PYTORCH_PORT = {"name": "pytorchjob-port", "containerPort": 23456}
RAY_SUBMITTER = {"name": "ray-job-submitter", "resources": _resources("500m", "200Mi", "1", "1Gi")}
RAY_AUTOSCALER = {"name": "autoscaler", "resources": _resources("500m", "512Mi", "500m", "512Mi")}
RAY_UNBOUNDED = 2**31 - 1


@dataclass(frozen=True)
class ManifestPodSet:
    """One role of a job object."""

    name: str
    count: int  # the most pods that it has at once
    path: Path  # to its template, which an object may leave for its operator to fill in
    template: Manifest  # with the containers that the operator adds, so that its requests are the pod's
    min_count: int  # the fewest with which the job has started; below `count` if it autoscales or waits for a role
    index_labels: Mapping[str, int] = field(default_factory=dict)  # each with its weight; none: no stable index
    first_index: int = 0  # what those labels come to for the role's first pod
    added: tuple[str, ...] = ()  # the names of the containers that the operator adds

    def get_index(self, labels: Mapping[str, str]) -> int | None:
        """Returns a pod's index in the role, or None if its labels give none."""
        if not self.index_labels or not all(labels.get(key, "").isdecimal() for key in self.index_labels):
            return None
        return sum(int(labels[key]) * weight for key, weight in self.index_labels.items()) - self.first_index


def read_pod(pod: Field) -> Iterator[ManifestPodSet]:
    found = _pod_set(DEFAULT_ROLE, 1, pod)
    metadata = {key: pod["metadata"][key].mapping() for key in ("labels", "annotations") if pod["metadata"][key]}
    yield replace(found, template={"metadata": metadata, "spec": pod["spec"].value})


def read_pod_group(group: Field) -> Iterator[ManifestPodSet]:
    """Yields one role for each Pod in a List."""
    for pod in group["items"].entries():
        yield from (replace(each, name=pod["metadata"]["name"].required().text()) for each in read_pod(pod))


def read_batch_job(job: Field) -> Iterator[ManifestPodSet]:
    spec = job["spec"]
    indexed = spec["completionMode"].text() == "Indexed" and _runs_in_one_wave(spec)
    yield _pod_set(DEFAULT_ROLE, _pods_at_once(spec), spec["template"], {COMPLETION_INDEX: 1} if indexed else {})


def read_jobset(jobset: Field) -> Iterator[ManifestPodSet]:
    """Yields a role for each replicated job. One that waits for another to complete is not needed at the start."""
    _refuse_exclusive_topology(jobset)
    late: set[str] = set()
    for group in jobset["spec"]["replicatedJobs"].required().entries():
        _refuse_exclusive_topology(group["template"])
        name, spec = group["name"].required().text(), group["template"]["spec"]
        each = _pods_at_once(spec)
        indexed = spec["completionMode"].text("Indexed") == "Indexed" and _runs_in_one_wave(spec)
        labels = {JOB_INDEX: each, COMPLETION_INDEX: 1} if indexed else {}
        found = _pod_set(name, group["replicas"].count(1) * each, spec["template"], labels)
        if any(on["status"].text() == "Complete" or on["name"].text() in late for on in group["dependsOn"].entries()):
            late.add(name)
        yield replace(found, min_count=0) if name in late else found


def read_pytorch_job(job: Field) -> Iterator[ManifestPodSet]:
    """Yields the master and the workers. An elastic job that can autoscale is counted at its largest."""
    roles, elastic = _replica_specs(job["spec"]["pytorchReplicaSpecs"], "master"), job["spec"]["elasticPolicy"]
    for name, role in roles.items():
        found = _pod_set(name, role["replicas"].count(1), role["template"], {REPLICA_INDEX: 1})
        if role["template"]["spec"]["hostNetwork"]:
            found = _with_pytorch_port(found)
        if name == "worker" and "master" in roles:
            found = _with_container(found, "initContainers", PYTORCH_INIT)
        if name == "worker" and elastic["metrics"]:  # only then does the operator make an autoscaler
            most = elastic["maxReplicas"].count(elastic["minReplicas"].count(found.count))
            fewest = min(found.count, elastic["minReplicas"].count(most))
            found = replace(found, count=max(found.count, most), min_count=fewest)
        yield found


def _with_pytorch_port(pod_set: ManifestPodSet) -> ManifestPodSet:
    """Adds the port that the operator would, since on the host's network two pods that have it cannot share a node."""
    containers = Field(pod_set.template, pod_set.path)["spec"]["containers"].entries()
    main = next((each for each in containers if each["name"].value == "pytorch"), containers[0])
    if any(port["name"].value == PYTORCH_PORT["name"] for port in main["ports"].entries()):
        return pod_set
    template = deepcopy(pod_set.template)
    put(template, (*main.path[len(pod_set.path) :], "ports"), [*(main["ports"].value or ()), dict(PYTORCH_PORT)])
    return replace(pod_set, template=template)


def read_mpi_job(job: Field) -> Iterator[ManifestPodSet]:
    for name, role in _replica_specs(job["spec"]["mpiReplicaSpecs"], "launcher").items():
        if name == "launcher":
            yield _pod_set(name, 1, role["template"])
        else:
            found = _pod_set(name, role["replicas"].count(0), role["template"], {REPLICA_INDEX: 1})
            yield replace(found, first_index=int(bool(job["spec"]["runLauncherAsWorker"])))


def read_ray_job(job: Field) -> Iterator[ManifestPodSet]:
    """Yields the head, each worker group, and the submitter if that has a pod of its own."""
    spec = job["spec"]
    if spec["clusterSelector"]:
        raise spec["clusterSelector"].error("Give a rayClusterSpec: Fairway schedules the cluster with the job.")
    cluster, mode = spec["rayClusterSpec"].required(), spec["submissionMode"].text("K8sJobMode")
    head, autoscales = _pod_set("head", 1, cluster["headGroupSpec"]["template"]), cluster["enableInTreeAutoscaling"]
    image = {"image": head.template["spec"]["containers"][0].get("image", "")}
    if autoscales:
        resources = cluster["autoscalerOptions"]["resources"].mapping() or RAY_AUTOSCALER["resources"]
        head = _with_container(head, "containers", RAY_AUTOSCALER | image | {"resources": resources})
    yield _with_container(head, "containers", RAY_SUBMITTER | image) if mode == "SidecarMode" else head
    for group in cluster["workerGroupSpecs"].entries():
        yield _ray_workers(group, bool(autoscales))
    if mode == "K8sJobMode":
        given, default = spec["submitterPodTemplate"], {"containers": [RAY_SUBMITTER | image], "restartPolicy": "Never"}
        yield _pod_set("submitter", 1, given or Field({"spec": default}, given.path))


def _ray_workers(group: Field, autoscales: bool) -> ManifestPodSet:
    name, hosts = group["groupName"].required().text().lower(), 0 if group["suspend"] else group["numOfHosts"].count(1)
    fewest, most = group["minReplicas"].count(0), group["maxReplicas"].count(RAY_UNBOUNDED)
    if not autoscales:
        fewest = most = max(fewest, min(group["replicas"].count(0), most))
    elif most == RAY_UNBOUNDED:
        raise group["maxReplicas"].error("Set this: Fairway holds room for the most workers that the group may have.")
    found = _pod_set(f"{name}-group" if name in ("head", "submitter") else name, most * hosts, group["template"])
    return replace(found, min_count=min(fewest, most) * hosts)


def read_leader_worker_set(lws: Field) -> Iterator[ManifestPodSet]:
    _refuse_exclusive_topology(lws)
    groups, group = lws["spec"]["replicas"].count(1), lws["spec"]["leaderWorkerTemplate"]
    leaders = int(bool(group["leaderTemplate"]))  # without a template of its own, a leader is one more worker
    if leaders:
        yield _pod_set("leader", groups, group["leaderTemplate"], {f"{LWS}group-index": 1})
    each = max(0, group["size"].count(1) - leaders)
    labels = {f"{LWS}group-index": each, f"{LWS}worker-index": 1}
    yield replace(_pod_set("worker", groups * each, group["workerTemplate"], labels), first_index=leaders)


def read_volcano_job(job: Field) -> Iterator[ManifestPodSet]:
    for number, task in enumerate(job["spec"]["tasks"].required().entries()):
        name = task["name"].text(f"default{number}")
        yield _pod_set(name, task["replicas"].count(0), task["template"], {TASK_INDEX: 1})


def _pod_set(name: str, count: int, template: Field, index_labels: Mapping[str, int] | None = None) -> ManifestPodSet:
    spec = template.required()["spec"]
    for container in (*spec["containers"].required().entries(), *spec["initContainers"].entries()):
        container["name"].required().text()
    return ManifestPodSet(name, count, template.path, template.mapping(), count, index_labels or {})


def _with_container(pod_set: ManifestPodSet, group: str, container: Manifest) -> ManifestPodSet:
    """Returns the pod set with a container that its operator adds."""
    template = merged(pod_set.template, {"spec": {group: [container]}})
    return replace(pod_set, template=template, added=(*pod_set.added, container["name"]))


def _replica_specs(specs: Field, leader: str) -> dict[str, Field]:
    """Returns a Kubeflow job's roles by their lower-case names, with the leader first."""
    given = {str(key).lower(): specs[key] for key in specs.required().mapping()}
    for name in sorted(given.keys() - {leader, "worker"}):
        raise given[name].error(f"The roles of this kind are {leader.title()} and Worker.")
    return {name: given[name] for name in (leader, "worker") if name in given}


def _pods_at_once(job_spec: Field) -> int:
    parallelism = job_spec["parallelism"].count(1)
    return min(parallelism, job_spec["completions"].count(parallelism))


def _runs_in_one_wave(job_spec: Field) -> bool:
    """Whether all of a Job's completions run at once, so that a completion index names one worker."""
    return job_spec["completions"].count(0) <= job_spec["parallelism"].count(1)


def _refuse_exclusive_topology(holder: Field) -> None:
    for key in EXCLUSIVE_TOPOLOGY:
        if (level := holder["metadata"]["annotations"][key]) and level.text() != HOSTNAME:
            raise level.error("Remove this: Fairway chooses the nodes, and cannot give each group a domain to itself.")
