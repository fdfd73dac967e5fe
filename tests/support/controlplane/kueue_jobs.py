"""The part of the stand-in for Kueue that turns a job into a Workload, and an admission into changes to the job."""

from copy import deepcopy
from hashlib import sha1

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.kinds import ADMISSION_GATE, QUEUE, pod_sets, reference_to, set_suspended

PREFIX = "kueue.x-k8s.io/"
IN_USE = PREFIX + "resource-in-use"
MANAGED = PREFIX + "managed"  # a label and a finalizer of a bare Pod
POD_GATES = (ADMISSION_GATE, {"name": PREFIX + "topology"})
JOB_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/controller-uid")  # which a Workload leaves out


class Conflict(Exception):
    pass


def label(obj, name):
    return obj["metadata"].get("labels", {}).get(name, "")


def workload_for(informer, job):
    """Returns the Workload for a job, or None while the job's priority class is missing."""
    meta, sets = job["metadata"], []
    for name, count, template in pod_sets(job):
        kept = {} if job["kind"] == "Pod" else template.get("metadata", {})
        labels = {key: value for key, value in kept.get("labels", {}).items() if key not in JOB_LABELS}
        kept = {
            key: value for key, value in {"labels": labels, "annotations": kept.get("annotations")}.items() if value
        }
        sets.append({"name": name, "count": count, "template": {"metadata": kept, "spec": template["spec"]}})
    if (priority := _priority(informer, job, sets)) is None:
        return None
    return {
        "apiVersion": GROUPS["workloads"],
        "kind": "Workload",
        "metadata": {
            "name": f"{job['kind'].lower()}-{meta['name']}-{sha1(meta['uid'].encode()).hexdigest()[:5]}",
            "namespace": meta["namespace"],
            "labels": {PREFIX + "job-uid": meta["uid"]},
            "finalizers": [IN_USE],
            "ownerReferences": [reference_to(job)],
        },
        "spec": {"queueName": label(job, QUEUE), "podSets": sets, **priority},
    }


def matches(job, workload):
    """Returns whether the Workload still describes the job's pod sets."""

    def shape(count, template):
        return count, [(each.get("image"), each.get("resources") or {}) for each in template["spec"]["containers"]]

    wanted = [shape(count, template) for _, count, template in pod_sets(job)]
    return wanted == [shape(each["count"], each["template"]) for each in workload["spec"]["podSets"]]


def started(informer, job, workload):
    """Returns the job unsuspended, with the admission's labels, selectors and tolerations in its templates."""
    job, status = deepcopy(job), workload["status"]
    updates = [update for check in status.get("admissionChecks", ()) for update in check.get("podSetUpdates", ())]
    for (name, _, template), given in zip(pod_sets(job), status["admission"]["podSetAssignments"], strict=True):
        labels = {
            PREFIX + "podset": name,
            PREFIX + "local-queue-name": workload["spec"]["queueName"],
            PREFIX + "cluster-queue-name": status["admission"]["clusterQueue"],
        }
        _merge(template, {"labels": labels, "annotations": {PREFIX + "workload": workload["metadata"]["name"]}})
        for flavor in given.get("flavors", {}).values():
            spec = (informer.get("resourceflavors", flavor) or {}).get("spec", {})
            _merge(template, {"nodeSelector": spec.get("nodeLabels", {}), "tolerations": spec.get("tolerations", ())})
        for update in updates:
            if update["name"] == name:
                _merge(template, update)
    if job["kind"] == "Pod":
        job["spec"]["schedulingGates"] = [gate for gate in job["spec"]["schedulingGates"] if gate not in POD_GATES]
    else:
        set_suspended(job, False)
    return job


def restored(job, workload):
    """Returns the job without what `started` added to its templates."""
    job = deepcopy(job)
    for (_, _, template), pod_set in zip(pod_sets(job), workload["spec"]["podSets"], strict=False):
        original = deepcopy(pod_set["template"])
        own = {key: value for key, value in template.get("metadata", {}).get("labels", {}).items() if key in JOB_LABELS}
        _merge(original, {"labels": own})
        for part, field in _FIELDS:
            if value := original.get(part, {}).get(field):
                template.setdefault(part, {})[field] = value
            else:
                template.get(part, {}).pop(field, None)
    return job


_FIELDS = (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector"), ("spec", "tolerations"))


def _merge(template, update):
    for part, field in _FIELDS:
        if not (added := update.get(field)):
            continue
        if field == "tolerations":
            present = template[part].setdefault(field, [])
            present += [each for each in added if each not in present]
            continue
        present = template.setdefault(part, {}).setdefault(field, {})
        for key, value in added.items():
            if present.setdefault(key, value) != value:
                raise Conflict(f"invalid admission check PodSetUpdate: conflict for {field}: conflict for key={key}")


def _priority(informer, job, sets):
    if name := label(job, PREFIX + "priority-class"):
        plural, group, kind = "workloadpriorityclasses", "kueue.x-k8s.io", "WorkloadPriorityClass"
    elif name := next(filter(None, (each["template"]["spec"].get("priorityClassName") for each in sets)), None):
        plural, group, kind = "priorityclasses", "scheduling.k8s.io", "PriorityClass"
    else:
        return {"priority": 0}
    found = informer.get(plural, name)
    return found and {"priority": found["value"], "priorityClassRef": {"group": group, "kind": kind, "name": name}}
