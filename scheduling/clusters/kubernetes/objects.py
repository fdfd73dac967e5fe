"""Small readers for the objects that the API server returns."""

from scheduling.manifests.names import OWNER, RANK, RUN, Manifest


def label(obj: Manifest, key: str) -> str:
    return str(obj["metadata"].get("labels", {}).get(key, ""))


def annotation(obj: Manifest, key: str) -> str:
    return str(obj["metadata"].get("annotations", {}).get(key, ""))


def condition(obj: Manifest, name: str, status: str = "True") -> Manifest | None:
    conditions: list[Manifest] = obj.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == name and found["status"] == status), None)


def is_deleting(obj: Manifest) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def belongs_to(obj: Manifest, parent: Manifest) -> bool:
    return any(ref["uid"] == parent["metadata"]["uid"] for ref in obj["metadata"].get("ownerReferences", ()))


def holds_resources(pod: Manifest) -> bool:
    """True from its binding until it has ended, however long it has been terminating."""
    return bool(pod["spec"].get("nodeName")) and not has_ended(pod)


def has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_live(pod: Manifest) -> bool:
    return not has_ended(pod) and not is_deleting(pod)


def rank(pod: Manifest) -> int | None:
    index = label(pod, RANK)
    return int(index) if index.isdecimal() else None


def run_selector(owner: str, key: str) -> str:
    return f"{OWNER}={owner},{RUN}={key}"
