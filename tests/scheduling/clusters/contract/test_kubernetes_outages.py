"""A cluster that cannot be read is unavailable, never empty, and the error gives away no credential."""

import json
import threading
import traceback
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.backend import KubernetesBackend
from scheduling.clusters.kubernetes.config import KubernetesConfig
from scheduling.manifests.desired import Notice
from tests.support.builders.desired_state import OWNER, team, tenancy, workload
from tests.support.external import free_port
from tests.support.kubeconfigs import TOKEN, backend_for, kubeconfig

NAMESPACE = {"name": "team-vision", "creationTimestamp": "2030-01-01T00:00:00Z"}
GANG = workload("node-0")
CALLS = {
    "observe": lambda backend: backend.observe(),
    "apply_tenancy": lambda backend: backend.apply_tenancy(tenancy(team("vision"))),
    "launch": lambda backend: backend.launch(GANG),
    "give_notice": lambda backend: backend.give_notice(GANG.ref, Notice("reclaim", datetime.now(UTC))),
    "recheck": lambda backend: backend.recheck(GANG.ref),
    "preview": lambda backend: backend.preview(tenancy(team("vision"))),
    "logs": lambda backend: backend.logs(GANG.ref),
    "stop": lambda backend: backend.stop(GANG.ref, 30),
}

every_call = pytest.mark.parametrize("call", CALLS)


def outage(backend, call="observe"):
    with pytest.raises(ClusterUnavailable) as raised:
        CALLS[call](backend)
    assert TOKEN not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.fixture
def server():
    """Gives each request the status and body that `answer(path)` returns, or no answer if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (answer := server.answer(self.path)) is None:
                self.rfile.read(1)  # until the client gives up
                return
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(answer[1].encode())

        do_GET = do_POST = do_PATCH = do_DELETE = respond  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@every_call
def test_a_closed_port_is_an_outage(tmp_path, call):
    assert "ConnectionRefusedError" in outage(backend_for(tmp_path, kubeconfig(free_port())), call)


@every_call
@pytest.mark.parametrize(
    "answer", [(429, '{"message": "slow down"}'), (500, '{"message": "etcd"}'), (502, "<html>"), (200, "<html>"), None]
)
def test_a_server_error_or_a_timeout_is_an_outage(tmp_path, server, call, answer):
    server.answer = lambda path: answer
    assert "API server" in outage(backend_for(tmp_path, kubeconfig(server.server_port), timeout_s=0.1), call)


def test_a_list_that_expires_between_pages_is_an_outage(tmp_path, server):
    first_page = json.dumps({"items": [], "metadata": {"continue": "more"}})
    server.answer = lambda path: (410, '{"message": "too old"}') if "continue=" in path else (200, first_page)
    assert "too old" in outage(backend_for(tmp_path, kubeconfig(server.server_port)))


def test_a_missing_kueue_is_reported_as_each_tenants_error(tmp_path, server):
    empty = json.dumps({"items": [], "kind": "Namespace", "apiVersion": "v1", "metadata": NAMESPACE})
    server.answer = lambda path: (404, "404 page not found") if "kueue" in path else (200, empty)
    backend = backend_for(tmp_path, kubeconfig(server.server_port), queueing="kueue")
    assert "Is Kueue installed?" in backend.apply_tenancy(tenancy(team("vision")))["vision"]


@pytest.mark.parametrize("text", ["", "[]", f"users: [{{token: {TOKEN}", f"token: {TOKEN}"])
def test_a_broken_kubeconfig_is_an_outage(tmp_path, text):
    assert "is missing or unusable" in outage(backend_for(tmp_path, text))


def test_a_token_that_cannot_be_sent_is_an_outage(tmp_path, server):
    assert "ValueError" in outage(backend_for(tmp_path, kubeconfig(server.server_port, f"{TOKEN}\nx")))


def test_having_no_kubeconfig_outside_a_cluster_is_an_outage(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert "in-cluster service account" in outage(KubernetesBackend(KubernetesConfig(OWNER)))


def test_credentials_are_read_again_until_they_work(tmp_path, control_plane):
    path = tmp_path / "kubeconfig"
    backend = KubernetesBackend(KubernetesConfig(OWNER, kubeconfig=str(path)))
    assert str(path) in outage(backend)

    good = Path(control_plane.kubeconfig).read_text()
    path.write_text(good.replace(control_plane.tokens["portal"], TOKEN))
    assert "did not accept" in outage(backend)

    path.write_text(good)
    assert backend.observe().runs == {}


@every_call
def test_missing_rights_are_an_outage_and_not_a_rejection(control_plane, call):
    backend = KubernetesBackend(KubernetesConfig(OWNER, kubeconfig=control_plane.kubeconfig, context="nobody"))
    assert 'User "nobody" cannot' in outage(backend, call)
