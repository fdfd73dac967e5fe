"""A stand-in for Kueue's controller. test_kueue_protocol.py holds it and the real one to the same behaviour.

It knows nothing of cohorts, pod groups, preemption, or the check states Retry and Rejected.
"""

from copy import deepcopy

from tests.support.controlplane import kueue_jobs as jobs
from tests.support.controlplane import kueue_quota as quota
from tests.support.controlplane.client import condition, is_true, timestamp
from tests.support.controlplane.controller import Controller
from tests.support.controlplane.kinds import (
    MANAGED_NAMESPACES,
    PLURALS,
    QUEUE,
    controller_of,
    is_active,
    is_suspended,
    outcome,
    set_suspended,
)
from tests.support.controlplane.kueue_webhook import is_child, webhooks

DEACTIVATED = "The workload is deactivated"


class Kueue(Controller):
    is_real = False
    user = "kueue-controller"
    watches = (
        *PLURALS.values(),
        *("workloads", "localqueues", "clusterqueues", "resourceflavors", "admissionchecks"),
        *("namespaces", "priorityclasses", "workloadpriorityclasses"),
    )

    def __init__(self, plane, excluded=()):
        super().__init__(plane)
        self.excluded = tuple(excluded)

    def __enter__(self):
        self._reported = {}
        self.cleanup.enter_context(webhooks(self.plane))
        return super().__enter__()

    def reconcile(self):
        workloads = self.informer.list("workloads")
        by_owner = {controller_of(workload).get("uid"): workload for workload in workloads}
        owners = set()
        for job in self._managed_jobs():
            with self.ignoring_retryable_errors():
                if "deletionTimestamp" in job["metadata"]:
                    self._remove_finalizers(PLURALS[job["kind"]], job)
                else:
                    owners.add(job["metadata"]["uid"])
                    self._reconcile_job(job, by_owner.get(job["metadata"]["uid"]))
        for workload in workloads:
            if (
                jobs.IN_USE in workload["metadata"].get("finalizers", ())
                and controller_of(workload).get("uid") not in owners
            ):
                with self.ignoring_retryable_errors():
                    self._finish(workload, "OwnerNotFound", "The workload's owner no longer exists")
        for queue in self.informer.list("clusterqueues"):
            with self.ignoring_retryable_errors():
                self._report(queue)

    def _managed_jobs(self):
        wanted = MANAGED_NAMESPACES["matchLabels"].items()
        namespaces = [namespace["metadata"] for namespace in self.informer.list("namespaces")]
        managed = {meta["name"] for meta in namespaces if wanted <= meta["labels"].items()}
        for kind, plural in PLURALS.items():
            for job in self.informer.list(plural):
                is_held = kind != "Pod" or jobs.label(job, jobs.MANAGED)
                if job["metadata"]["namespace"] in managed and is_held and not is_child(job):
                    yield job

    def _reconcile_job(self, job, workload):
        """Takes one step for a job and its Workload, in the real controller's order of precedence."""
        if outcome(job) or (workload and is_true(workload, "Finished")):
            if workload:
                self._finish(workload, outcome(job), "The job has finished")
            self._remove_finalizers(PLURALS[job["kind"]], job)
        elif workload is None:
            self._stop(job)
            if wanted := jobs.workload_for(self.informer, job):
                self.create("workloads", wanted)
        elif "deletionTimestamp" in workload["metadata"] or not jobs.matches(job, workload):
            self._replace_workload(job, workload)
        elif not workload["spec"]["active"] or (is_true(workload, "Evicted") and is_true(workload, "QuotaReserved")):
            self._evict(job, workload)
        elif is_true(workload, "Admitted"):
            if is_suspended(job):
                self._start(job, workload)
        elif not is_suspended(job):
            self._stop(job, workload)
        elif is_true(workload, "QuotaReserved"):
            if all(check["state"] == "Ready" for check in workload["status"].get("admissionChecks", ())):
                self._set(workload, Admitted=(True, "Admitted", "The workload is admitted"))
        elif jobs.label(job, QUEUE) != workload["spec"].get("queueName", "") and not is_true(workload, "Evicted"):
            # Like the real one, it overlooks the label from an eviction until the next reservation.
            self.patch("workloads", workload, {"spec": {"queueName": jobs.label(job, QUEUE)}})
        else:
            self._reserve(workload)

    def _reserve(self, workload):
        changes = {"Requeued": (True, "Reactivated", "The workload was reactivated")}
        changes = changes if condition(workload, "Requeued") else {}
        try:
            queue = quota.queue_of(self.informer, workload)
            admission = quota.admission(self.informer, workload, queue, self.excluded)
        except quota.QuotaNotReserved as why:
            self._set(workload, QuotaReserved=(False, *why.args), **changes)
            return
        # Checks go with flavors, so a job that asks for nothing that the queue covers skips them.
        checked = any("flavors" in assignment for assignment in admission["podSetAssignments"])
        fields = {
            "admission": admission,
            "admissionChecks": _pending(workload, quota.checks_of(queue) if checked else ()),
        }
        message = f"Quota reserved in ClusterQueue {admission['clusterQueue']}"
        if condition(workload, "Evicted"):
            changes["Evicted"] = (False, "QuotaReserved", f"Previously: {DEACTIVATED}")
        self._set(workload, fields, QuotaReserved=(True, "QuotaReserved", message), **changes)

    def _start(self, job, workload):
        try:
            self.replace(PLURALS[job["kind"]], jobs.started(self.informer, job, workload))
        except jobs.Conflict as conflict:
            self._finish(workload, "FailedToStart", str(conflict))

    def _stop(self, job, workload=None):
        plural = PLURALS[job["kind"]]
        if job["kind"] == "Pod":
            if not is_suspended(job):
                self.delete(plural, job)
            return
        if not is_suspended(job):
            job = deepcopy(job)
            set_suspended(job, True)
            job = self.replace(plural, job)
        if job["kind"] == "Job" and "startTime" in job["status"]:  # until it is gone, the template is frozen
            job = self.patch(plural, job, {"status": {"startTime": None}}, "status")
        if workload and (restored := jobs.restored(job, workload)) != job:
            self.replace(plural, restored)

    def _evict(self, job, workload):
        checks = _pending(workload)
        if not is_true(workload, "Evicted"):
            workload = self._set(workload, {"admissionChecks": checks}, Evicted=(True, "Deactivated", DEACTIVATED))
        self._stop(job, workload)
        if is_true(workload, "QuotaReserved") and not is_active(job):
            changes = {
                "QuotaReserved": (False, "Pending", DEACTIVATED),
                "Requeued": (False, "Deactivated", DEACTIVATED),
            }
            if condition(workload, "Admitted"):
                changes["Admitted"] = (False, "NoReservationUnsatisfiedChecks", "The workload has no reservation")
            self._set(workload, {"admission": None, "admissionChecks": checks}, **changes)

    def _replace_workload(self, job, workload):
        deleted = "deletionTimestamp" in workload["metadata"]
        if is_suspended(job) and not deleted and not is_true(workload, "QuotaReserved"):
            if wanted := jobs.workload_for(self.informer, job):
                self.patch("workloads", workload, {"spec": wanted["spec"]})
            return
        if job["kind"] == "Pod":
            self.delete("pods", job)
        else:
            self._stop(job, workload)
        if deleted:
            self._remove_finalizers("workloads", workload)
        else:
            self.delete("workloads", workload)

    def _finish(self, workload, reason, message):
        if not is_true(workload, "Finished"):
            workload = self._set(workload, Finished=(True, reason, message))
        self._remove_finalizers("workloads", workload)

    def _remove_finalizers(self, plural, obj):
        finalizers = obj["metadata"].get("finalizers", [])
        if (others := [name for name in finalizers if name not in (jobs.IN_USE, jobs.MANAGED)]) != finalizers:
            self.patch(plural, obj, {"metadata": {"finalizers": others}})

    def _report(self, queue):
        problem, holding = quota.inactive_reason(self.informer, queue), quota.reserving_workloads(self.informer, queue)
        counts = {"reservingWorkloads": len(holding), "admittedWorkloads": sum(is_true(w, "Admitted") for w in holding)}
        if self._reported.get(queue["metadata"]["uid"]) != (problem, counts):
            message = f"Can't admit new workloads: {problem}" if problem else "Can admit new workloads"
            self._set(queue, counts, Active=(not problem, problem or "Ready", message))
            self._reported[queue["metadata"]["uid"]] = problem, counts

    def _set(self, obj, fields=None, **changes):
        """Writes these fields of the status, and conditions that are given as (truth, reason, message)."""
        status = obj.get("status", {})
        conditions = {found["type"]: found for found in status.get("conditions", ())}
        for name, (truth, reason, message) in changes.items():
            new = {"type": name, "status": str(truth), "reason": reason, "message": message}
            if not new.items() <= conditions.get(name, {}).items():
                conditions[name] = {**new, "lastTransitionTime": timestamp()}
        status = {**status, **(fields or {}), "conditions": list(conditions.values())}
        status = {key: value for key, value in status.items() if value not in (None, [])}
        return self.set_status(f"{obj['kind'].lower()}s", obj, status)


def _pending(workload, names=None):
    """Returns the Workload's admission checks reset to Pending.

    Their podSetUpdates stay, as another controller owns them.
    """
    old = {check["name"]: check for check in workload.get("status", {}).get("admissionChecks", ())}
    reset = {"state": "Pending", "message": "", "lastTransitionTime": timestamp()}
    return [{**old.get(name, {}), "name": name, **reset} for name in (old if names is None else names)]
