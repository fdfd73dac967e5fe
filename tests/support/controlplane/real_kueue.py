"""Runs Kueue's real controller for the length of one test."""

import json
import subprocess
from base64 import b64encode
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import urllib3

from tests.support.controlplane.client import GROUPS, WEBHOOKS
from tests.support.controlplane.kinds import MANAGED_NAMESPACES
from tests.support.controlplane.webhooks import registered_webhooks, webhook
from tests.support.external import free_port

FRAMEWORKS = (
    "batch/job",
    "pod",
    "jobset.x-k8s.io/jobset",
    "kubeflow.org/pytorchjob",
    "ray.io/rayjob",
    "ray.io/raycluster",
)
JOBS = ("jobs", "pods", "jobsets", "pytorchjobs", "rayjobs", "rayclusters")
JOBS += ("mpijobs", "trainjobs", "leaderworkersets", "statefulsets")  # Kueue lets these pass unless they are enabled
MUTATED = (*JOBS, "workloads", "clusterqueues", "resourceflavors")
UPDATED = dict.fromkeys(("leaderworkersets", "statefulsets"), ("UPDATE",))  # which Kueue also defaults when they change
VALIDATED = (*MUTATED, "cohorts")
NAMESPACE = "kube-system"  # which leaves kueue-system to tests


@contextmanager
def real_kueue(plane, executable, frameworks=FRAMEWORKS, **settings):
    port, health = free_port(), free_port()
    config, certificates = plane.folder / "kueue.json", plane.folder / "kueue-certificates"
    if not certificates.exists():
        _prepare_certificates(plane, certificates)
    config.write_text(json.dumps(_configuration(port, health, certificates, frameworks) | settings))
    with ExitStack() as stack:
        kubeconfig = plane.write_kubeconfig(plane.folder / "kueue.kubeconfig", "kueue-controller")
        plane.start("kueue", executable, config=config, kubeconfig=kubeconfig)
        stack.callback(plane.stop, "kueue")
        plane.wait(
            lambda: urllib3.request("GET", f"http://127.0.0.1:{health}/readyz", retries=False).status == 200, "Kueue"
        )
        mutating = [_webhook(plane, port, "mutate", plural, ["CREATE", *UPDATED.get(plural, ())]) for plural in MUTATED]
        validating = [_webhook(plane, port, "validate", plural, ["CREATE", "UPDATE"]) for plural in VALIDATED]
        for plural, webhooks in zip(WEBHOOKS, (mutating, validating), strict=True):
            stack.enter_context(registered_webhooks(plane, plural, f"kueue-{plural}", webhooks))
        yield SimpleNamespace(is_real=True, log=plane.folder / "kueue.log")


def _configuration(port, health, certificates, frameworks):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        # By default each of these listens on all interfaces, as does the visibility server.
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(certificates)},
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"DisableWaitForPodsReady": True, "VisibilityOnDemand": False, "MultiKueue": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": frameworks},
        "manageJobsWithoutQueueName": True,
        "managedJobsNamespaceSelector": MANAGED_NAMESPACES,
    }


def _prepare_certificates(plane, folder):
    """Puts the plane's certificate in Kueue's Secret and in a folder. Kueue keeps one that it finds in both."""
    command = [plane.programs["openssl"], "rsa", "-traditional", "-in", plane.key]  # the only form that Kueue reads
    key, certificate = subprocess.run(command, check=True, capture_output=True).stdout, plane.certificate.read_bytes()
    files = {"ca.crt": certificate, "ca.key": key, "tls.crt": certificate, "tls.key": key}
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    data = {name: b64encode(content).decode() for name, content in files.items()}
    meta = {"name": "kueue-webhook-server-cert", "namespace": NAMESPACE}
    plane.client.create("secrets", {"metadata": meta, "data": data})

    # Kueue does not start unless these have a conversion webhook. With one version it is never called.
    unused = {"url": f"{plane.server.url}/convert", "caBundle": data["ca.crt"]}
    conversion = {"strategy": "Webhook", "webhook": {"clientConfig": unused, "conversionReviewVersions": ["v1"]}}
    for plural in ("localqueues", "clusterqueues", "workloads", "cohorts"):
        crd = {"metadata": {"name": f"{plural}.kueue.x-k8s.io"}}
        plane.client.patch("customresourcedefinitions", crd, {"spec": {"conversion": conversion}})


def _webhook(plane, port, verb, plural, operations):
    group, _, version = GROUPS.get(plural, "v1").rpartition("/")
    url = f"https://127.0.0.1:{port}/{verb}-{group.replace('.', '-')}-{version}-{plural.removesuffix('s')}"
    status = ["workloads/status"] if (verb, plural) == ("validate", "workloads") else []
    return webhook(plane, url, [plural, *status], operations)
