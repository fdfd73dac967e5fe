"""A scale-up as Cluster Autoscaler's ProvisioningRequest, and the PodTemplate that describes its workers."""

from dataclasses import dataclass

from scheduling.manifests.names import GPU, JOB, POOL, PREFIX, Manifest, compose, metadata

GROUP = "autoscaling.x-k8s.io"
API_VERSION = f"{GROUP}/v1"
SCALE_UP = PREFIX + "scale-up"  # a label, whose value is the key


@dataclass(frozen=True)
class Booking:
    """Names a request, for the pods that consume it."""

    key: str
    provisioning_class: str


@dataclass(frozen=True)
class Provision:
    """Room for a whole gang. `gpus`, `cpu_millis` and `memory_bytes` are each worker's."""

    booking: Booking
    namespace: str
    job_id: int
    pool: str
    model: str
    image: str
    workers: int
    gpus: int
    cpu_millis: int
    memory_bytes: int
    tolerations: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()  # its volumes decide the zone
    # What Fairway expects it to take. A real autoscaler works this out for itself.
    nodes: int = 1
    node_shape: tuple[int, int, int] = (0, 0, 0)  # GPUs, CPU and memory


def request_name(owner: str, key: str) -> str:
    """Names both objects."""
    return compose(owner, "grow", key)


def consumer_annotations(booking: Booking | None, owner: str) -> dict[str, str]:
    """Pods that carry these take the booked room, and cause no scale-up of their own."""
    if booking is None:
        return {}
    return {
        f"{GROUP}/consume-provisioning-request": request_name(owner, booking.key),
        f"{GROUP}/provisioning-class-name": booking.provisioning_class,
    }


def provision_manifests(wanted: Provision, owner: str, model_label: str) -> tuple[Manifest, Manifest]:
    """The template first: a request whose template is missing fails."""
    labels = {SCALE_UP: wanted.booking.key, JOB: str(wanted.job_id), POOL: wanted.pool}
    meta = metadata(owner, request_name(owner, wanted.booking.key), namespace=wanted.namespace, labels=labels)
    amounts = {"cpu": f"{wanted.cpu_millis}m", "memory": str(wanted.memory_bytes), GPU: str(wanted.gpus)}
    # No gate and no host names, which the job's real pods have: no new node could satisfy those.
    pod = {
        "containers": [
            {"name": "worker", "image": wanted.image, "resources": {"requests": amounts, "limits": amounts}}
        ],
        "nodeSelector": {model_label: wanted.model},
        "tolerations": [{"key": key, "operator": "Exists"} for key in dict.fromkeys((GPU, *wanted.tolerations)) if key],
        "volumes": [
            {"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}}
            for index, claim in enumerate(dict.fromkeys(wanted.claims))
        ],
        "restartPolicy": "Never",
    }
    spec = {
        "provisioningClassName": wanted.booking.provisioning_class,
        "podSets": [{"podTemplateRef": {"name": meta["name"]}, "count": wanted.workers}],
    }
    return (
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": meta, "template": {"spec": pod}},
        {"apiVersion": API_VERSION, "kind": "ProvisioningRequest", "metadata": meta, "spec": spec},
    )
