"""Reads the common fields of the objects that the API server returns."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from scheduling.manifests.names import ADOPTED, GANG_RANK, OWNER, RUN
from scheduling.pods import Manifest
from scheduling.pods.kinds import job_kind
from scheduling.pods.pod_sets import COMPLETION_INDEX

Labels = Mapping[str, str]
Address = tuple[str, str]  # namespace and name

SLACK_S = 5  # a kill this much later than asked is put down to clocks and latency
POD_FIELDS = ("nodeName", "overhead", "resources", "resourceClaims", "restartPolicy", "schedulingGates")
CONTAINER_FIELDS = ("name", "image", "resources", "restartPolicy")


def strip_unused_fields(obj: Manifest) -> Manifest:
    """Removes, in place, the fields that no observation reads.

    A large cluster's pods would otherwise take gigabytes.
    """
    obj["metadata"].pop("managedFields", None)
    obj["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    match obj["kind"]:
        case "Node":
            obj["status"].pop("images", None)
        case _ if (kind := job_kind(obj)) and kind.operator:
            obj.pop("spec", None)
        case "Job":
            del obj["spec"]["template"]
        case "Service" if get_label(obj, RUN):
            del obj["spec"]
        case "Pod":
            containers = {
                group: [_pick(CONTAINER_FIELDS, container) for container in obj["spec"].get(group, ())]
                for group in ("containers", "initContainers")
            }
            obj["spec"] = _pick(POD_FIELDS, obj["spec"]) | containers
    return obj


def _pick(keys: tuple[str, ...], fields: Manifest) -> Manifest:
    return {key: fields[key] for key in keys if key in fields}


def get_name(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def get_labels(obj: Manifest) -> Labels:
    return obj["metadata"].get("labels") or {}


def get_spec(obj: Manifest) -> Manifest:
    return obj.get("spec") or {}


def get_address(obj: Manifest) -> Address:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def describe_object(obj: Manifest) -> str:
    """Returns an object's name for a message, such as "The LocalQueue team-vision/default"."""
    return f"The {obj['kind']} {'/'.join(filter(None, get_address(obj)))}"


def get_uid(obj: Manifest) -> str:
    return str(obj["metadata"]["uid"])


def get_creation_time(obj: Manifest) -> str:
    """Returns the creation timestamp as text, which sorts by time."""
    return str(obj["metadata"]["creationTimestamp"])


def version_key(version: str) -> tuple[int, str]:
    """Returns a sort key for the resource versions of one kind, which are numerals of any length."""
    return len(version), version


def get_owners(obj: Manifest) -> list[Manifest]:
    return list(obj["metadata"].get("ownerReferences", ()))


def get_label(obj: Manifest, key: str) -> str:
    return str(obj["metadata"].get("labels", {}).get(key, ""))


def get_annotation(obj: Manifest, key: str) -> str:
    return str(obj["metadata"].get("annotations", {}).get(key, ""))


def get_condition(obj: Manifest, name: str, status: str = "True") -> Manifest | None:
    """Returns the status condition of this type, if it has this status."""
    conditions: list[Manifest] = obj.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == name and found["status"] == status), None)


def get_transition_time(found: Manifest) -> datetime:
    """Returns when a status condition last changed."""
    return datetime.fromisoformat(found["lastTransitionTime"])


def is_active(workload: Manifest) -> bool:
    """Whether a Kueue Workload is active, so that Kueue may admit it."""
    return bool(workload.get("spec", {}).get("active", True))


def is_deleting(obj: Manifest) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def belongs_to(obj: Manifest, parent: Manifest) -> bool:
    """Whether `parent` is one of the object's owners."""
    return any(owner["uid"] == get_uid(parent) for owner in get_owners(obj))


def is_run_by(obj: Manifest, owner: str) -> bool:
    """Whether the object is labelled as part of one of this portal's runs, launched or adopted."""
    return owner in (get_label(obj, OWNER), get_label(obj, ADOPTED))


def holds_resources(pod: Manifest) -> bool:
    """Whether a pod is bound to a node and has not ended, however long it has been terminating."""
    return bool(pod["spec"].get("nodeName")) and not has_ended(pod)


def has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_live(pod: Manifest) -> bool:
    """Whether a pod has neither ended nor been deleted."""
    return not has_ended(pod) and not is_deleting(pod)


def get_rank(pod: Manifest) -> int | None:
    """Returns a worker's rank in its gang, or None if the pod's labels give none."""
    index = get_label(pod, GANG_RANK) or get_label(pod, COMPLETION_INDEX)
    return int(index) if index.isdecimal() else None


def run_selector(owner: str, key: str) -> str:
    return f"{OWNER}={owner},{RUN}={key}"


def compute_delete_grace(pod: Manifest, grace_s: int) -> int | None:
    """Returns the grace period that has a pod killed `grace_s` from now, or None if it will be by then anyway."""
    grace_s = max(1, grace_s)  # with none, it would vanish from the API while its processes still held the GPUs
    if not is_deleting(pod):
        return grace_s
    # Kubernetes counts a second grace from the first deletion, so sending the time that is left would halve it.
    left = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - datetime.now(UTC)
    excess_s = int(left.total_seconds()) - grace_s
    return max(grace_s, pod["metadata"]["deletionGracePeriodSeconds"] - excess_s) if excess_s > SLACK_S else None


def list_flavor_quotas(holder: Manifest) -> Iterator[tuple[str, Manifest]]:
    """Yields each resource quota of a ClusterQueue or a Cohort, with the name of its flavor."""
    for group in get_spec(holder).get("resourceGroups") or ():
        for flavor in group["flavors"]:
            for quota in flavor["resources"]:
                yield flavor["name"], quota


def has_preemption(queue: Manifest) -> bool:
    """Whether a ClusterQueue lets Kueue preempt."""
    rules = get_spec(queue).get("preemption", {})
    borrowing = rules.get("borrowWithinCohort", {}).get("policy")
    return not {rules.get("withinClusterQueue"), rules.get("reclaimWithinCohort"), borrowing} <= {None, "Never"}
