"""The part of the stand-in for Kueue that decides about quota. It knows a ClusterQueue's ceiling, but no cohort's."""

from collections import Counter

from tests.support.controlplane.client import is_true
from tests.support.controlplane.resources import amounts, number, requests

UNLIMITED = "1P"


class QuotaNotReserved(Exception):
    """Raised with the reason and the message for the condition QuotaReserved=False."""


def checks_of(queue):
    return [check["name"] for check in queue["spec"].get("admissionChecksStrategy", {}).get("admissionChecks", ())]


def queue_of(informer, workload):
    name = workload["spec"].get("queueName", "")
    local = informer.get("localqueues", name, workload["metadata"]["namespace"])
    if local is None:
        raise QuotaNotReserved("Inadmissible", f"LocalQueue {name} doesn't exist")
    name = local["spec"]["clusterQueue"]
    queue = informer.get("clusterqueues", name)
    if queue is None:
        raise QuotaNotReserved("Inadmissible", f"ClusterQueue {name} doesn't exist")
    if inactive_reason(informer, queue):
        raise QuotaNotReserved("Inadmissible", f"ClusterQueue {name} is inactive")
    return queue


def inactive_reason(informer, queue):
    """Returns why the ClusterQueue admits nothing, or None if it is active."""
    if queue["spec"].get("stopPolicy", "None") != "None":
        return "Stopped"
    if not all(informer.get("resourceflavors", flavor) for flavor, _ in _ceilings(queue).values()):
        return "FlavorNotFound"
    checks = [informer.get("admissionchecks", name) for name in checks_of(queue)]
    if not all(checks):
        return "AdmissionCheckNotFound"
    return None if all(is_true(check, "Active") for check in checks) else "AdmissionCheckInactive"


def reserving_workloads(informer, queue):
    return [
        workload
        for workload in informer.list("workloads")
        if workload.get("status", {}).get("admission", {}).get("clusterQueue") == queue["metadata"]["name"]
        and not is_true(workload, "Finished")
    ]


def admission(informer, workload, queue, excluded):
    """Returns the admission that reserves the Workload's quota, or raises `QuotaNotReserved`."""
    namespace = informer.get("namespaces", workload["metadata"]["namespace"])
    selector = queue["spec"].get("namespaceSelector")
    if selector is None or not selector.get("matchLabels", {}).items() <= namespace["metadata"]["labels"].items():
        raise QuotaNotReserved("Pending", "workload namespace doesn't match ClusterQueue selector")
    ceilings, used, assignments = _ceilings(queue), Counter(), []
    for other in reserving_workloads(informer, queue):
        for assignment in other["status"]["admission"]["podSetAssignments"]:
            used += amounts(assignment.get("resourceUsage"))
    for pod_set in workload["spec"]["podSets"]:
        assignment = {"name": pod_set["name"], "count": pod_set["count"]}
        problem = f"couldn't assign flavors to pod set {pod_set['name']}"
        for resource, each in requests(pod_set["template"]["spec"]).items():
            if resource.startswith(excluded) or (resource == "pods" and resource not in ceilings):
                continue
            if resource not in ceilings:
                raise QuotaNotReserved("Pending", f"{problem}: resource {resource} unavailable in ClusterQueue")
            flavor, ceiling = ceilings[resource]
            used[resource] += each * pod_set["count"]
            if used[resource] > ceiling:
                raise QuotaNotReserved("Pending", f"{problem}: insufficient quota for {resource} in flavor {flavor}")
            assignment.setdefault("flavors", {})[resource] = flavor
            assignment.setdefault("resourceUsage", {})[resource] = str(each * pod_set["count"])
        assignments.append(assignment)
    return {"clusterQueue": queue["metadata"]["name"], "podSetAssignments": assignments}


def _ceilings(queue):
    """Returns, for each resource, its first flavor and the most that the queue may hold."""
    ceilings = {}
    for group in queue["spec"].get("resourceGroups", ()):
        flavor = group["flavors"][0]
        for quota in flavor["resources"]:
            borrowing = number(quota.get("borrowingLimit", UNLIMITED if queue["spec"].get("cohortName") else 0))
            ceilings[quota["name"]] = flavor["name"], number(quota["nominalQuota"]) + borrowing
    return ceilings
