"""Prometheus's query API. It follows no redirect and uses no proxy, so the token goes only where it was meant to."""

import json
import math
import re
import time
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from scheduling.clusters.telemetry.readings import TelemetryUnavailable

MOST_MIB, MOST_TOKEN_BYTES, MOST_QUOTED = 256, 2**14, 300


@dataclass(frozen=True, slots=True)
class Series:
    labels: dict[str, str]
    values: list[float]  # oldest first, without NaN and infinities; never empty
    last_at: float


@dataclass(frozen=True)
class Prometheus:
    url: str
    token_file: str = ""
    timeout_s: float = 10

    def query(self, expression: str) -> list[Series]:
        """Of an instant or a range vector. No match is an empty list, and not an error."""
        token = self._token()
        status, body = self._get(urlencode({"query": expression, "timeout": f"{self.timeout_s:g}"}), token)
        try:
            answer = json.loads(body)
            if answer["status"] == "success":
                return [series for found in answer["data"]["result"] if (series := _series(found))]
            complaint = f"{answer['errorType']}: {answer['error']}"
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            # Such a body is some proxy's page, which may repeat the request's headers.
            advice = "Check its token." if status in (401, 403) else "Check its URL."
            raise TelemetryUnavailable(f"Prometheus answered {status}, with no query result. {advice}") from None
        complaint = complaint.replace(token, "[token]") if token else complaint
        raise TelemetryUnavailable(f"Prometheus answered {status}, {complaint[:MOST_QUOTED]}")

    def _token(self) -> str:
        """Read for each query, as a projected token is rotated."""
        if not self.token_file:
            return ""
        try:
            with Path(self.token_file).open("rb") as file:
                token = file.read(MOST_TOKEN_BYTES).strip()
        except OSError as fault:
            raise TelemetryUnavailable(f"The token file for Prometheus cannot be read: {fault.strerror}.") from None
        if not re.fullmatch(rb"[!-~]+", token):
            raise TelemetryUnavailable("The token file for Prometheus must hold one token and nothing else.")
        return token.decode()

    def _get(self, query: str, token: str) -> tuple[int, bytes]:
        address, deadline = urlsplit(self.url), time.monotonic() + self.timeout_s
        connect = HTTPSConnection if address.scheme == "https" else HTTPConnection
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with closing(connect(address.netloc, timeout=self.timeout_s)) as connection:
                connection.request("GET", f"{address.path}/api/v1/query?{query}", headers=headers)
                with connection.getresponse() as response:
                    return response.status, _read(response, deadline)
        except TimeoutError:
            raise TelemetryUnavailable(f"Prometheus did not answer within {self.timeout_s:g} s.") from None
        except (OSError, HTTPException, UnicodeError) as fault:
            cause = getattr(fault, "strerror", None) or type(fault).__name__
            raise TelemetryUnavailable(f"Prometheus cannot be reached: {cause}.") from None


def _read(response: HTTPResponse, deadline: float) -> bytes:
    """The socket's timeout is for each read, so it would never end an answer that trickles."""
    body = bytearray()
    while chunk := response.read1(2**20):
        body += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body) > MOST_MIB * 2**20:
            raise TelemetryUnavailable(f"Prometheus's answer is over {MOST_MIB} MiB. Narrow it with a selector.")
    return bytes(body)


def _series(found: Any) -> Series | None:
    pairs = found["values"] if "values" in found else [found["value"]]
    numbers = [(float(at), value) for at, text in pairs if math.isfinite(value := float(text))]
    labels = {name: str(value).replace("\0", "") for name, value in dict(found["metric"]).items()}  # some are stored
    return Series(labels, [value for _, value in numbers], numbers[-1][0]) if numbers else None
