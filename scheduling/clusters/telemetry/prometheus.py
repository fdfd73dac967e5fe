"""A client for Prometheus's query API. It follows no redirect and uses no proxy, so the token goes only to that URL."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from scheduling.clusters.telemetry.readings import TelemetryUnavailable
from tenants.http_client import MAX_RESPONSE_BYTES, REQUEST_ERRORS, ResponseTooLarge, send_request

MAX_TOKEN_BYTES, MAX_QUOTED = 2**14, 300


@dataclass(frozen=True, slots=True)
class Series:
    """One time series in a query's result."""

    labels: dict[str, str]
    values: list[float]  # oldest first, without NaN and infinities; never empty
    last_at: float


@dataclass(frozen=True)
class Prometheus:
    """A Prometheus server. Its methods raise TelemetryUnavailable for any failure."""

    url: str
    token_file: str = ""
    timeout_s: float = 10

    def query(self, expression: str) -> list[Series]:
        """Returns the series of an instant or a range vector. No match is an empty list, and not an error."""
        token = self._token()
        status, body = self._get(urlencode({"query": expression, "timeout": f"{self.timeout_s:g}"}), token)
        try:
            answer = json.loads(body)
            if answer["status"] == "success":
                return [series for found in answer["data"]["result"] if (series := _series(found))]
            message = f"{answer['errorType']}: {answer['error']}"
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            # Such a body is some proxy's page, which may repeat the request's headers.
            advice = "Check its token." if status in (401, 403) else "Check its URL."
            raise TelemetryUnavailable(f"Prometheus answered {status}, with no query result. {advice}") from None
        message = message.replace(token, "[token]") if token else message
        raise TelemetryUnavailable(f"Prometheus answered {status}, {message[:MAX_QUOTED]}")

    def _token(self) -> str:
        """Returns the bearer token, or "". The file is read for each query, as a projected token is rotated."""
        if not self.token_file:
            return ""
        try:
            with Path(self.token_file).open("rb") as file:
                token = file.read(MAX_TOKEN_BYTES).strip()
        except OSError as error:
            raise TelemetryUnavailable(f"The token file for Prometheus cannot be read: {error.strerror}.") from None
        if not re.fullmatch(rb"[!-~]+", token):
            raise TelemetryUnavailable("The token file for Prometheus must hold one token and nothing else.")
        return token.decode()

    def _get(self, query: str, token: str) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            response = send_request("GET", f"{self.url}/api/v1/query?{query}", headers, timeout_s=self.timeout_s)
        except TimeoutError:
            raise TelemetryUnavailable(f"Prometheus did not answer within {self.timeout_s:g} s.") from None
        except ResponseTooLarge:
            limit = f"{MAX_RESPONSE_BYTES // 2**20} MiB"
            raise TelemetryUnavailable(f"Prometheus's answer is over {limit}. Narrow it with a selector.") from None
        except REQUEST_ERRORS as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise TelemetryUnavailable(f"Prometheus cannot be reached: {cause}.") from None
        return response.status, response.body


def _series(found: Any) -> Series | None:
    pairs = found["values"] if "values" in found else [found["value"]]
    numbers = [(float(at), value) for at, text in pairs if math.isfinite(value := float(text))]
    labels = {name: str(value).replace("\0", "") for name, value in dict(found["metric"]).items()}  # some are stored
    return Series(labels, [value for _, value in numbers], numbers[-1][0]) if numbers else None
