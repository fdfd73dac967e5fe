"""The HTTP client for webhooks, Prometheus and the command line.

It never follows a redirect, and uses a proxy only on request, so a token goes only to the host that it is meant for.
It is built on `urllib.request`, since importing urllib3 or httpx would slow the start of every command by half or more.
"""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any, NamedTuple
from urllib.error import URLError
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request, UnknownHandler

MAX_RESPONSE_BYTES = 256 * 2**20
REQUEST_ERRORS = (OSError, HTTPException, ValueError)  # all that `send_request` raises


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes


class ResponseTooLarge(HTTPException):
    """The response's body is over `MAX_RESPONSE_BYTES`."""


def send_request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    timeout_s: float,
    deadline_s: float | None = None,
    read_body: bool = True,
    use_env_proxy: bool = False,
) -> Response:
    """Sends one request on a new connection, and returns the response whatever its status.

    Raises TimeoutError if the server is silent for `timeout_s`, or if the whole exchange takes over `deadline_s`
    (by default the same). The deadline is what ends a response that trickles in. It runs from the moment of connection,
    since a host's first address may time out before its second answers.
    """
    transport = _Transport(headers, deadline_s or timeout_s)
    opener = OpenerDirector()  # unlike `build_opener`, it has no handler for redirects or error statuses
    opener.addheaders = []
    for handler in (ProxyHandler(None if use_env_proxy else {}), transport, UnknownHandler()):
        opener.add_handler(handler)
    try:
        with opener.open(Request(url, body, dict(headers), method=method), timeout=timeout_s) as response:
            result = Response(response.status, response.headers, _read_body(response) if read_body else b"")
    except REQUEST_ERRORS as error:
        if not transport.is_expired:
            raise error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error from None
    finally:
        transport.deadline.cancel()
    if transport.is_expired:  # also without an error, since a closed socket can look like the end of the body
        raise TimeoutError("timed out")
    return result


def _read_body(response: HTTPResponse) -> bytes:
    body = response.read(MAX_RESPONSE_BYTES + 1)
    if len(body) > MAX_RESPONSE_BYTES:
        raise ResponseTooLarge(f"its answer is over {MAX_RESPONSE_BYTES // 2**20} MiB")
    if response.length:  # a read of limited size does not report a body that was cut short
        raise IncompleteRead(body, response.length)
    return body


class _Transport(AbstractHTTPHandler):
    """Opens one request's connection, and keeps its socket so that the deadline can shut it down."""

    def __init__(self, headers: Mapping[str, str], deadline_s: float) -> None:
        super().__init__()
        self.header_names = {name.title(): name for name in headers}
        self.sock: socket.socket | None = None
        self.is_expired = False
        self.deadline = threading.Timer(deadline_s, self.expire)
        self.deadline.daemon = True

    def expire(self) -> None:
        self.is_expired = True
        if self.sock:
            with suppress(OSError):
                self.sock.shutdown(socket.SHUT_RDWR)

    def http_open(self, request: Request) -> HTTPResponse:
        transport = self
        base: Any = HTTPSConnection if request.type == "https" else HTTPConnection

        class Connection(base):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                transport.sock = self.sock
                transport.deadline.start()

            def putheader(self, name: str, *values: Any) -> None:
                # urllib capitalises names, and some webhook receivers look for `webhook-id` exactly.
                super().putheader(transport.header_names.get(name, name), *values)

        return self.do_open(Connection, request)

    https_open = http_open
    http_request = https_request = AbstractHTTPHandler.do_request_
