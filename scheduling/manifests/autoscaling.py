"""Builds a scale-up request as Cluster Autoscaler's ProvisioningRequest, with a PodTemplate for each role."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scheduling.manifests.names import JOB, POOL, PREFIX, compose_name, gpu_tolerations, metadata
from scheduling.pods import Manifest
from scheduling.pods.merge import merged
from tenants.formats.labels import REQUIRED
from tenants.hardware.accelerators import GPU_RESOURCE, MODEL_LABELS

GROUP = "autoscaling.x-k8s.io"
API_VERSION = f"{GROUP}/v1"
SCALE_UP = PREFIX + "scale-up"  # a label, whose value is the key
# The fields that decide where a pod can run. The rest stay out of a template, which would otherwise hold a job's
# variables.
POD_FIELDS = ("nodeSelector", "affinity", "tolerations", "resources", "hostNetwork", "runtimeClassName")
CONTAINER_FIELDS = ("name", "image", "resources", "restartPolicy", "ports")


@dataclass(frozen=True)
class Booking:
    """Identifies a scale-up request, for the pods that use the nodes it has booked."""

    key: str
    provisioning_class: str


@dataclass(frozen=True)
class ProvisioningPodSet:
    """The workers of one role."""

    count: int
    template: Manifest  # with its GPUs, its pool's layer, and its CPU and memory
    has_gpus: bool


@dataclass(frozen=True)
class DesiredScaleUp:
    """A request for the nodes on which one whole gang fits, in one pool."""

    booking: Booking
    namespace: str
    job_id: int
    pool: str
    model: str
    selector: Mapping[str, str]
    resource: str
    pod_sets: tuple[ProvisioningPodSet, ...]
    # The nodes that Fairway expects it to take, for the simulated autoscaler. A real one works this out for itself.
    nodes: int
    node_shape: tuple[int, int, int]  # GPUs, CPU and memory
    node_resources: Mapping[str, int]  # all else that such a node offers


def request_name(owner: str, key: str) -> str:
    """Names the request, and its first template."""
    return compose_name(owner, "grow", key)


def consumer_annotations(booking: Booking | None, owner: str) -> dict[str, str]:
    """Returns the annotations with which pods use a request's booked nodes, and cause no scale-up of their own."""
    if booking is None:
        return {}
    return {
        f"{GROUP}/consume-provisioning-request": request_name(owner, booking.key),
        f"{GROUP}/provisioning-class-name": booking.provisioning_class,
    }


def scale_up_manifests(desired: DesiredScaleUp, owner: str, model_label: str) -> list[Manifest]:
    """Returns the templates and then the request, since a request whose template is missing fails."""
    key, labels = desired.booking.key, {SCALE_UP: desired.booking.key, JOB: str(desired.job_id), POOL: desired.pool}
    names = [request_name(owner, f"{key}-{index}" if index else key) for index in range(len(desired.pod_sets))]
    metas = [metadata(owner, name, namespace=desired.namespace, labels=labels) for name in names]
    templates = [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": meta, "template": _template(each, desired, model_label)}
        for meta, each in zip(metas, desired.pod_sets, strict=True)
    ]
    spec = {
        "provisioningClassName": desired.booking.provisioning_class,
        "podSets": [
            {"podTemplateRef": {"name": name}, "count": each.count}
            for name, each in zip(names, desired.pod_sets, strict=True)
        ],
    }
    return [*templates, {"apiVersion": API_VERSION, "kind": "ProvisioningRequest", "metadata": metas[0], "spec": spec}]


def _template(pod_set: ProvisioningPodSet, desired: DesiredScaleUp, model_label: str) -> Manifest:
    """Describes a role's pod without the gate and host name of the real ones, which no new node could satisfy."""
    given = pod_set.template["spec"]
    spec = _pick(POD_FIELDS, given) | {"restartPolicy": "Never"}
    for group in ("containers", "initContainers"):
        spec[group] = [_pick(CONTAINER_FIELDS, container) for container in given.get(group) or ()]
    spec["volumes"] = [each for each in given.get("volumes") or () if "persistentVolumeClaim" in each]  # for the zone
    tolerations = gpu_tolerations(desired.resource)
    spec = merged({"tolerations": tolerations}, spec, _pool_nodes(desired, model_label) if pod_set.has_gpus else {})
    # Labels matter only to anti-affinity.
    return {
        "metadata": _pick(("labels",) * ("affinity" in given), pod_set.template.get("metadata") or {}),
        "spec": spec,
    }


def _pool_nodes(desired: DesiredScaleUp, model_label: str) -> Manifest:
    """Returns the part of a pod spec that keeps it to the pool's nodes."""
    if desired.resource == GPU_RESOURCE:
        return {"nodeSelector": {model_label: desired.model, **desired.selector}}
    # As in the inventory, the first of these labels that a node has is its model, and it need have none.
    terms, absent = [], list[Manifest]()
    for key in dict.fromkeys((model_label, MODEL_LABELS.get(desired.resource, model_label))):
        terms.append({"matchExpressions": [*absent, {"key": key, "operator": "In", "values": [desired.model]}]})
        absent.append({"key": key, "operator": "DoesNotExist"})
    required = {"nodeSelectorTerms": [*terms, {"matchExpressions": absent}]}
    return {"nodeSelector": dict(desired.selector), "affinity": {"nodeAffinity": {REQUIRED: required}}}


def _pick(keys: Iterable[str], fields: Manifest) -> Manifest:
    return {key: fields[key] for key in keys if fields.get(key)}
