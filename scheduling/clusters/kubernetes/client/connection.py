"""Sends requests to the API server, and classifies each failure as temporary or final."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import load_incluster_config, load_kube_config

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.fence import check_fence
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.pods import Manifest

JSON = "application/json"
CONNECTIONS = 16  # each watch keeps one
MAX_PAUSE_S = 30  # whatever Retry-After says

# Missing rights are for an admin to fix, and no reason to fail somebody's job.
MISSING_RIGHTS = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
# A field that a custom resource's schema lacks is answered with 500, though no retry can help.
SCHEMA_MISMATCH = "failed to create typed patch object"


class Refused(Exception):
    """The API server refused the request, and would refuse it again. The message is the server's."""


class NotFound(Refused):
    """The object does not exist, or the cluster does not serve its kind."""


class Conflict(Refused):
    """The object exists already, or has changed since it was read."""


class NotAllowed(ClusterUnavailable):
    """Fairway's account lacks an RBAC right."""


class Throttled(ClusterUnavailable):
    """The API server answered 429, so the request had no effect."""


class Expired(ClusterUnavailable):
    """The API server no longer has the resource version from which a list or a watch was to continue."""


UNAVAILABLE = {408: ClusterUnavailable, 410: Expired, 429: Throttled}


class Connection:
    """An authenticated connection pool, which connects on first use and may be shared between threads."""

    def __init__(self, config: KubernetesConfig) -> None:
        self._config = config
        self._client: ApiClient | None = None
        self._quiet_until = float("-inf")

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
    ) -> Manifest:
        response = self._send(method, path, query, body, content_type, self._config.timeout_s)
        with self._reaching():
            return _parse_json(response.data)

    def text(self, path: str, query: Mapping[str, str], timeout_s: float) -> str:
        """Returns the body of a GET request as text, as for a pod's log."""
        response = self._send("GET", path, query, None, JSON, timeout_s)
        with self._reaching():
            return str(response.data.decode(errors="replace"))

    def stream(self, path: str, query: Mapping[str, str], silence_s: float) -> Iterator[Manifest]:
        """Sends a GET request at once, and returns its lines as parsed JSON.

        The official client's own watch is not used, because it raises KeyError when a watch expires.
        """
        return self._lines(self._send("GET", path, query, None, JSON, (self._config.timeout_s, silence_s)))

    def _lines(self, response: Any) -> Iterator[Manifest]:
        try:
            with self._reaching():
                yield from map(_parse_json, response)
        finally:
            response.close()

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        content_type: str,
        timeout_s: float | tuple[float, float],
    ) -> Any:
        """Sends one request and returns the unread response, or raises the classified error. It heeds Retry-After."""
        check_fence()
        if time.monotonic() < self._quiet_until:
            raise Throttled("The API server answered 429, and asked Fairway to wait.")
        client = self._client = self._client or self._connect()
        with self._reaching():
            request = client.param_serialize(
                method,
                path,
                query_params=[(key, value) for key, value in (query or {}).items() if value],
                header_params={"Accept": f"{JSON}, */*", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = client.call_api(*request, _request_timeout=timeout_s).response
            if HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            data = response.data
        if response.status == HTTPStatus.UNAUTHORIZED:
            self._client = None  # the next call reads the credentials again, in case they were rotated
            raise ClusterUnavailable("The API server did not accept Fairway's credentials.")
        if response.status == HTTPStatus.TOO_MANY_REQUESTS and (pause := response.headers.get("Retry-After", "")):
            self._quiet_until = time.monotonic() + min(int(pause) if pause.isdecimal() else 1, MAX_PAUSE_S)
        raise _classify_response(response.status, data, path)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Turns any error of the transport into ClusterUnavailable, and has the next request connect again."""
        try:
            yield
        except Exception as error:
            # The client raises many kinds of error, and the text of some quotes the request's headers.
            self._client = None
            raise ClusterUnavailable(f"The API server could not be reached ({_name_root_cause(error)}).") from None

    def _connect(self) -> ApiClient:
        source, context = self._config.kubeconfig, self._config.context or None
        settings = Configuration()
        try:
            if source:
                load_kube_config(source, context, settings, persist_config=False)  # type: ignore[no-untyped-call]
            else:
                load_incluster_config(settings)  # type: ignore[no-untyped-call]
            settings.retries = False  # the next cycle is the retry
            settings.connection_pool_maxsize = CONNECTIONS
            return ApiClient(settings)
        except Exception as error:
            # A parser's message would quote the file, credentials and all.
            what = f"The kubeconfig {source}" if source else "The in-cluster service account"
            raise ClusterUnavailable(f"{what} is missing or unusable ({type(error).__name__}).") from None


def _parse_json(data: bytes) -> Manifest:
    """Parses a response, replacing NULs: anyone can put one in an object's text, and PostgreSQL stores none."""
    parsed: Manifest = json.loads(data.replace(rb"\u0000", rb"\ufffd"))
    return parsed


def classify_error(status: int, message: str) -> Exception:
    """Returns the exception for a failure that the API server has reported with this status and message."""
    server_fault = status >= HTTPStatus.INTERNAL_SERVER_ERROR and SCHEMA_MISMATCH not in message
    if MISSING_RIGHTS.search(message):
        return NotAllowed(f"The API server answered {status}: {message}")
    if server_fault or status in UNAVAILABLE:
        return UNAVAILABLE.get(status, ClusterUnavailable)(f"The API server answered {status}: {message}")
    return {404: NotFound, 409: Conflict}.get(status, Refused)(message)


def _classify_response(status: int, data: bytes, path: str) -> Exception:
    """Returns the exception for a failed response, whose body may be a proxy's and not a Status object."""
    try:
        return classify_error(status, str(_parse_json(data)["message"]))
    except (ValueError, KeyError, TypeError):
        if status == HTTPStatus.NOT_FOUND:
            return NotFound(f"The cluster does not serve {path}.")
        return UNAVAILABLE.get(status, ClusterUnavailable)(f"The API server, or a proxy before it, answered {status}.")


def _name_root_cause(error: BaseException) -> str:
    """Returns the class name of the error's first cause, such as ConnectionRefusedError or SSLCertVerificationError."""
    cause = error.__cause__ or error.__context__
    return _name_root_cause(cause) if cause else type(error).__name__
