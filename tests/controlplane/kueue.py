"""A stand-in for Kueue's controller: it reserves quota for a Job, waits for the admission checks, and starts it.

It knows a ClusterQueue's own ceiling and nothing of cohorts, webhooks or eviction.
"""

import math

from tests.controlplane.client import is_true, timestamp
from tests.controlplane.controller import Controller

GPU = "nvidia.com/gpu"
QUEUE = "kueue.x-k8s.io/queue-name"


class Kueue(Controller):
    is_real = False
    watches = ("jobs", "workloads")

    def reconcile(self):
        workloads = {w["metadata"]["ownerReferences"][0]["uid"]: w for w in self.client.list("workloads")}
        jobs = [job for job in self.client.list("jobs", labels=QUEUE) if not is_true(job, "Complete")]
        unfinished = [workloads[job["metadata"]["uid"]] for job in jobs if job["metadata"]["uid"] in workloads]
        for job in jobs:
            workload = workloads.get(job["metadata"]["uid"])
            if workload is None:
                self._create_workload(job)
            elif not workload["spec"]["active"]:
                continue
            elif not is_true(workload, "QuotaReserved"):
                if self._reserve(workload, unfinished):
                    return  # the next reservation must see this one
            elif job["spec"]["suspend"] and all(c["state"] == "Ready" for c in workload["status"]["admissionChecks"]):
                self.client.patch("jobs", job, {"spec": {"suspend": False}})

    def _create_workload(self, job):
        meta = job["metadata"]
        pod_set = {"name": "main", "count": job["spec"]["parallelism"], "template": job["spec"]["template"]}
        workload = {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": {
                "name": f"job-{meta['uid']}",
                "namespace": meta["namespace"],
                "ownerReferences": [
                    {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"]}
                ],
            },
            "spec": {"queueName": meta["labels"][QUEUE], "podSets": [pod_set]},
        }
        self.client.create("workloads", workload)

    def _reserve(self, workload, unfinished):
        name = workload["spec"]["queueName"]
        local = self.client.get("localqueues", name, workload["metadata"]["namespace"])
        queue = local and self.client.get("clusterqueues", local["spec"]["clusterQueue"])
        if not queue:
            return self._withhold(workload, f"LocalQueue {name} doesn't exist")
        checks = [check["name"] for check in queue["spec"]["admissionChecksStrategy"]["admissionChecks"]]
        if not all(is_true(self.client.get("admissionchecks", check) or {}, "Active") for check in checks):
            return self._withhold(workload, "the ClusterQueue is inactive")

        admission = {"clusterQueue": queue["metadata"]["name"], "podSetAssignments": [{"name": "main"}]}
        used = sum(_gpus(other) for other in unfinished if other.get("status", {}).get("admission") == admission)
        quota = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
        if used + _gpus(workload) > quota["nominalQuota"] + quota.get("borrowingLimit", math.inf):
            return self._withhold(workload, f"insufficient quota for {GPU}")
        pending = {"state": "Pending", "message": "", "lastTransitionTime": timestamp()}
        states = [{"name": check, **pending} for check in checks]
        self._set_status(workload, "True", "Quota reserved", admission=admission, admissionChecks=states)
        return True

    def _withhold(self, workload, message):
        if "status" not in workload:
            self._set_status(workload, "False", message)
        return False

    def _set_status(self, workload, reserved, message, **fields):
        condition = {"type": "QuotaReserved", "status": reserved, "reason": "Decided", "message": message}
        status = {"conditions": [{**condition, "lastTransitionTime": timestamp()}], **fields}
        self.client.patch("workloads", workload, {"status": status}, "status")


def _gpus(workload):
    (pod_set,) = workload["spec"]["podSets"]
    return pod_set["count"] * int(pod_set["template"]["spec"]["containers"][0]["resources"]["limits"][GPU])
