"""Requests to the API server, as plain JSON, with every failure sorted into "try later" or "no"."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import load_incluster_config, load_kube_config

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests import kueue
from scheduling.manifests.names import Manifest

PAGE_SIZE = 500
FIELD_MANAGER = "fairway"

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"

TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS)
# Missing rights are for an admin to mend, and no reason to fail somebody's job.
MISSING_RIGHTS = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
# A field that a custom resource's schema lacks is answered with 500, though no retry can help.
SCHEMA_MISMATCH = "failed to create typed patch object"


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}{item}"


NODES = Kind("v1", "Node", "nodes")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
PODS = Kind("v1", "Pod", "pods")
JOBS = Kind("batch/v1", "Job", "jobs")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
ADMISSION_CHECKS = Kind(kueue.API_VERSION, "AdmissionCheck", "admissionchecks")
CLUSTER_QUEUES = Kind(kueue.API_VERSION, "ClusterQueue", "clusterqueues")
COHORTS = Kind(kueue.API_VERSION, "Cohort", "cohorts")
FLAVORS = Kind(kueue.API_VERSION, "ResourceFlavor", "resourceflavors")
LOCAL_QUEUES = Kind(kueue.API_VERSION, "LocalQueue", "localqueues")
WORKLOAD_PRIORITIES = Kind(kueue.API_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = Kind(kueue.API_VERSION, "Workload", "workloads")

_KINDS = {
    (kind.api_version, kind.name): kind
    for kind in (
        *(NODES, NAMESPACES, PODS, JOBS, PRIORITY_CLASSES),
        *(Kind("v1", "Secret", "secrets"), Kind("v1", "Service", "services")),
        *(ADMISSION_CHECKS, CLUSTER_QUEUES, COHORTS, FLAVORS, LOCAL_QUEUES, WORKLOAD_PRIORITIES, WORKLOADS),
    )
}


def kind_of(obj: Manifest) -> Kind:
    return _KINDS[obj["apiVersion"], obj["kind"]]


def _path_of(obj: Manifest) -> str:
    return kind_of(obj).path(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


class Refused(Exception):
    """The API server said no, and the same request would get the same answer. The text is the server's."""


class NotFound(Refused):
    pass


class Conflict(Refused):
    """The object exists already, or has changed since it was read."""


class Api:
    def __init__(self, config: KubernetesConfig) -> None:
        self._config = config
        self._client: ApiClient | None = None

    def get(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        try:
            return self._request("GET", kind.path(namespace, name))
        except NotFound:
            return None

    def list(self, kind: Kind, namespace: str = "", *, labels: str = "", fields: str = "") -> Iterator[Manifest]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        while True:
            page = self._request("GET", kind.path(namespace), query)
            for item in page["items"]:
                yield {"apiVersion": kind.api_version, "kind": kind.name, **item}
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def create(self, manifest: Manifest, *, dry_run: bool = False) -> Manifest:
        path = kind_of(manifest).path(manifest["metadata"].get("namespace", ""))
        query = {"fieldManager": FIELD_MANAGER, "dryRun": "All" if dry_run else ""}
        return self._request("POST", path, query, manifest)

    def apply(self, manifest: Manifest, *, status: bool = False) -> Manifest:
        path = _path_of(manifest) + ("/status" if status else "")
        return self._request("PATCH", path, {"fieldManager": FIELD_MANAGER, "force": "true"}, manifest, APPLY)

    def patch(self, obj: Manifest, patch: Manifest, content_type: str = MERGE) -> None:
        """Does nothing to an object that has gone."""
        with suppress(NotFound):
            self._request("PATCH", _path_of(obj), {"fieldManager": FIELD_MANAGER}, patch, content_type)

    def delete(self, obj: Manifest) -> None:
        """Deletes this very object, and not a later one of the same name."""
        with suppress(NotFound, Conflict):
            self._request("DELETE", _path_of(obj), body={"preconditions": {"uid": obj["metadata"]["uid"]}})

    def delete_all(self, kind: Kind, namespace: str, *, labels: str, grace_s: int | None = None) -> None:
        # By default a Job's pods would be orphaned, and run on.
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_s}
        self._request("DELETE", kind.path(namespace), {"labelSelector": labels}, options)

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Manifest | None = None,
        content_type: str = JSON,
    ) -> Manifest:
        client = self._client = self._client or self._connect()
        try:
            request = client.param_serialize(
                method,
                path,
                query_params=[(key, value) for key, value in (query or {}).items() if value],
                header_params={"Accept": JSON, "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=self._config.timeout_s)
            status, data = response.status, response.read()  # type: ignore[no-untyped-call]
            if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
                answer: Manifest = json.loads(data)
                return answer
        except Exception as error:
            # The client raises many kinds of error, and the text of some quotes the request's headers.
            self._client = None
            raise ClusterUnavailable(f"The API server could not be reached ({_name_of(error)}).") from None
        if status == HTTPStatus.UNAUTHORIZED:
            self._client = None  # the next call reads the credentials again, in case they were rotated
            raise ClusterUnavailable("The API server did not accept Fairway's credentials.")
        raise _failure(status, data, path)

    def _connect(self) -> ApiClient:
        source, context = self._config.kubeconfig, self._config.context or None
        settings = Configuration()
        try:
            if source:
                load_kube_config(source, context, settings, persist_config=False)  # type: ignore[no-untyped-call]
            else:
                load_incluster_config(settings)  # type: ignore[no-untyped-call]
            settings.retries = False  # the next cycle is the retry
            return ApiClient(settings)
        except Exception as error:
            # A parser's message would quote the file, credentials and all.
            what = f"The kubeconfig {source}" if source else "The in-cluster service account"
            raise ClusterUnavailable(f"{what} is missing or unusable ({type(error).__name__}).") from None


def _name_of(error: BaseException) -> str:
    """The class of the error's first cause, such as ConnectionRefusedError or SSLCertVerificationError."""
    cause = error.__cause__ or error.__context__
    return _name_of(cause) if cause else type(error).__name__


def _failure(status: int, data: bytes, path: str) -> Exception:
    try:
        message = str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        if status == HTTPStatus.NOT_FOUND:
            return NotFound(f"The cluster does not serve {path}.")
        return ClusterUnavailable(f"Something in front of the API server answered {status}.")
    server_fault = status >= HTTPStatus.INTERNAL_SERVER_ERROR and SCHEMA_MISMATCH not in message
    if server_fault or status in TRANSIENT_STATUSES or MISSING_RIGHTS.search(message):
        return ClusterUnavailable(f"The API server answered {status}: {message}")
    return {404: NotFound, 409: Conflict}.get(status, Refused)(message)
