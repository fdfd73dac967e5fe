"""A small client for arranging and checking a cluster. It shares no code with the backend under test."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import urllib3

KUEUE_CLUSTER_WIDE = ("clusterqueues", "cohorts", "resourceflavors", "admissionchecks", "workloadpriorityclasses")
KUEUE_NAMESPACED = ("workloads", "localqueues")
GROUPS = {
    "jobs": "batch/v1",
    "priorityclasses": "scheduling.k8s.io/v1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    **dict.fromkeys(("clusterroles", "clusterrolebindings"), "rbac.authorization.k8s.io/v1"),
    **dict.fromkeys(KUEUE_CLUSTER_WIDE + KUEUE_NAMESPACED, "kueue.x-k8s.io/v1beta2"),
}
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
PATIENCE_S = 90  # only a failing test waits this long


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Client:
    """Kinds are named by their plural, as in a URL. Objects are plain dicts."""

    def __init__(self, url, token, certificate):
        self.url = url
        self.token = token
        self.pool = urllib3.PoolManager(ca_certs=str(certificate), retries=False, timeout=60, maxsize=4)

    def get(self, plural, name, namespace=None):
        try:
            return self.request("GET", path(plural, namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def list(self, plural, namespace=None, labels=None):
        return self.request("GET", f"{path(plural, namespace)}?{selector(labels)}")["items"]

    def create(self, plural, body):
        return self.request("POST", path(plural, body["metadata"].get("namespace")), body)

    def patch(self, plural, obj, patch, subresource=None, content_type=MERGE):
        return self.request("PATCH", path_of(plural, obj, subresource), patch, content_type)

    def delete(self, plural, obj, **options):
        return self.request("DELETE", path_of(plural, obj), options)

    def delete_all(self, plural, namespace=None, labels=None):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        return self.request("DELETE", f"{path(plural, namespace)}?{selector(labels)}", options)

    def request(self, method, url, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self.pool.request(method, self.url + url, body=data, headers=headers)
        if response.status >= 300:
            raise ApiError(response.status, response.data.decode())
        return response.json() if "json" in response.headers.get("Content-Type", "") else response.data.decode()


def path(plural, namespace=None, *rest):
    root = f"apis/{GROUPS[plural]}" if plural in GROUPS else "api/v1"
    return "/" + "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, *rest)))


def path_of(plural, obj, subresource=None):
    return path(plural, obj["metadata"].get("namespace"), obj["metadata"]["name"], subresource)


def selector(labels):
    return urlencode({"labelSelector": labels or ""})


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def is_true(obj, condition):
    conditions = obj.get("status", {}).get("conditions") or ()
    return any(found["type"] == condition and found["status"] == "True" for found in conditions)


def eventually(check, what="the condition"):
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := check()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return result
