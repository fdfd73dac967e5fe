"""Runs etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import urllib3

from tests.support.controlplane import crds, users
from tests.support.controlplane.client import ApiError, Client, is_true
from tests.support.controlplane.informer import Informer
from tests.support.controlplane.server import serving
from tests.support.external import free_port, program
from tests.support.waiting import eventually

PROGRAMS = ("openssl", "helm", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Without the node lifecycle controller, a Node stays as a test leaves it.
CONTROLLERS = (
    "job,ttl-after-finished,statefulset,garbagecollector,serviceaccount,resourcequota,disruption,"
    "resource-claim-controller"
)
FEATURE_GATES = "DRAPartitionableDevices=true"
LIFTED_LIMITS = {"kube_api_qps": 200, "kube_api_burst": 400}  # of the controllers and the scheduler

# Runs a program until our end of its input closes, which happens even if the test run is killed.
SUPERVISOR = """
import subprocess, sys, threading
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (sys.stdin.buffer.raw.read(1), child.kill()), daemon=True).start()
sys.exit(child.wait())
"""


class ControlPlane:
    """A running control plane.

    `kubeconfig` has a context for each of `users.USERS`, and "portal" is current. `client` is the admin's.
    """

    def __init__(self, folder: Path, processes: ExitStack, rate_limits=LIFTED_LIMITS):
        self.rate_limits = rate_limits
        self.programs = {name: program(name) for name in PROGRAMS}
        self.folder = folder
        self.processes = processes
        self.running = {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in users.USERS}
        self.key, self.certificate = folder / "tls.key", folder / "tls.crt"

        self._make_certificate()
        self.client = self.client_for("admin")
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig")
        self._etcd = self._start_etcd()
        self._start_api_server()
        definitions, grants = crds.definitions(), list(users.grants())  # while the server starts
        self._wait_for_api_server()
        for plural, grant in grants:
            self.client.create(plural, grant)
        self._install(definitions)  # first, so that the garbage collector knows them from its start
        self._start_controllers()
        self.informer = processes.enter_context(Informer(self.client_for("admin")))
        self.server = processes.enter_context(serving(self.certificate, self.key))

    def client_for(self, user):
        return Client(self.url, self.tokens[user], self.certificate)

    @contextmanager
    def api_server_stopped(self):
        self.stop("kube-apiserver")
        try:
            yield
        finally:
            self._start_api_server()
            self._wait_for_api_server()
            # Left alone, they would back off for up to a minute before they looked again.
            self.stop("kube-controller-manager")
            self.stop("kube-scheduler")
            self._start_controllers()

    def write_kubeconfig(self, path, current="portal"):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current,
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}} for user, token in self.tokens.items()],
            "contexts": [{"name": user, "context": {"cluster": "test", "user": user}} for user in self.tokens],
        }
        path.write_text(json.dumps(config))
        return str(path)

    def _make_certificate(self):
        # Kueue replaces a certificate that lacks these names or has only months left.
        names = "subjectAltName=IP:127.0.0.1,DNS:kueue-ca,DNS:kueue-webhook-service.kube-system.svc"
        options = f"req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=test -addext {names}"
        command = [self.programs["openssl"], *options.split(), "-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.start(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
            unsafe_no_fsync="true",
        )
        return clients

    def _start_api_server(self):
        token_file = self.folder / "users.csv"
        token_file.write_text(users.token_file(self.tokens))
        self.start(
            "kube-apiserver",
            etcd_servers=self._etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=token_file,
            allow_privileged="true",
            authorization_mode="RBAC",
            disable_admission_plugins="StorageObjectInUseProtection",  # no controller would remove its finalizers
            delete_collection_workers=4,
            feature_gates=FEATURE_GATES,
            service_cluster_ip_range="10.96.0.0/24",
            service_account_issuer=self.url,
            service_account_key_file=self.key,
            service_account_signing_key_file=self.key,
        )

    def _wait_for_api_server(self):
        self.wait(lambda: self.client.request("GET", "/readyz"), "the API server")

    def _install(self, definitions):
        for definition in definitions:
            self.client.create("customresourcedefinitions", definition)
        self.wait(
            lambda: all(is_true(crd, "Established") for crd in self.client.list("customresourcedefinitions")),
            "the CRDs",
        )

    def _start_controllers(self):
        common = {
            "kubeconfig": self.write_kubeconfig(self.folder / "admin.kubeconfig", "admin"),
            "secure_port": 0,
            "leader_elect": "false",
            "feature_gates": FEATURE_GATES,
            **self.rate_limits,
        }
        # As in a real cluster, admission policies see each controller under its own ServiceAccount.
        self.start("kube-controller-manager", controllers=CONTROLLERS, use_service_account_credentials="true", **common)
        self.start("kube-scheduler", **common)
        self.wait(lambda: self.client.get("serviceaccounts", "default", "default"), "the controllers")

    def start(self, name, executable=None, env=None, **flags):
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        command = [sys.executable, "-c", SUPERVISOR, executable or self.programs[name], *arguments]
        log = self.processes.enter_context((self.folder / f"{name}.log").open("wb"))
        # Leaving a Popen closes its input and waits for it. In its own session, Ctrl-C does not kill the supervisor.
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, env=os.environ | (env or {}), start_new_session=True, **streams)
        self.running[name] = self.processes.enter_context(process)

    def stop(self, name):
        process = self.running.pop(name)
        process.stdin.close()
        process.wait()

    def wait(self, check, what):
        def answer():
            for name, process in self.running.items():
                assert process.poll() is None, f"{name} exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}"
            try:
                return check()
            except (ApiError, urllib3.exceptions.HTTPError):
                return None

        eventually(answer, what)


@contextmanager
def running_control_plane(folder, rate_limits=LIFTED_LIMITS):
    with ExitStack() as processes:
        yield ControlPlane(folder, processes, rate_limits)
