"""Faults in the cluster: manual edits and deletions, and node failures. Each waits until it has a target."""

import time
from contextlib import suppress
from functools import partial

import urllib3

from tests.end_to_end.chaos.history import PREFIX
from tests.support.controlplane.client import ApiError
from tests.support.waiting import eventually

RUN, JOB = f"{PREFIX}run", f"{PREFIX}job"
DEAD_S = (1, 4)
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


def retry(action, what):
    """Calls `action` until it returns something true. Its object may be gone, and the API server may be restarting."""

    def attempt():
        with suppress(ApiError, urllib3.exceptions.HTTPError):
            return action()

    return eventually(attempt, what)


def change_random_object(plural, change, run, random, is_eligible=lambda obj: True):
    def attempt():
        objects = run.stack.client.list(plural, labels=None if plural == "workloads" else f"{PREFIX}owner")
        fit = [obj for obj in objects if "deletionTimestamp" not in obj["metadata"] and is_eligible(obj)]
        return fit and change(run, plural, random.choice(fit))

    retry(attempt, f"{plural} to change")


def delete(run, plural, obj, **options):
    _record_deletion(run, obj)
    return run.stack.client.delete(plural, obj, **{"propagationPolicy": "Background", **options})


def edit(spec, run, plural, obj):
    """Patches the object's spec, and returns whether that changed it."""
    return run.stack.client.patch(plural, obj, {"spec": spec})["spec"] != obj["spec"]


def deactivate(run, plural, workload):
    _record_deletion(run, workload)
    return edit({"active": False}, run, plural, workload)


def evict(run, plural, pod):
    run.stack.kubelet.disrupt(pod)
    return run.stack.client.delete(plural, pod)


def _record_deletion(run, obj):
    """Notes that a fault deleted one of a job's objects, so that the checks allow that job to fail."""
    if obj.get("apiVersion", "").startswith("kueue"):
        obj = obj["spec"]["podSets"][0]["template"]
    if job := obj["metadata"]["labels"].get(JOB):
        run.deleted_by_hand.add(int(job))


def _is_running(pod):
    return pod["status"]["phase"] == "Running"


def _is_active(job):
    return not job["spec"]["suspend"] and f"{PREFIX}uncreated" not in job["metadata"]["annotations"]


def _is_a_gang(job):
    return _is_active(job) and job["spec"]["completions"] > 1


def kill_node(aftermath, run, random):
    """Powers off a node under a running pod, and later restores it.

    The test control plane has no node lifecycle controller, so this does that controller's work.
    """
    client, kubelet = run.stack.client, run.stack.kubelet
    busy = retry(lambda: list(filter(_is_running, client.list("pods"))), "a busy node")
    name = random.choice(busy)["spec"]["nodeName"]
    node = retry(lambda: client.get("nodes", name), name)
    retry(lambda: client.patch("nodes", node, {"spec": {"taints": [UNREACHABLE]}}), "the taint")
    retry(lambda: kubelet.set_ready(name, False) or True, "the node to die")
    time.sleep(random.uniform(0, 1))
    if aftermath == "deleted":
        retry(lambda: not client.get("nodes", name) or client.delete("nodes", node), "the node to go")
    if aftermath != "rebooted":
        _evict_pods(run.stack, name, **({"gracePeriodSeconds": 0} if aftermath == "deleted" else {}))
    time.sleep(random.uniform(*DEAD_S))
    _evict_pods(run.stack, name)  # nothing that was on it has survived
    again = {"metadata": {"name": name, "labels": node["metadata"]["labels"]}, "status": node["status"]}
    retry(lambda: client.get("nodes", name) or client.create("nodes", again), "the node to return")
    retry(lambda: kubelet.set_ready(name, True) or True, "the node to be ready")
    retry(lambda: client.patch("nodes", node, {"spec": {"taints": []}}), "the taint to go")


def _evict_pods(stack, node, **options):
    def is_clear():
        for pod in stack.client.list("pods"):
            is_there = pod["spec"].get("nodeName") == node and pod["status"]["phase"] in ("Pending", "Running")
            if is_there and "deletionTimestamp" not in pod["metadata"]:
                stack.kubelet.disrupt(pod)
                stack.client.delete("pods", pod, **options)
        return True

    retry(is_clear, f"the pods of {node} to be evicted")


def _fault(times, plural, change, **options):
    return times, partial(change_random_object, plural, change, **options)


# By name: how many times it comes up in a round of all faults, and the fault.
CLUSTER_FAULTS = {
    "a Job is deleted": _fault(6, "jobs", delete, is_eligible=_is_active),
    "a Job is deleted without its pods": _fault(
        6, "jobs", partial(delete, propagationPolicy="Orphan"), is_eligible=_is_active
    ),
    "a Job is suspended": _fault(6, "jobs", partial(edit, {"suspend": True}), is_eligible=_is_active),
    "a Job's parallelism is cut": _fault(6, "jobs", partial(edit, {"parallelism": 1}), is_eligible=_is_a_gang),
    "a Job's parallelism is raised": _fault(4, "jobs", partial(edit, {"parallelism": 5}), is_eligible=_is_active),
    "a pod is deleted": _fault(
        8, "pods", delete, is_eligible=lambda pod: pod["status"]["phase"] in ("Pending", "Running")
    ),
    "a pod is deleted by force": _fault(6, "pods", partial(delete, gracePeriodSeconds=0), is_eligible=_is_running),
    "a pod is evicted": _fault(8, "pods", evict, is_eligible=_is_running),
    "a disruption budget is deleted": _fault(4, "poddisruptionbudgets", delete),
    "a NetworkPolicy is deleted": _fault(2, "networkpolicies", delete),
    "a ResourceQuota is deleted": _fault(4, "resourcequotas", delete),
    "a ResourceQuota is raised": _fault(
        4, "resourcequotas", partial(edit, {"hard": {"requests.nvidia.com/gpu": "99"}})
    ),
    "a node dies, and its pods are evicted": (6, partial(kill_node, "evicted")),
    "a node dies, and is deleted": (6, partial(kill_node, "deleted")),
    "a node dies, and reboots": (6, partial(kill_node, "rebooted")),
}
KUEUE_FAULTS = {
    "a Workload is deleted": _fault(6, "workloads", delete),
    "a Workload is deactivated": _fault(6, "workloads", deactivate),
}
