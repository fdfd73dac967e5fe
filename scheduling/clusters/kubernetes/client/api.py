"""The Kubernetes API's verbs, on objects as plain JSON."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from scheduling.clusters.kubernetes.client.connection import Conflict, Connection, NotFound, classify_error
from scheduling.clusters.kubernetes.client.kinds import Kind, get_kind
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.pods import Manifest

PAGE_SIZE = 500
FIELD_MANAGER = "fairway"
WATCH_S = 30  # the server ends each watch this soon, so a longer silence means that the connection is dead

APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"


def _get_path(obj: Manifest) -> str:
    return get_kind(obj).path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


class Api:
    """A client for one cluster. Its calls raise Refused if a retry cannot help, and else ClusterUnavailable."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.connection = Connection(config)
        self._request = self.connection.request
        self._timeout_s = config.timeout_s

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        try:
            return self._request("GET", kind.path(namespace, name))
        except NotFound:
            return None

    def list(self, kind: Kind, namespace: str = "", *, labels: str = "", fields: str = "") -> Iterator[Manifest]:
        for items, _ in self.pages(kind, namespace, labels=labels, fields=fields):
            yield from items

    def pages(
        self, kind: Kind, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> Iterator[tuple[Iterator[Manifest], str]]:
        """Yields the objects of each page of a list, with the list's resource version."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        while True:
            page = self._request("GET", kind.path(namespace), query)
            items = ({"apiVersion": kind.api_version, "kind": kind.name, **item} for item in page["items"])
            yield items, page["metadata"].get("resourceVersion", "")
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def discover(self, group_or_version: str) -> Manifest:
        """Returns the discovery document of an API group or of one of its versions, or {} if it is not served."""
        try:
            return self._request("GET", f"/apis/{group_or_version}")
        except NotFound:
            return {}

    def watch(
        self, kind: Kind, version: str, *, labels: str = "", seconds: int | None = None
    ) -> Iterator[tuple[str, Manifest]]:
        """Starts a watch at a resource version, and returns its events as pairs of type and object.

        The request is sent at once, so a refusal is raised here and not by the iterator.
        """
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds or WATCH_S)}
        query |= {"resourceVersion": version, "labelSelector": labels}
        return map(_parse_event, self.connection.stream(kind.path(), query, (seconds or WATCH_S) + self._timeout_s))

    def create(self, manifest: Manifest, *, dry_run: bool = False, strict: bool = False) -> Manifest:
        """Creates the object and returns it. With `strict`, an unknown field is refused and not dropped."""
        path = get_kind(manifest).path(manifest["metadata"].get("namespace", ""))
        query = {
            "fieldManager": FIELD_MANAGER,
            "dryRun": "All" if dry_run else "",
            "fieldValidation": "Strict" * strict,
        }
        return self._request("POST", path, query, manifest)

    def apply(self, manifest: Manifest, *, status: bool = False) -> Manifest:
        """Writes an object, or its status, by server-side apply, and takes over any conflicting fields."""
        path = _get_path(manifest) + ("/status" if status else "")
        return self._request("PATCH", path, {"fieldManager": FIELD_MANAGER, "force": "true"}, manifest, APPLY)

    def patch(self, obj: Manifest, patch: Manifest | Sequence[Manifest], content_type: str = MERGE) -> bool:
        """Patches an object. Returns False if it no longer exists."""
        try:
            self._request("PATCH", _get_path(obj), {"fieldManager": FIELD_MANAGER}, patch, content_type)
        except NotFound:
            return False
        return True

    def patch_unless_changed(self, obj: Manifest, patch: Manifest) -> bool:
        """Patches the object only if it is still as it was read. Returns False if it has changed or gone."""
        meta = {**patch.get("metadata", {}), "resourceVersion": obj["metadata"]["resourceVersion"]}
        try:
            return self.patch(obj, {**patch, "metadata": meta})
        except Conflict:
            return False

    def delete(self, obj: Manifest, grace_s: int | None = None) -> None:
        """Deletes this very object, and not a later one of the same name."""
        options = {"preconditions": {"uid": obj["metadata"]["uid"]}, "gracePeriodSeconds": grace_s}
        with suppress(NotFound, Conflict):
            self._request("DELETE", _get_path(obj), body=options)

    def delete_all(
        self, kind: Kind, namespace: str, *, labels: str, fields: str = "", grace_s: int | None = None
    ) -> int:
        """Deletes the objects that match the selectors, with their dependents, and returns their number."""
        # By default a Job's pods would be orphaned, and run on.
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_s}
        query = {"labelSelector": labels, "fieldSelector": fields}
        return len(self._request("DELETE", kind.path(namespace), query, options).get("items") or ())


def _parse_event(event: Manifest) -> tuple[str, Manifest]:
    obj = event["object"]
    if event["type"] == "ERROR":
        raise classify_error(obj.get("code", 500), obj.get("message", ""))
    return event["type"], obj
