"""The admission webhooks of the stand-in for Kueue, which suspend new jobs and deny some edits."""

from functools import partial

from tests.support.controlplane.client import GROUPS
from tests.support.controlplane.kinds import (
    MANAGED_NAMESPACES,
    PLURALS,
    QUEUE,
    controller_of,
    is_suspended,
    set_suspended,
)
from tests.support.controlplane.kueue_jobs import MANAGED, POD_GATES, label
from tests.support.controlplane.users import CONTROLLERS
from tests.support.controlplane.webhooks import Denied, registered_webhooks, serve_webhook, webhook

PARENTS = {
    GROUPS[plural]
    for plural in ("jobs", "jobsets", "pytorchjobs", "rayjobs", "mpijobs", "trainjobs", "leaderworkersets")
}


def webhooks(plane):
    def hook(name, review, plurals, operation, only):
        fields = {"namespaceSelector": MANAGED_NAMESPACES, "matchConditions": [{"name": name, "expression": only}]}
        return webhook(plane, serve_webhook(plane, name, review), plurals, [operation], **fields)

    queue = f"metadata.?labels[?'{QUEUE}'].orValue('')"
    not_kueue = f"request.userInfo.username != '{CONTROLLERS['kueue-controller']}'"
    hooks = [
        hook("kueue-hold", partial(_hold, plane.client), PLURALS.values(), "CREATE", "true"),
        hook("kueue-queue", _keep_queue, PLURALS.values(), "UPDATE", f"object.{queue} != oldObject.{queue}"),
        hook("kueue-checks", _keep_updates, ["workloads/status"], "UPDATE", not_kueue),
        hook("kueue-quotas", _rewrite_quotas, ["clusterqueues"], "CREATE", "true"),
    ]
    return registered_webhooks(plane, "mutatingwebhookconfigurations", "kueue", hooks)


def is_child(job):
    """Returns whether this Job or pod belongs to another job, and so is not queued itself."""
    return controller_of(job).get("apiVersion") in PARENTS or controller_of(job).get("kind") == "StatefulSet"


def _hold(client, request):
    job = request["object"]
    if is_child(job):
        return
    meta = job["metadata"]
    if job["kind"] == "Pod" and "kueue.x-k8s.io/pod-suspending-parent" in meta.get("annotations", ()):
        job["spec"]["schedulingGates"] = [*job["spec"].get("schedulingGates", ()), *POD_GATES]  # for its parent to lift
        return
    if not label(job, QUEUE) and client.get("localqueues", "default", request["namespace"]):
        meta.setdefault("labels", {})[QUEUE] = "default"
    if job["kind"] != "Pod":
        set_suspended(job, True)
        return
    meta.setdefault("labels", {})[MANAGED] = "true"
    meta["finalizers"] = list(dict.fromkeys((*meta.get("finalizers", ()), MANAGED)))
    gates = job["spec"].setdefault("schedulingGates", [])
    gates += [gate for gate in POD_GATES if gate not in gates]


def _keep_queue(request):
    if not is_suspended(request["object"]):
        raise Denied(f"metadata.labels[{QUEUE}]: field is immutable")
    if not label(request["object"], QUEUE):
        raise Denied("queue-name must not be empty in namespace with default queue")


def _keep_updates(request):
    before = {check["name"]: check for check in request["oldObject"].get("status", {}).get("admissionChecks", ())}
    for check in request["object"].get("status", {}).get("admissionChecks", ()):
        old = before.get(check["name"], {})
        if old.get("state") == check["state"] == "Ready" and old.get("podSetUpdates") != check.get("podSetUpdates"):
            raise Denied("status.admissionChecks.podSetUpdates: field is immutable")


def _rewrite_quotas(request):
    """Rewrites quotas as the real webhook's decoding and encoding does: 8 becomes "8", and 1000 becomes "1k"."""
    groups = request["object"]["spec"].get("resourceGroups", ())
    for quota in (quota for group in groups for flavor in group["flavors"] for quota in flavor["resources"]):
        for field, value in quota.items():
            if isinstance(value, int):
                power = max(power for power in range(4) if value % 1000**power == 0) if value else 0
                quota[field] = f"{value // 1000**power}{('', 'k', 'M', 'G')[power]}"
