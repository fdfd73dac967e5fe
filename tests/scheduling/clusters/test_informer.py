"""An informer against a scripted API server: it lists once, watches, and never reports an outage as no objects."""

import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from scheduling.clusters.base import ClusterUnavailable
from scheduling.clusters.kubernetes.client import api, connection, informer
from scheduling.clusters.kubernetes.client.api import Api
from scheduling.clusters.kubernetes.client.informer import Informer
from scheduling.clusters.kubernetes.client.kinds import NAMESPACES
from tests.support.kubeconfigs import backend_for, kubeconfig
from tests.support.waiting import eventually

SILENCE = object()


def thing(name, version):
    return {"kind": "Namespace", "metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def page(version, *names, more=""):
    listed = {
        "items": [thing(name, version) for name in names],
        "metadata": {"resourceVersion": str(version), "continue": more},
    }
    return 200, [listed]


def changes(*events):
    return 200, [{"type": change, "object": obj} for change, obj in events]


class Script:
    """Holds each request until the test has looked at it and given the answer."""

    def __init__(self):
        self.asked, self.answers = queue.Queue(), queue.Queue()

    def answer(self, status, lines, **headers):
        query = self.asked.get(timeout=60)
        self.answers.put((status, lines, headers))
        return (
            f"watch from {query['resourceVersion']}"
            if "watch" in query
            else f"list {query.get('continue', '')}".strip()
        )


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def namespaces(script, tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            script.asked.put(dict(parse_qsl(urlsplit(self.path).query)))
            status, lines, headers = script.answers.get()
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            for line in lines:
                if line is SILENCE:
                    self.rfile.read(1)  # until the client gives up
                else:
                    self.wfile.write((line if isinstance(line, str) else json.dumps(line)).encode() + b"\n")

        def log_message(self, *_):
            pass

    monkeypatch.setattr(informer, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(connection, "MAX_PAUSE_S", 0.05)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = backend_for(tmp_path, kubeconfig(server.server_port), timeout_s=60).config
        monkeypatch.setattr(api, "WATCH_S", 1 - config.timeout_s)  # so a watch may be silent for a second
        made = Informer(Api(config), NAMESPACES)
        yield made
        made.close()
        server.shutdown()


def shows(namespaces, expected):
    """Waits until the informer has the objects with these names, or raises an error that contains this text."""

    def matches():
        try:
            return sorted(obj["metadata"]["name"] for obj in namespaces.items()) == expected
        except ClusterUnavailable as fault:
            return isinstance(expected, str) and expected in str(fault)

    return eventually(matches, str(expected))


@pytest.fixture
def watching(namespaces, script):
    namespaces.start()
    script.answer(*page(5, "a"))
    script.answer(*changes())
    shows(namespaces, ["a"])
    return namespaces


def test_an_informer_lists_in_pages_and_then_only_watches(namespaces, script):
    namespaces.start()
    assert script.answer(*page(5, "a", more="next")) == "list"
    shows(namespaces, "still listing")
    assert script.answer(*page(5, "b")) == "list next"
    assert script.answer(*changes(("ADDED", thing("c", 6)), ("DELETED", thing("a", 7)))) == "watch from 5"
    assert script.answer(*changes(("BOOKMARK", {"metadata": {"resourceVersion": "9"}}))) == "watch from 7"
    assert script.answer(*changes()) == "watch from 9"
    shows(namespaces, ["b", "c"])


@pytest.mark.parametrize(
    "expiry", [changes(("ERROR", {"code": 410, "message": "too old"})), (410, [{"message": "old"}])]
)
def test_an_expired_watch_is_replaced_by_a_whole_list(watching, script, expiry):
    script.answer(*expiry)
    assert script.answer(*page(20, "b", more="next")) == "list"
    shows(watching, ["a"])
    script.answer(410, [{"message": "the list has expired too"}])
    shows(watching, "expired too")
    assert script.answer(*page(30, "b", "c")) == "list"
    assert script.answer(*changes()) == "watch from 30"
    shows(watching, ["b", "c"])


def test_a_throttled_informer_waits_and_does_not_list_again(watching, script):
    script.answer(429, [{"message": "slow down"}], Retry_After="1")
    shows(watching, "429")
    assert script.answer(*changes(("ADDED", thing("b", 6)))) == "watch from 5"
    shows(watching, ["a", "b"])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, [SILENCE]), "TimeoutError"),
        ((200, ['{"type": "ADDED", "obj']), "could not be reached"),
        ((200, [{"surprise": 1}]), "made no sense"),
        ((503, [{"message": "restarting"}]), "restarting"),
        ((404, ["404 page not found"]), "does not serve"),
    ],
)
def test_a_watch_that_fails_is_an_outage_until_a_new_list_is_in(watching, script, answer, cause):
    script.answer(*answer)
    shows(watching, cause)
    assert script.answer(*page(8, "b")) == "list"
    script.answer(*changes())
    shows(watching, ["b"])


def test_retry_after_is_heeded_by_every_call(script, namespaces, monkeypatch):
    monkeypatch.setattr(connection, "MAX_PAUSE_S", 3600)
    script.answers.put((429, [{"message": "slow down"}], {"Retry-After": "3600"}))
    for _ in range(3):
        with suppress(ClusterUnavailable):
            list(namespaces._api.list(NAMESPACES))
    assert script.asked.qsize() == 1
