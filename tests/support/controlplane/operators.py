"""Stand-ins for the operators: they make a job's pods, with the real ones' labels and order, and report the outcome.

A PyTorchJob succeeds with its master, an MPIJob with its launcher, and a RayJob with its submitter or else its head.
A pod that has gone is replaced, which the real training operator does only if its role may restart.
A failed one fails its job, except that a JobSet restarts as often as it may.
"""

from collections import defaultdict
from copy import deepcopy

from tests.support.controlplane.client import GROUPS, is_true, timestamp
from tests.support.controlplane.controller import Controller
from tests.support.controlplane.kinds import controller_of, is_suspended, outcome, pod_sets, reference_to

CHILDREN = {"jobs": "Job", "pods": "Pod", "rayclusters": "RayCluster", "jobsets": "JobSet", "podgroups": "PodGroup"}
POD_GROUP = "scheduling.k8s.io/group-name"
OPERATOR_PLURALS = {
    "JobSet": "jobsets",
    "PyTorchJob": "pytorchjobs",
    "TrainJob": "trainjobs",
    "MPIJob": "mpijobs",
    "RayJob": "rayjobs",
    "LeaderWorkerSet": "leaderworkersets",
    "VolcanoJob": "vcjobs",
}
JOBSET, KUBEFLOW, LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
INIT_PYTORCH = {"name": "init-pytorch", "image": "alpine", "resources": {"requests": {"cpu": "50m", "memory": "10Mi"}}}


class Operators(Controller):
    user = "operators"

    def __init__(self, plane, kinds):
        super().__init__(plane)
        self.plurals = [OPERATOR_PLURALS[kind] for kind in kinds]
        self.watches = {*self.plurals, *CHILDREN}

    def reconcile(self):
        self._children = defaultdict(list)
        for plural in CHILDREN:
            for child in self.informer.list(plural):
                self._children[plural, controller_of(child).get("uid")].append(child)
        for plural in self.plurals:
            for job in self.informer.list(plural):
                if "deletionTimestamp" not in job["metadata"] and not outcome(job):
                    with self.ignoring_retryable_errors():
                        self.set_status(plural, job, getattr(self, f"_{plural}")(job))

    def _jobsets(self, job):
        name, groups, status = job["metadata"]["name"], job["spec"]["replicatedJobs"], job.get("status", {})
        restarts, wanted = status.get("restarts", 0), {}
        reached = {each["name"]: each for each in status.get("replicatedJobsStatus", ())}
        for group in groups:
            labels = {f"{JOBSET}jobset-name": name, f"{JOBSET}replicatedjob-name": group["name"]}
            needs = group.get("dependsOn", ())
            counted = [(on["name"], "ready" if on["status"] == "Ready" else "succeeded") for on in needs]
            exists = any(reached.get(group["name"], {}).get(count) for count in ("active", "succeeded", "failed"))
            if exists or all(reached.get(other, {}).get(count) for other, count in counted):
                for index in range(group.get("replicas", 1)):
                    marks = {**labels, f"{JOBSET}job-index": str(index), f"{JOBSET}restart-attempt": str(restarts)}
                    spec = {"completionMode": "Indexed", "completions": 1, **group["template"]["spec"]}
                    spec["completions"] = max(spec["completions"], spec.get("parallelism", 1))
                    spec["template"] = _labelled(_restarting("OnFailure", spec["template"]), marks)
                    wanted[f"{name}-{group['name']}-{index}"] = _labelled({"spec": spec}, marks)
        for child in self._children["jobs", job["metadata"]["uid"]]:
            if child["metadata"]["labels"][f"{JOBSET}restart-attempt"] != str(restarts):
                self.delete("jobs", child)
                return status
        children = self._sync_children("jobs", job, {} if is_suspended(job) else wanted)
        statuses = [_group_status(group["name"], children) for group in groups]
        ends = [outcome(child) for child in children]
        if "Failed" in ends and restarts < job["spec"].get("failurePolicy", {}).get("maxRestarts", 0):
            return {"restarts": restarts + 1}
        done = ends.count("Succeeded") == sum(group.get("replicas", 1) for group in groups)
        end = "Failed" if "Failed" in ends else "Completed" if done else None
        return {"restarts": restarts, "replicatedJobsStatus": statuses, "conditions": _conditions(end)}

    def _trainjobs(self, job):
        """Runs a TrainJob's runtime unchanged, as a JobSet."""
        meta, ref = job["metadata"], job["spec"]["runtimeRef"]
        namespace = meta["namespace"] if ref.get("kind") == "TrainingRuntime" else None
        runtime = self.client.get(
            "trainingruntimes" if namespace else "clustertrainingruntimes", ref["name"], namespace
        )
        jobsets = self._sync_children("jobsets", job, {meta["name"]: runtime["spec"]["template"]}) if runtime else []
        end = next(map(outcome, jobsets), None)
        return {"conditions": _conditions("Complete" if end == "Succeeded" else end)}

    def _pytorchjobs(self, job):
        name, specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
        wanted = _kubeflow_pods(job, pod_sets(job))
        for pod in wanted.values():
            if policy := job["spec"].get("elasticPolicy"):
                sizes = {"name": "PET_NNODES", "value": f"{policy['minReplicas']}:{policy['maxReplicas']}"}
                pod["spec"]["containers"] = [c | {"env": [*c.get("env", ()), sizes]} for c in pod["spec"]["containers"]]
            if "Master" in specs and pod["metadata"]["labels"][f"{KUBEFLOW}replica-type"] == "worker":
                pod["spec"]["initContainers"] = [*pod["spec"].get("initContainers", ()), INIT_PYTORCH]
        pods = self._sync_children("pods", job, {} if is_suspended(job) else wanted)
        roles = {}
        for role in specs:
            ends = [outcome(pod) for pod in pods if pod["metadata"]["name"].startswith(f"{name}-{role.lower()}-")]
            roles[role] = {"active": ends.count(None)}
        return {"replicaStatuses": roles, "conditions": _conditions(_end(pods, leader=next(iter(wanted))))}

    def _mpijobs(self, job):
        specs, launcher = job["spec"]["mpiReplicaSpecs"], f"{job['metadata']['name']}-launcher"
        wanted = _kubeflow_pods(job, [("worker", specs["Worker"]["replicas"], specs["Worker"]["template"])])
        workers = self._sync_children("pods", job, wanted)
        waits = job["spec"].get("launcherCreationPolicy") == "WaitForWorkersReady" and not _ready(workers, wanted)
        template = _labelled(specs["Launcher"]["template"], {f"{KUBEFLOW}job-role": "launcher"})
        template["spec"]["containers"][0].setdefault("env", []).append({"name": "NVIDIA_VISIBLE_DEVICES"})
        jobs = self._ensure_job(job, launcher, _restarting("OnFailure", template), waits)
        return {"conditions": _conditions(_end([*jobs, *workers], leader=launcher))}

    def _rayjobs(self, job):
        name = f"{job['metadata']['name']}-cluster"
        wanted = {} if is_suspended(job) else {name: {"spec": job["spec"]["rayClusterSpec"]}}
        clusters = self._sync_children("rayclusters", job, wanted)
        if not clusters:
            return {"jobDeploymentStatus": "Suspended" if is_suspended(job) else "Initializing"}
        wanted = {
            f"{name}-{group}-{index}": _labelled(template, {"ray.io/cluster": name, "ray.io/group": group})
            for group, count, template in pod_sets(job)
            for index in range(count)
        }
        children, leader = self._sync_children("pods", clusters[0], wanted), f"{name}-head-0"
        if submitter := job["spec"].get("submitterPodTemplate"):
            leader = job["metadata"]["name"]
            children += self._ensure_job(job, leader, submitter, waits=not _ready(children, wanted))
        if not (end := _end(children, leader)):
            return {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": name}
        status = {"jobDeploymentStatus": "Complete" if end == "Succeeded" else "Failed", "jobStatus": end.upper()}
        self.set_status("rayjobs", job, status)  # first, or a lost race would start it again
        self.delete("rayclusters", clusters[0])
        return status

    def _leaderworkersets(self, job):
        name, spec, wanted = job["metadata"]["name"], job["spec"], {}
        templates = spec["leaderWorkerTemplate"]
        pods = {pod["metadata"]["name"]: pod for pod in self._children["pods", job["metadata"]["uid"]]}
        for group in range(spec.get("replicas", 1)):
            leader = pods.get(f"{name}-{group}")
            has_leader = leader and (spec.get("startupPolicy") != "LeaderReady" or is_true(leader, "Ready"))
            for index in range(templates.get("size", 1) if has_leader else 1):
                template = (not index and templates.get("leaderTemplate")) or templates["workerTemplate"]
                labels = {f"{LWS}name": name, f"{LWS}group-index": str(group), f"{LWS}worker-index": str(index)}
                wanted[f"{name}-{group}" + f"-{index}" * bool(index)] = _labelled(template, labels)
        return {"replicas": len(self._sync_children("pods", job, wanted))}

    def _vcjobs(self, job):
        """Runs a Volcano Job.

        Without a queue its pods go to kube-scheduler, since Volcano's stand-in may not be running.
        """
        name, spec, wanted = job["metadata"]["name"], job["spec"], {}
        if "queue" in spec:
            self._sync_children(
                "podgroups", job, {name: {"spec": {"queue": spec["queue"], "minMember": spec["minAvailable"]}}}
            )
        for task in spec["tasks"]:
            for index in range(task["replicas"]):
                labels = {"volcano.sh/task-spec": task["name"], "volcano.sh/task-index": str(index)}
                pod = wanted[f"{name}-{task['name']}-{index}"] = _labelled(task["template"], labels)
                pod["metadata"]["annotations"] = {**pod["metadata"].get("annotations", {}), POD_GROUP: name}
        ends = [outcome(pod) for pod in self._sync_children("pods", job, wanted)]
        done = ends.count("Succeeded") == len(wanted)
        return {"state": {"phase": "Failed" if "Failed" in ends else "Completed" if done else "Running"}}

    def _ensure_job(self, owner, name, template, waits):
        """Creates a Job of one pod as soon as `waits` is false, and keeps it from then on."""
        made = self._children["jobs", owner["metadata"]["uid"]]
        return self._sync_children("jobs", owner, {name: {"spec": {"template": template}}}) if made or not waits else []

    def _sync_children(self, plural, owner, wanted):
        """Creates the wanted children and deletes the others. Returns those that remain."""
        children = {child["metadata"]["name"]: child for child in self._children[plural, owner["metadata"]["uid"]]}
        for name in [name for name in wanted if name not in children]:
            meta = {"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": [reference_to(owner)]}
            kind = {"apiVersion": GROUPS.get(plural, "v1"), "kind": CHILDREN[plural]}
            body = {**kind, "metadata": {**wanted[name].get("metadata", {}), **meta}, "spec": wanted[name]["spec"]}
            with self.ignoring_retryable_errors():
                children[name] = self.create(plural, body)
        live = {name: child for name, child in children.items() if "deletionTimestamp" not in child["metadata"]}
        for name in live.keys() - wanted.keys():
            self.delete(plural, live.pop(name))
        return list(live.values())


def _group_status(name, children):
    jobs = [child for child in children if child["metadata"]["labels"][f"{JOBSET}replicatedjob-name"] == name]
    ends = [outcome(child) for child in jobs]
    ready = sum(bool(child["status"].get("ready") or outcome(child)) for child in jobs)
    counts = {"active": ends.count(None), "succeeded": ends.count("Succeeded"), "failed": ends.count("Failed")}
    return {"name": name, "ready": ready, "suspended": 0, **counts}


def _kubeflow_pods(job, roles):
    name = job["metadata"]["name"]
    return {
        f"{name}-{role}-{index}": _labelled(
            _restarting("Never", template),
            {f"{KUBEFLOW}job-name": name, f"{KUBEFLOW}replica-type": role, f"{KUBEFLOW}replica-index": str(index)},
        )
        for role, count, template in roles
        for index in range(count)
    }


def _labelled(template, labels):
    meta = template.get("metadata") or {}
    return {**deepcopy(template), "metadata": {**meta, "labels": {**meta.get("labels", {}), **labels}}}


def _restarting(policy, template):
    return {**template, "spec": {"restartPolicy": policy, **template["spec"]}}


def _ready(pods, wanted):
    return sum(is_true(pod, "Ready") for pod in pods) == len(wanted)


def _end(children, leader):
    ends = {child["metadata"]["name"]: outcome(child) for child in children}
    return "Failed" if "Failed" in ends.values() else ends.get(leader)


def _conditions(end):
    if not end:
        return []
    return [{"type": end, "status": "True", "reason": end, "message": end, "lastTransitionTime": timestamp()}]
