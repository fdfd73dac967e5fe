"""A small client for arranging and checking a cluster. It shares no code with the backend under test."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

import urllib3

KUEUE_CLUSTER_WIDE = ("clusterqueues", "cohorts", "resourceflavors", "admissionchecks", "workloadpriorityclasses")
KUEUE_NAMESPACED = ("workloads", "localqueues")
POLICIES = ("validatingadmissionpolicybindings", "validatingadmissionpolicies")
WEBHOOKS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")
GROUPS = {
    "jobs": "batch/v1",
    "leases": "coordination.k8s.io/v1",
    "priorityclasses": "scheduling.k8s.io/v1",
    "storageclasses": "storage.k8s.io/v1",
    "networkpolicies": "networking.k8s.io/v1",
    "poddisruptionbudgets": "policy/v1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "jobsets": "jobset.x-k8s.io/v1alpha2",
    "pytorchjobs": "kubeflow.org/v1",
    "mpijobs": "kubeflow.org/v2beta1",
    "leaderworkersets": "leaderworkerset.x-k8s.io/v1",
    "vcjobs": "batch.volcano.sh/v1alpha1",  # the short name, since its plural is that of Kubernetes' own Jobs
    "provisioningrequests": "autoscaling.x-k8s.io/v1",
    "clusterpolicies": "nvidia.com/v1",
    "hypernodes": "topology.volcano.sh/v1alpha1",
    "noderesourcetopologies": "topology.node.k8s.io/v1alpha2",
    **dict.fromkeys(
        ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"), "resource.k8s.io/v1"
    ),
    **dict.fromkeys(("daemonsets", "deployments", "statefulsets", "controllerrevisions"), "apps/v1"),
    **dict.fromkeys(("trainjobs", "trainingruntimes", "clustertrainingruntimes"), "trainer.kubeflow.org/v1alpha1"),
    **dict.fromkeys(("rayjobs", "rayclusters"), "ray.io/v1"),
    **dict.fromkeys(("queues", "podgroups"), "scheduling.volcano.sh/v1beta1"),
    **dict.fromkeys(POLICIES + WEBHOOKS, "admissionregistration.k8s.io/v1"),
    **dict.fromkeys(("clusterroles", "clusterrolebindings", "roles", "rolebindings"), "rbac.authorization.k8s.io/v1"),
    **dict.fromkeys(KUEUE_CLUSTER_WIDE + KUEUE_NAMESPACED, "kueue.x-k8s.io/v1beta2"),
}
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status
        self.is_denial = "denied request" in text or "denied the request" in text


class Client:
    """A Kubernetes client that names kinds by their plural, as in a URL, and treats objects as plain dicts."""

    def __init__(self, url, token, certificate):
        self.url = url
        self.token = token
        self.pool = urllib3.PoolManager(ca_certs=str(certificate), retries=False, timeout=60, maxsize=32)

    def get(self, plural, name, namespace=None):
        try:
            return self.request("GET", path(plural, namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def list(self, plural, namespace=None, labels=None):
        return self.request("GET", f"{path(plural, namespace)}?{selector(labels)}")["items"]

    def create(self, plural, body, dry_run=False):
        query = "?dryRun=All" if dry_run else ""
        return self.request("POST", path(plural, body["metadata"].get("namespace")) + query, body)

    def replace(self, plural, obj, subresource=None):
        return self.request("PUT", path_of(plural, obj, subresource), obj)

    def patch(self, plural, obj, patch, subresource=None, content_type=MERGE):
        return self.request("PATCH", path_of(plural, obj, subresource), patch, content_type)

    def delete(self, plural, obj, **options):
        return self.request("DELETE", path_of(plural, obj), options)

    def delete_all(self, plural, namespace=None, labels=None):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        return self.request("DELETE", f"{path(plural, namespace)}?{selector(labels)}", options)

    def watch(self, plural, version):
        """Yields events until the server ends the watch."""
        url = f"{self.url}{path(plural)}?watch=1&resourceVersion={version}"
        headers = {"Authorization": f"Bearer {self.token}"}
        with self.pool.request("GET", url, headers=headers, preload_content=False, timeout=None) as response:
            if response.status >= 300:
                raise ApiError(response.status, response.data.decode())
            rest = b""
            for chunk in response.stream():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def request(self, method, url, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self.pool.request(method, self.url + url, body=data, headers=headers)
        if response.status >= 300:
            raise ApiError(response.status, response.data.decode())
        return response.json() if "json" in response.headers.get("Content-Type", "") else response.data.decode()


def path(plural, namespace=None, *rest):
    root = f"apis/{GROUPS[plural]}" if plural in GROUPS else "api/v1"
    return "/" + "/".join(
        filter(None, (root, namespace and f"namespaces/{namespace}", plural.removeprefix("vc"), *rest))
    )


def path_of(plural, obj, subresource=None):
    return path(plural, obj["metadata"].get("namespace"), obj["metadata"]["name"], subresource)


def selector(labels):
    return urlencode({"labelSelector": labels or ""})


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(obj, name):
    """Returns the object's condition of this type, or an empty dict."""
    return next((found for found in obj.get("status", {}).get("conditions") or () if found["type"] == name), {})


def is_true(obj, name):
    return condition(obj, name).get("status") == "True"


def refuses(client, plural, body):
    """Returns whether an admission policy or a webhook denies this object, in a dry run."""
    try:
        client.create(plural, body, dry_run=True)
    except ApiError as error:
        if not error.is_denial:
            raise
        return True
    return False
