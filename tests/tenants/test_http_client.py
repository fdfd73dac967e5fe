"""The HTTP client's rules, against servers on this machine."""

import socket
import threading
from contextlib import suppress
from http.client import IncompleteRead
from itertools import takewhile
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from tenants import http_client
from tenants.http_client import ResponseTooLarge, send_request


class Handler(StreamRequestHandler):
    def handle(self):
        self.server.requests.append(b"".join(takewhile(bytes.strip, self.rfile)).decode())
        with suppress(OSError):
            self.wfile.write(self.server.response)
            while self.server.trickles and not threading.Event().wait(0.01):
                self.wfile.write(b"x")


@pytest.fixture
def server(monkeypatch):
    """Sends its `response` and, if it `trickles`, more bytes for as long as the client listens."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        server.requests, server.response, server.trickles = [], b"HTTP/1.0 200 OK\r\n\r\nbody", False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def get(url, **options):
    return send_request("GET", url, {"webhook-id": "1"}, timeout_s=60, **options)


@pytest.mark.parametrize("status", [301, 302, 307, 404, 500])
def test_any_status_is_returned_and_no_redirect_is_followed(server, status):
    server.response = f"HTTP/1.0 {status} X\r\nLocation: {server.url}/other\r\n\r\nbody".encode()
    response = get(server.url)
    assert (response.status, response.body, len(server.requests)) == (status, b"body", 1)


def test_header_names_are_sent_as_they_are_written(server):
    get(server.url)
    assert "\r\nwebhook-id: 1\r\n" in server.requests[0]


def test_the_environments_proxy_is_used_only_on_request(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    get(f"{server.url}/a")
    get(f"{server.url}/b", use_env_proxy=True)
    assert [request.split()[1] for request in server.requests] == ["/a", f"{server.url}/b"]


@pytest.mark.parametrize("start", [b"", b"HTTP/1.0 200 OK\r\nName: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_the_deadline_ends_a_status_line_header_or_body_that_trickles(server, start):
    server.response, server.trickles = start, True
    with pytest.raises(TimeoutError):
        get(server.url, deadline_s=0.1)


def test_a_slow_connection_does_not_use_up_the_deadline(server, monkeypatch):
    """A host's first address may time out, as a filtered IPv6 one does, before its second answers."""
    connect, earlier = socket.create_connection, set(threading.enumerate())

    def connect_after_every_deadline(*arguments):
        for thread in set(threading.enumerate()) - earlier:
            if isinstance(thread, threading.Timer):
                thread.function()
        return connect(*arguments)

    monkeypatch.setattr(socket, "create_connection", connect_after_every_deadline)
    assert get(server.url).status == 200


def test_a_body_that_is_not_wanted_is_not_waited_for(server):
    server.trickles = True
    assert get(server.url, read_body=False).status == 200


def test_a_body_over_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_RESPONSE_BYTES", 4)
    assert get(server.url).body == b"body"
    server.response += b"!"
    with pytest.raises(ResponseTooLarge):
        get(server.url)


@pytest.mark.parametrize("body", [b"", b"part"])
def test_a_body_that_is_cut_short_is_an_error(server, body):
    server.response = b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n" + body
    with pytest.raises(IncompleteRead):
        get(server.url)


def test_a_refused_connection_raises_the_systems_own_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError):
            get(f"http://127.0.0.1:{unused.getsockname()[1]}")
