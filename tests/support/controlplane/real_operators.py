"""The operators' own controllers, on loopback, for the length of one test.

Each has a setting that names its binary. The same setting with _SOURCE added names the checkout that holds its CRDs
and its webhook configuration.
"""

import json
import os
import shutil
import threading
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
import yaml

from tests.support.controlplane.client import WEBHOOKS
from tests.support.controlplane.kinds import outcome
from tests.support.controlplane.webhooks import registered_webhooks
from tests.support.external import free_port

CERTIFICATES = "k8s-webhook-server/serving-certs"  # where controller-runtime looks, under TMPDIR


@dataclass(frozen=True)
class Operator:
    setting: str
    start: Callable
    crds: str  # a pattern in its checkout
    webhooks: str = ""
    pod_label: str = ""  # its installation limits its webhooks on pods to those with this label

    @property
    def name(self):
        return self.setting.removeprefix("FAIRWAY_TEST_")

    @property
    def executable(self):
        return os.environ.get(self.setting)

    @property
    def source(self):
        return Path(os.environ[f"{self.setting}_SOURCE"])


class Process:
    """One run of an operator's binary."""

    def __init__(self, plane, operator, stack):
        self.plane, self.operator, self.stack = plane, operator, stack
        self.port, self.health = free_port(), f"127.0.0.1:{free_port()}"
        self.folder = plane.folder / operator.name.lower()
        self.certificates = self.folder / CERTIFICATES
        self.certificates.mkdir(parents=True, exist_ok=True)
        for file in (plane.key, plane.certificate):
            shutil.copy(file, self.certificates)

    def start(self, env=None, **flags):
        kubeconfig = self.plane.write_kubeconfig(self.folder / "kubeconfig", "operators")
        env = {"KUBECONFIG": kubeconfig, "TMPDIR": str(self.folder), **(env or {})}
        self.plane.start(self.folder.name, self.operator.executable, env=env, **flags)
        self.stack.callback(self.plane.stop, self.folder.name)

    def start_configured(self, api_version, **settings):
        # By default each of these listens on all interfaces.
        configuration = {
            "apiVersion": api_version,
            "kind": "Configuration",
            "webhook": {"host": "127.0.0.1", "port": self.port},
            "health": {"healthProbeBindAddress": self.health},
            "metrics": {"bindAddress": "0"},
            "leaderElection": {"leaderElect": False},
        }
        (file := self.folder / "configuration.json").write_text(json.dumps(configuration | settings))
        self.start(config=file)

    def register_webhooks(self):
        pool = urllib3.PoolManager(ca_certs=str(self.plane.certificate), retries=False)
        self.plane.wait(lambda: pool.request("GET", f"https://127.0.0.1:{self.port}/"), self.operator.name)
        for found in filter(None, yaml.safe_load_all((self.operator.source / self.operator.webhooks).read_text())):
            plural = WEBHOOKS[found["kind"].startswith("Validating")]
            name = f"{self.folder.name.replace('_', '-')}-{plural}"
            self.stack.enter_context(
                registered_webhooks(self.plane, plural, name, list(map(self._local, found["webhooks"])))
            )

    def _local(self, webhook):
        url = f"https://127.0.0.1:{self.port}{webhook['clientConfig']['service']['path']}"
        local = {"clientConfig": {"url": url, "caBundle": b64encode(self.plane.certificate.read_bytes()).decode()}}
        if webhook["rules"][0]["resources"] == ["pods"]:
            local["objectSelector"] = {"matchExpressions": [{"key": self.operator.pod_label, "operator": "Exists"}]}
        return webhook | local


def _with_own_certificates(api_version):
    def start(process):
        webhook = {"host": "127.0.0.1", "port": process.port, "certDir": str(process.certificates)}
        process.start_configured(api_version, webhook=webhook, internalCertManagement={"enable": False})

    return start


def _trainer(process):
    process.start_configured("config.trainer.kubeflow.org/v1alpha1", certManagement={"enable": False})


def _training_operator(process):
    # It always makes a certificate in a Secret, and waits for a file at a fixed path. It serves the one in TMPDIR.
    (fixed := Path("/tmp") / CERTIFICATES).mkdir(parents=True, exist_ok=True)
    (fixed / "tls.crt").touch()
    client, secret = process.plane.client, {"metadata": {"name": "training-operator", "namespace": "default"}}
    client.create("secrets", secret)
    process.stack.callback(client.delete, "secrets", secret)
    process.start(
        {"MY_POD_NAMESPACE": "default"},
        enable_scheme="pytorchjob",
        metrics_bind_address=0,
        health_probe_bind_address=process.health,
        webhook_server_port=process.port,
        webhook_secret_name="training-operator",
    )


def _mpi_operator(process):
    # It always elects a leader, and would wait for the last test's lease to lapse.
    process.stack.callback(process.plane.client.delete_all, "leases", "default")
    process.start(lock_namespace="default", kube_api_qps=100, kube_api_burst=200)


def _kuberay(process):
    dashboard = process.stack.enter_context(_ray_dashboard(process.plane.client))
    process.start(
        {"HTTP_PROXY": dashboard, "NO_PROXY": "127.0.0.1"},  # so that its calls to a head's Service stay on loopback
        metrics_addr=0,
        health_probe_bind_address=process.health,
        enable_leader_election="false",
    )


@contextmanager
def _ray_dashboard(client):
    """Serves a stub dashboard for every Ray cluster, which reports a job's status as that of its submitter pod."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            submitters = client.list("pods", labels="ray.io/originated-from-crd=RayJob")
            job_id = self.path.rpartition("/")[2]
            ends = [outcome({"kind": "Pod", **pod}) for pod in submitters if job_id in json.dumps(pod["spec"])]
            self._answer({"submission_id": job_id, "status": next(filter(None, ends), "Running").upper()})

        def do_POST(self):
            self._answer({"stopped": True})

        def _answer(self, answer):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


# By the kind that each runs.
OPERATORS = {
    "JobSet": Operator(
        "FAIRWAY_TEST_JOBSET",
        _with_own_certificates("config.jobset.x-k8s.io/v1alpha1"),
        "config/components/crd/bases/*_jobsets.yaml",
        "config/components/webhook/manifests.yaml",
        "jobset.sigs.k8s.io/jobset-name",
    ),
    "PyTorchJob": Operator(
        "FAIRWAY_TEST_TRAINING_OPERATOR",
        _training_operator,
        "manifests/base/crds/*_pytorchjobs.yaml",
        "manifests/base/webhook/manifests.yaml",
    ),
    "TrainJob": Operator(
        "FAIRWAY_TEST_TRAINER", _trainer, "manifests/base/crds/*_*.yaml", "manifests/base/webhook/manifests.yaml"
    ),
    "MPIJob": Operator("FAIRWAY_TEST_MPI_OPERATOR", _mpi_operator, "manifests/base/*_mpijobs.yaml"),
    "RayJob": Operator("FAIRWAY_TEST_KUBERAY", _kuberay, "ray-operator/config/crd/bases/*.yaml"),
    "LeaderWorkerSet": Operator(
        "FAIRWAY_TEST_LWS",
        _with_own_certificates("config.lws.x-k8s.io/v1alpha1"),
        "config/crd/bases/*.yaml",
        "config/webhook/manifests.yaml",
        "leaderworkerset.sigs.k8s.io/name",
    ),
}


def real_operators():
    """Returns the operators whose binary a setting names, by kind."""
    return {kind: operator for kind, operator in OPERATORS.items() if operator.executable}


@contextmanager
def running_operator(plane, operator):
    with ExitStack() as stack:
        process = Process(plane, operator, stack)
        operator.start(process)
        if operator.webhooks:
            process.register_webhooks()
        yield
