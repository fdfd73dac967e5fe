"""A proxy on loopback between the workers and the test's API server, which injects faults on demand."""

import json
import socket
import ssl
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

DOWN, THROTTLING, FAILING, SLOW = "is down", "answers 429", "answers 503", "is slow"
DELAYS_WATCHES, DROPS_RESPONSES, LATE = (
    "holds its watches back",
    "loses its answers to writes",
    "takes a write after its timeout",
)
REFUSALS = {THROTTLING: 429, FAILING: 503}
SLOW_S = 0.7


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url, self.upstream_port = f"http://127.0.0.1:{self.server_port}", plane.port
        self.trust = ssl.create_default_context(cafile=plane.certificate)
        self.fault, self.hits = None, 0  # the requests and events that this fault has affected
        self.fault_cleared = threading.Event()
        self.fault_cleared.set()
        self.watches = set()

    @contextmanager
    def injecting(self, fault):
        self.fault_cleared.clear()
        self.fault, self.hits = fault, 0
        for watch in list(self.watches) if fault in (DOWN, *REFUSALS) else ():
            with suppress(OSError):
                watch.cut(cleanly=fault != DOWN)
        try:
            yield
        finally:
            self.fault = None
            self.fault_cleared.set()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError | HTTPException):  # either end may hang up
            super().handle_error(request, client_address)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = HTTPSConnection("127.0.0.1", self.server.upstream_port, context=self.server.trust)
        self.writing = threading.Lock()
        try:
            super().handle()
        finally:
            self.server.watches.discard(self)
            self.upstream.close()

    def relay(self):
        proxy, fault = self.server, self.server.fault
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(urlsplit(self.path).query)
        is_write = self.command != "GET" and "dryRun" not in query
        proxy.hits += fault in (DOWN, SLOW, *REFUSALS) or (is_write and fault in (DROPS_RESPONSES, LATE))
        if fault == DOWN:
            raise ConnectionError
        if fault in REFUSALS:
            status = {"kind": "Status", "code": REFUSALS[fault], "message": "Please try again later."}
            return self._answer(REFUSALS[fault], json.dumps(status).encode(), {"Retry-After": "1"})
        if fault == SLOW:
            time.sleep(SLOW_S)
        if fault == LATE and is_write:
            proxy.fault = None  # it is only this one
            proxy.fault_cleared.wait()
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        answer = self.upstream.getresponse()
        if "watch" in query and answer.status == 200:
            return self._stream(answer)
        content = answer.read()
        if fault == DROPS_RESPONSES and is_write:
            raise ConnectionError
        return self._answer(answer.status, content, {"Content-Type": answer.headers.get("Content-Type", "")})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def cut(self, cleanly):
        with self.writing:
            if cleanly:
                self.connection.send(b"0\r\n\r\n", socket.MSG_DONTWAIT)
            self.connection.shutdown(socket.SHUT_RDWR)

    def _answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _stream(self, answer):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.server.watches.add(self)
        for line in answer:
            if self.server.fault == DELAYS_WATCHES:
                self.server.hits += 1
                self.server.fault_cleared.wait()
            with self.writing:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.server.watches.discard(self)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextmanager
def running_proxy(plane):
    with Proxy(plane) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
