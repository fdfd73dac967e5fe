"""Builds an operator's object for one attempt: the stored manifest, with Fairway's parts in each pod template."""

from collections.abc import Mapping

from scheduling.manifests.desired import PlacedRole, Worker, Workload
from scheduling.manifests.names import (
    GANG_RANK,
    GATE,
    JOB,
    OBJECT,
    PLACED,
    ROLE_INDEX,
    RUN,
    WORKER,
    metadata,
    run_name,
    tier_name,
)
from scheduling.manifests.tenancy import kueue, volcano
from scheduling.pods import Manifest, train_jobs
from scheduling.pods.kinds import JOB_KINDS, RAY_JOB, TRAIN_JOB, VOLCANO_JOB, JobKind
from scheduling.pods.merge import merged
from scheduling.pods.pod_sets import RAY_AUTOSCALER, ManifestPodSet
from tenants.formats.labels import HOSTNAME

KUEUE_GATES = (kueue.GATE, "kueue.x-k8s.io/topology")


def object_name(workload: Workload) -> str:
    """Returns the name in the manifest, which programs build host names from. It is the same in every attempt."""
    meta = (workload.manifest or {})["metadata"]
    return str(meta.get("name") or f"{meta.get('generateName', 'job-')}{workload.job_id}")


def object_reference(kind: JobKind, workload: Workload) -> str:
    """Returns the value of the OBJECT annotation."""
    return f"{kind.api_version}/{kind.name}/{object_name(workload)}"


def parse_object_reference(reference: str) -> tuple[JobKind, str] | None:
    """Returns the kind and name in an OBJECT annotation."""
    api_version, kind_name, name = ["", "", *reference.rsplit("/", 2)][-3:]
    kind = JOB_KINDS.get((api_version, kind_name))
    return (kind, name) if kind and kind.operator else None


def with_gate(
    template: Manifest, kind: JobKind, workload: Workload, role: PlacedRole, pod_set: ManifestPodSet
) -> Manifest:
    """Returns a role's template with the gate behind which its pods wait to be pinned."""
    notes = {OBJECT: object_reference(kind, workload)}
    if kind is VOLCANO_JOB:  # Kueue does not know this kind, and would queue each of its pods as a job
        notes[kueue.SUSPENDED_BY_PARENT] = "fairway"
    result = merged(template, {"metadata": {"annotations": notes}, "spec": {"schedulingGates": [{"name": GATE}]}})
    if RAY_AUTOSCALER["name"] in pod_set.added and "automountServiceAccountToken" not in role.template["spec"]:
        result["spec"].pop("automountServiceAccountToken", None)  # KubeRay gives the head an account for it
    return result


def operator_objects(
    kind: JobKind, workload: Workload, templates: Mapping[str, Manifest], owner: str, queueing: str
) -> list[Manifest]:
    """Returns the objects to create, in order. The last is the job itself."""
    obj = kind.with_templates(workload.manifest or {}, templates)
    obj["metadata"].pop("generateName", None)
    obj["metadata"]["name"] = object_name(workload)
    if kind is VOLCANO_JOB:  # its controller copies these to the PodGroup that it makes
        obj["spec"]["priorityClassName"] = tier_name(owner, workload.tier)
        if queueing == "volcano":
            obj["spec"]["queue"] = volcano.queue_name(owner, workload.tenant)
    if kind is RAY_JOB and queueing == "kueue":
        _satisfy_kueue_webhook(obj["spec"])
    word = run_name(owner, workload.ref.key).replace("-", "")
    objects = train_jobs.with_own_runtime(obj, word) if kind is TRAIN_JOB else (obj,)
    labels, namespace = {RUN: workload.ref.key, JOB: str(workload.job_id)}, workload.ref.namespace
    return [
        merged(each, {"metadata": metadata(owner, each["metadata"]["name"], namespace=namespace, labels=labels)})
        for each in objects
    ]


def _satisfy_kueue_webhook(ray_job: Manifest) -> None:
    """Sets what Kueue requires of a RayJob, and a field that it would otherwise turn into an invalid null."""
    ray_job["shutdownAfterJobFinishes"], cluster = True, ray_job["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *(cluster.get("workerGroupSpecs") or ())):
        group["rayStartParams"] = group.get("rayStartParams") or {}


def pin_patch(pod: Manifest, worker: Worker, hostname: str) -> Manifest:
    """Returns the strategic merge patch that makes a gated pod this worker, on its node.

    One patch does it all, because a pod's selector is frozen once its gates are gone.
    """
    meta = pod["metadata"]
    labels = {ROLE_INDEX: str(worker.index), GANG_RANK: str(worker.rank)}
    if worker.name != str(worker.rank):
        labels[WORKER] = worker.name
    lifted = (GATE, *(KUEUE_GATES if kueue.SUSPENDED_BY_PARENT in meta.get("annotations", ()) else ()))
    return {
        # With the uid, the patch fails on a later pod of the same name.
        "metadata": {"uid": meta["uid"], "labels": labels, "annotations": {PLACED: meta["uid"]}},
        "spec": {
            "nodeSelector": {HOSTNAME: hostname},
            "schedulingGates": [{"name": name, "$patch": "delete"} for name in lifted],
        },
    }
