"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import json
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import urllib3
import yaml

from tests.controlplane.client import ApiError, Client, eventually, is_true
from tests.outside import free_port, program, shared

PROGRAMS = ("openssl", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Without the node lifecycle controller, a Node stays as a test leaves it.
CONTROLLERS = "job,garbagecollector,serviceaccount,resourcequota"

# Runs a program until our end of its input closes, which happens even if the test run is killed.
LEASH = """
import subprocess, sys, threading
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (sys.stdin.buffer.raw.read(1), child.kill()), daemon=True).start()
sys.exit(child.wait())
"""

# Everything that the backend may do. The tests run it with these rights and no others.
PORTAL_RULES = yaml.safe_load("""
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, create, patch, deletecollection]}
- {apiGroups: [""], resources: [secrets, services], verbs: [create]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, patch, deletecollection]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, create, patch, delete]}
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses]
  verbs: [list, create, patch, delete]
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status, workloads/status], verbs: [patch]}
""")


class ControlPlane:
    """`kubeconfig` has the contexts "portal" (the current one), "admin" and "nobody"; `client` is the admin's."""

    def __init__(self, folder: Path, processes: ExitStack):
        self.programs = {name: program(name) for name in PROGRAMS}
        self.crds = sorted(shared("data/crds/kueue").glob("*.yaml"))
        self.folder = folder
        self.processes = processes
        self.running = {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in ("portal", "admin", "nobody")}
        self.key, self.certificate = folder / "tls.key", folder / "tls.crt"

        self._make_certificate()
        self.client = Client(self.url, self.tokens["admin"], self.certificate)
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig")
        self._start_api_server(self._start_etcd())
        self._grant_portal_rights()
        self._install_crds()  # first, so that the garbage collector knows them from its start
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
        options = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command = [self.programs["openssl"], *options.split(), "-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        return clients

    def _start_api_server(self, etcd):
        users = self.folder / "users.csv"
        groups = {"admin": "system:masters"}
        users.write_text("".join(f"{t},{user},{user},{groups.get(user, 'users')}\n" for user, t in self.tokens.items()))
        self._start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=users,
            authorization_mode="RBAC",
            disable_admission_plugins="StorageObjectInUseProtection",  # no controller would remove its finalizers
            service_cluster_ip_range="10.96.0.0/24",
            service_account_issuer=self.url,
            service_account_key_file=self.key,
            service_account_signing_key_file=self.key,
        )
        self._wait(lambda: self.client.request("GET", "/readyz"), "the API server")

    def _grant_portal_rights(self):
        self.client.create("clusterroles", {"metadata": {"name": "portal"}, "rules": PORTAL_RULES})
        binding = {
            "metadata": {"name": "portal"},
            "roleRef": {"kind": "ClusterRole", "name": "portal"},
            "subjects": [{"kind": "User", "name": "portal"}],
        }
        self.client.create("clusterrolebindings", binding)

    def _install_crds(self):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        for file in self.crds:
            self.client.create("customresourcedefinitions", yaml.load(file.read_text(), loader))
        self._wait(
            lambda: all(is_true(crd, "Established") for crd in self.client.list("customresourcedefinitions")),
            "Kueue's CRDs",
        )

    def _start_controllers(self):
        common = {
            "kubeconfig": self.write_kubeconfig(self.folder / "admin.kubeconfig", "admin"),
            "secure_port": 0,
            "leader_elect": "false",
            "kube_api_qps": 200,
        }
        self._start("kube-controller-manager", controllers=CONTROLLERS, **common)
        self._start("kube-scheduler", **common)
        self._wait(lambda: self.client.get("serviceaccounts", "default", "default"), "the controllers")

    def _start(self, name, **flags):
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        command = [sys.executable, "-c", LEASH, self.programs[name], *arguments]
        log = self.processes.enter_context((self.folder / f"{name}.log").open("wb"))
        # Leaving a Popen closes its input and waits for it. In its own session, Ctrl-C does not cut the leash.
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
        self.running[name] = self.processes.enter_context(process)

    def _wait(self, check, what):
        def answer():
            for name, process in self.running.items():
                assert process.poll() is None, f"{name} exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}"
            try:
                return check()
            except (ApiError, urllib3.exceptions.HTTPError):
                return None

        eventually(answer, what)


@contextmanager
def running_control_plane(folder):
    with ExitStack() as processes:
        yield ControlPlane(folder, processes)
