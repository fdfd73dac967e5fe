"""Builds the objects of one attempt: the Job that owns the others, its pod templates, its Secret and its Service."""

import json
from collections.abc import Iterator, Mapping
from math import gcd

from scheduling.manifests.autoscaling import consumer_annotations
from scheduling.manifests.desired import Notice, PlacedRole, Workload
from scheduling.manifests.names import (
    AWAITED,
    DEFAULT_CONTAINER,
    GATE,
    JOB,
    JOB_NAME,
    MAIN,
    NOTICE,
    OWNER,
    PREFIX,
    ROLE,
    RUN,
    SAFE_TO_EVICT,
    WORKERS,
    gpu_tolerations,
    metadata,
    run_name,
    tier_name,
)
from scheduling.manifests.workload import dra
from scheduling.manifests.workload.checkpoints import HELPER_FILE, HELPER_MAP
from scheduling.manifests.workload.environment import (
    NOTICE_FILE,
    TOKEN_KEY,
    add_variables,
    checkpoint_variables,
    fairway_variables,
)
from scheduling.manifests.workload.ranges import format_ranges
from scheduling.pods import Manifest
from scheduling.pods.merge import merged
from scheduling.pods.requests import format_quantity, main_container, parse_amounts, pod_requests
from tenants.formats.labels import NOTICE_DIR
from tenants.formats.units import format_bytes

SHARED_MEMORY = "/dev/shm"
MANAGER = PREFIX + "engine"  # as a Job's `managedBy`, it keeps Kubernetes' Job controller from creating pods


def job_manifest(
    workload: Workload, owner: str, queue_labels: Mapping[str, str] | None = None, *, by_claim: bool = False
) -> Manifest:
    """Returns the Job that owns an attempt's other objects. With `queue_labels` it waits for Kueue to admit it.

    No pod is made from its template. Kueue charges the Job for the GPUs of all roles together, and leaves alone the
    pods and operators' objects that the Job owns. Kueue's pod groups would cost two more writes a pod, and finalizers.
    """
    meta, unit = _metadata(workload, owner), gpu_unit(workload)
    count = sum(role.gpus * len(role.nodes) for role in workload.roles) // unit if unit else len(workload.nodes)
    annotations = {JOB_NAME: workload.job_name, WORKERS: str(len(workload.nodes))}
    if not all(role.is_awaited for role in workload.roles):
        annotations[AWAITED] = format_ranges(each.rank for each in workload.workers() if each.role.is_awaited)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {**meta, "labels": {**meta["labels"], **(queue_labels or {})}, "annotations": annotations},
        "spec": {
            "managedBy": MANAGER,
            "suspend": bool(queue_labels),
            "completions": count,
            "parallelism": count,
            "manualSelector": True,  # so that `kubectl logs job/NAME` finds the workers
            "selector": {"matchLabels": {OWNER: owner, RUN: workload.ref.key}},
            "template": {"metadata": {"labels": meta["labels"]}, "spec": _quota_pod(workload, owner, by_claim)},
        },
    }


def _quota_pod(workload: Workload, owner: str, by_claim: bool) -> Manifest:
    """Returns the spec of which Kueue counts copies. It has a worker's CPU and memory, which LimitRanges check."""
    role, unit = max(workload.roles, key=lambda role: role.gpus), gpu_unit(workload)
    asked = pod_requests(role.template["spec"])
    amounts = {"cpu": asked["cpu"], "memory": asked["memory"], role.resource: unit}
    quantities = {name: format_quantity(name, amount) for name, amount in amounts.items() if amount}
    container = {
        "name": "quota",
        "image": main_container(role.template["spec"], [role.resource]).get("image") or "none",
        "resources": {"requests": quantities, "limits": dict(quantities)},
    }
    spec = {"containers": [container], "restartPolicy": "Never", "schedulingGates": [{"name": GATE}]}
    if by_claim and unit:
        _claim_gpus(spec, role.resource, claim_template_name(workload, owner, unit))
    return spec


def job_reference(job: Manifest) -> Manifest:
    """Returns the owner reference that makes a pod, or an operator's object, a part of this Job."""
    meta = job["metadata"]
    return {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": True}


def pod_template(workload: Workload, role: PlacedRole, owner: str, *, by_claim: bool = False) -> Manifest:
    """Returns the role's template with Fairway's own parts added, whoever creates pods from it.

    What the template says is kept, except in the labels, variables and priority class that are reserved to Fairway.
    """
    meta, name = _metadata(workload, owner), run_name(owner, workload.ref.key)
    booked = consumer_annotations(workload.booking, owner) if role.gpus else {}
    ours = {
        "metadata": {"labels": meta["labels"] | {ROLE: role.name}, "annotations": booked},
        "spec": {
            "priorityClassName": tier_name(owner, workload.tier),
            "tolerations": gpu_tolerations(role.resource),
        },
    }
    template = merged(role.template, ours)
    spec = template["spec"]
    main = main_container(spec, [role.resource])
    template["metadata"]["annotations"].setdefault(DEFAULT_CONTAINER, main["name"])
    template["metadata"]["annotations"].setdefault(SAFE_TO_EVICT, "false")
    template["metadata"]["annotations"][MAIN] = main["name"]
    # At 0 a pod is forgotten while it still runs.
    spec["terminationGracePeriodSeconds"] = max(1, spec.get("terminationGracePeriodSeconds") or workload.grace_s)
    if not (spec.get("serviceAccountName") or spec.get("serviceAccount")):
        spec.setdefault("automountServiceAccountToken", False)
    if workload.manifest is None:
        spec.setdefault("enableServiceLinks", False)
    for container in list_containers(spec):
        container["env"] = [each for each in container.get("env") or () if not each["name"].startswith("FAIRWAY_")]
        own = checkpoint_variables(name) if container is main else {}
        add_variables(container, fairway_variables(workload, role) | own)
    _add_volumes(spec, main)
    if by_claim and role.gpus:
        _claim_gpus(spec, role.resource, claim_template_name(workload, owner, role.gpus))
    return template


def list_containers(spec: Manifest) -> list[Manifest]:
    """Returns a pod's init containers and containers."""
    return [*(spec.get("initContainers") or ()), *spec["containers"]]


def gpu_unit(workload: Workload) -> int:
    """Returns the largest number of GPUs that divides every worker's, or 0 if the job has none."""
    return gcd(*(role.gpus for role in workload.roles))


def claim_template_name(workload: Workload, owner: str, gpus: int) -> str:
    """Names the ResourceClaimTemplate of the workers that have this many GPUs."""
    name = run_name(owner, workload.ref.key)
    return name if gpus == gpu_unit(workload) else f"{name}-{gpus}"


def _add_volumes(spec: Manifest, main: Manifest) -> None:
    """Mounts the notice file, the checkpoint helper and shared memory in the main container."""
    # A file follows changes to the annotation, which a variable would not.
    notice = {"path": NOTICE_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{NOTICE}']"}}
    # Optional, since a missing ConfigMap would also keep the notice from being written.
    helper = {"name": HELPER_MAP, "items": [{"key": HELPER_FILE, "path": HELPER_FILE}], "optional": True}
    sources = [{"downwardAPI": {"items": [notice]}}, {"configMap": helper}]
    volumes: list[Manifest] = [{"name": "fairway-notice", "projected": {"sources": sources}}]
    mounts: list[Manifest] = [{"name": "fairway-notice", "mountPath": NOTICE_DIR, "readOnly": True}]
    own_mounts = main.get("volumeMounts") or []
    if not spec.get("hostIPC") and all(mount["mountPath"].rstrip("/") != SHARED_MEMORY for mount in own_mounts):
        limit = parse_amounts((main.get("resources") or {}).get("limits") or {})["memory"]
        size = {"sizeLimit": format_bytes(limit)} if limit else {}
        volumes.append({"name": "fairway-shm", "emptyDir": {"medium": "Memory", **size}})
        mounts.append({"name": "fairway-shm", "mountPath": SHARED_MEMORY})
    spec["volumes"], main["volumeMounts"] = [*(spec.get("volumes") or ()), *volumes], [*own_mounts, *mounts]


def _claim_gpus(spec: Manifest, resource: str, template_name: str) -> None:
    """Replaces the containers' requests for GPUs by one claim, which they share."""
    claim = {"name": dra.CLAIM, "resourceClaimTemplateName": template_name}
    spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), claim]
    for container in list_containers(spec):
        resources = container.get("resources") or {}
        removed = [(resources.get(part) or {}).pop(resource, None) for part in ("requests", "limits")]
        if any(removed):
            resources["claims"] = [*(resources.get("claims") or ()), {"name": dra.CLAIM}]


def dependent_metadata(workload: Workload, owner: str, job_uid: str) -> Manifest:
    """Returns the metadata of an object that is deleted with the attempt's Job."""
    meta = _metadata(workload, owner)
    return {
        **meta,
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": job_uid}],
    }


def token_secret(workload: Workload, owner: str, job_uid: str) -> Manifest:
    """Returns the Secret that holds the attempt's API token."""
    meta = dependent_metadata(workload, owner, job_uid)
    # Kubelets do not watch an immutable Secret.
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": meta,
        "immutable": True,
        "stringData": {TOKEN_KEY: workload.token},
    }


def headless_service(workload: Workload, owner: str, job_uid: str) -> Manifest:
    """Returns the Service that gives an attempt's workers their DNS names."""
    spec = {
        "clusterIP": "None",
        "selector": {OWNER: owner, RUN: workload.ref.key},
        "publishNotReadyAddresses": True,  # workers look for the leader while it is still starting
    }
    meta = dependent_metadata(workload, owner, job_uid)
    return {"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": spec}


def claim_templates(
    workload: Workload, owner: str, job_uid: str, device_filter: dra.DeviceFilter
) -> Iterator[Manifest]:
    """Yields a ResourceClaimTemplate for each size of worker. Each pod gets a claim of its own from one."""
    meta = dependent_metadata(workload, owner, job_uid)
    for gpus in sorted({gpu_unit(workload), *(role.gpus for role in workload.roles)} - {0}):
        yield {
            "apiVersion": dra.API_VERSION,
            "kind": "ResourceClaimTemplate",
            "metadata": meta | {"name": claim_template_name(workload, owner, gpus)},
            "spec": {"metadata": {"labels": meta["labels"]}, "spec": dra.claim_spec(workload, gpus, device_filter)},
        }


def notice_patch(notice: Notice) -> Manifest:
    """Returns the patch that writes a notice into a pod's annotation, and so into its notice file."""
    text = json.dumps({"reason": notice.reason, "deadline": notice.deadline.isoformat()})
    return {"metadata": {"annotations": {NOTICE: text}}}


def _metadata(workload: Workload, owner: str) -> Manifest:
    ref = workload.ref
    labels = {RUN: ref.key, JOB: str(workload.job_id)}
    return metadata(owner, run_name(owner, ref.key), namespace=ref.namespace, labels=labels)
