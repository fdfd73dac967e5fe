"""Stand-ins for the JobSet, Kubeflow and Ray operators: they make a job's pods, remove them, and report the outcome.

A PyTorchJob succeeds with its master and a RayJob with its head. Any failed pod fails either. Nothing is restarted.
"""

from collections import defaultdict

from tests.controlplane.client import GROUPS, timestamp
from tests.controlplane.controller import Controller
from tests.controlplane.kinds import controller_of, is_suspended, outcome, pod_sets, reference_to

KINDS = {"jobs": "Job", "pods": "Pod", "rayclusters": "RayCluster"}


class Operators(Controller):
    user = "operators"
    watches = ("jobsets", "pytorchjobs", "rayjobs", *KINDS)

    def reconcile(self):
        self._children = defaultdict(list)
        for plural in KINDS:
            for child in self.mirror.list(plural):
                self._children[controller_of(child).get("uid")].append(child)
        for plural, step in {"jobsets": self._jobset, "pytorchjobs": self._pytorch, "rayjobs": self._ray}.items():
            for job in self.mirror.list(plural):
                if "deletionTimestamp" not in job["metadata"] and not outcome(job):
                    with self.trying():
                        self.set_status(plural, job, step(job))

    def _jobset(self, job):
        name, wanted, groups = job["metadata"]["name"], {}, job["spec"]["replicatedJobs"]
        for group in groups:
            labels = {"jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": group["name"]}
            spec = group["template"]["spec"]
            spec = {"completionMode": "Indexed", **spec, "template": _labelled(spec["template"], labels)}
            for index in range(group.get("replicas", 1)):
                wanted[f"{name}-{group['name']}-{index}"] = _labelled({"spec": spec}, labels)
        children = self._keep("jobs", job, {} if is_suspended(job) else wanted)
        statuses = []
        for group in groups:
            ends = [
                outcome(c) for c in children if c["metadata"]["name"].rpartition("-")[0] == f"{name}-{group['name']}"
            ]
            counts = {"active": ends.count(None), "succeeded": ends.count("Succeeded"), "failed": ends.count("Failed")}
            statuses.append({"name": group["name"], "ready": counts["active"], "suspended": 0, **counts})
        ends = [outcome(child) for child in children]
        end = "Failed" if "Failed" in ends else "Completed" if ends.count("Succeeded") == len(wanted) else None
        return {"replicatedJobsStatus": statuses, "conditions": _conditions(end)}

    def _pytorch(self, job):
        name = job["metadata"]["name"]
        wanted = _pods(job, name, "training.kubeflow.org/job-name", "training.kubeflow.org/replica-type")
        pods = self._keep("pods", job, {} if is_suspended(job) else wanted)
        roles = {}
        for role in job["spec"]["pytorchReplicaSpecs"]:
            ends = [outcome(pod) for pod in pods if pod["metadata"]["name"].startswith(f"{name}-{role.lower()}-")]
            roles[role] = {"active": ends.count(None)}
        return {"replicaStatuses": roles, "conditions": _conditions(_end(pods, leader=next(iter(wanted))))}

    def _ray(self, job):
        name = f"{job['metadata']['name']}-cluster"
        wanted = {} if is_suspended(job) else {name: {"spec": job["spec"]["rayClusterSpec"]}}
        clusters = self._keep("rayclusters", job, wanted)
        if not clusters:
            return {"jobDeploymentStatus": "Suspended" if is_suspended(job) else "Initializing"}
        pods = self._keep("pods", clusters[0], _pods(job, name, "ray.io/cluster", "ray.io/group"))
        if not (end := _end(pods, leader=f"{name}-head-0")):
            return {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": name}
        status = {"jobDeploymentStatus": "Complete" if end == "Succeeded" else "Failed", "jobStatus": end.upper()}
        self.set_status("rayjobs", job, status)  # first, or a lost race would start it again
        self.delete("rayclusters", clusters[0])
        return status

    def _keep(self, plural, owner, wanted):
        """Makes the children of these names and deletes the others. Returns those that stay."""
        children = {child["metadata"]["name"]: child for child in self._children[owner["metadata"]["uid"]]}
        for name in [name for name in wanted if name not in children]:
            meta = {"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": [reference_to(owner)]}
            kind = {"apiVersion": GROUPS.get(plural, "v1"), "kind": KINDS[plural]}
            body = {**kind, "metadata": {**wanted[name].get("metadata", {}), **meta}, "spec": wanted[name]["spec"]}
            with self.trying():
                children[name] = self.create(plural, body)
        live = {name: child for name, child in children.items() if "deletionTimestamp" not in child["metadata"]}
        for name in live.keys() - wanted.keys():
            self.delete(plural, live.pop(name))
        return list(live.values())


def _pods(job, prefix, job_label, set_label):
    return {
        f"{prefix}-{pod_set.name}-{index}": _labelled(pod_set.template, {job_label: prefix, set_label: pod_set.name})
        for pod_set in pod_sets(job)
        for index in range(pod_set.count)
    }


def _labelled(template, labels):
    meta = template.get("metadata", {})
    return {**template, "metadata": {**meta, "labels": {**meta.get("labels", {}), **labels}}}


def _end(pods, leader):
    ends = {pod["metadata"]["name"]: outcome(pod) for pod in pods}
    return "Failed" if "Failed" in ends.values() else ends.get(leader)


def _conditions(end):
    if not end:
        return []
    return [{"type": end, "status": "True", "reason": end, "message": end, "lastTransitionTime": timestamp()}]
