"""The client of the portal's REST API, which retries a call where that is safe."""

import json
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from portal.cli.client.exits import Exit, Problem
from portal.cli.client.output import say
from tenants.formats.units import rough_duration

if TYPE_CHECKING:
    from email.message import Message

TIMEOUTS_PER_DEADLINE = 10  # a whole response may take this many times the limit on silence
RETRY_AFTER_WINDOW_S = 120  # when the portal itself names a time to come back; its rate limit's window is a minute
MAX_BACKOFF_S = 10


class TransientError(Exception):
    """A failure of a call that may succeed if it is retried."""

    def __init__(self, cause: str, *, retry_after: float | None = None, had_no_effect: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.had_no_effect = had_no_effect


@dataclass(frozen=True)
class PortalClient:
    """Calls one portal's API with one token, and raises `Problem` for a refusal or an outage."""

    url: str
    token: str = field(repr=False)
    retry_for_s: float | None = None  # from --retry-for, which overrides every default
    default_retry_s: float = 15
    timeout_s: float = 30
    quiet: bool = False
    warned: set[str] = field(default_factory=set, repr=False, compare=False)

    def get(self, path: str, **query: Any) -> Any:
        return self._call("GET", path, query)

    def post(self, path: str, body: Any = None, *, key: str = "", repeatable: bool = True, **query: Any) -> Any:
        """Sends a POST.

        One that is not `repeatable` is retried only if the first try is known to have had no effect.
        """
        return self._call("POST", path, query, body or {}, key, repeatable)

    def each(self, path: str, **query: Any) -> Iterator[Any]:
        """Yields a list's rows from all its pages.

        Only the cursor is taken from a `next` link, whose host a proxy may have rewritten.
        """
        while True:
            page = self.get(path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"]

    def _call(
        self, method: str, path: str, query: Mapping[str, Any], body: Any = None, key: str = "", repeatable: bool = True
    ) -> Any:
        given = urlencode({name: value for name, value in query.items() if value is not None}, True, errors="replace")
        address = f"{self.url}/api/v1/{path}?{given}".removesuffix("?")
        began, tries = time.monotonic(), count()
        while True:
            try:
                return self._send(method, address, body, key)
            except TransientError as error:
                if not (repeatable or error.had_no_effect):
                    raise self._unreachable(f"{error}. It may have acted all the same, so look first") from None
                pause = self._pause(error, next(tries), time.monotonic() - began)
                if not self.quiet:
                    say(f"{self.url}: {error}. Trying again in {rough_duration(max(1, pause))}.")
                time.sleep(pause)

    def _pause(self, error: TransientError, tries: int, spent_s: float) -> float:
        """Returns how long to wait before the next try, or raises if the time for retries is used up."""
        retry_s = self.default_retry_s if error.retry_after is None else max(self.default_retry_s, RETRY_AFTER_WINDOW_S)
        left = (retry_s if self.retry_for_s is None else self.retry_for_s) - spent_s
        if left <= (error.retry_after or 0):
            raise self._unreachable(str(error)) from None
        # The jitter keeps the runners of a nightly burst from all coming back together.
        backoff = min(MAX_BACKOFF_S, 0.25 * 2 ** min(tries, 10)) * random.uniform(0.5, 1)
        return min(left, backoff + (error.retry_after or 0))

    def _send(self, method: str, address: str, body: Any, key: str) -> Any:
        import ssl  # here, so that --help and completion do not wait for these modules

        from tenants.http_client import REQUEST_ERRORS, send_request

        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/json", "User-Agent": "fairway"}
        headers |= {"Idempotency-Key": key} if key else {}
        content = None
        if body is not None:
            content = json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
            headers["Content-Type"] = "application/json"
        try:
            response = send_request(
                method,
                address,
                headers,
                content,
                timeout_s=self.timeout_s,
                deadline_s=TIMEOUTS_PER_DEADLINE * self.timeout_s,
                use_env_proxy=True,
            )
        except ssl.SSLCertVerificationError as error:
            hint = "For a private authority, set SSL_CERT_FILE"
            raise self._unreachable(f"its certificate is not trusted ({error.verify_message}). {hint}") from None
        except REQUEST_ERRORS as error:
            text = getattr(error, "strerror", None) or str(getattr(error, "reason", error))
            raise TransientError(text, had_no_effect=isinstance(error, ConnectionRefusedError)) from None
        return self._read(*response)

    def _read(self, status: int, headers: "Message", content: bytes) -> Any:
        """Returns a response's JSON document, or raises the error that its status stands for."""
        if status in (408, 429) or status >= 500:
            wait = _retry_after(headers.get("Retry-After", ""))
            cause = "too many requests (429)" if status == 429 else f"it answered {status}"
            raise TransientError(cause, retry_after=wait, had_no_effect=status == 429)
        if 300 <= status < 400:
            target = headers.get("Location", "another address").partition("?")[0]
            raise self._unreachable(f"it redirects to {target}, and a token is never sent on. Use the portal's own URL")
        if (warning := headers.get("Fairway-Warning")) and not self.warned:
            self.warned.add(warning)
            say(unquote(warning))
        document = None
        with suppress(ValueError, RecursionError):
            document = json.loads(content)
        if not isinstance(document, dict) or (status >= 400 and not {"code", "detail"} <= document.keys()):
            raise self._unreachable(f"its answer ({status}) is not that of Fairway's API. Check the URL and any proxy")
        if status == 401:
            advice = "" if document["code"] == "token_suspended" else " Run `fairway login`, or set FAIRWAY_TOKEN."
            raise Problem(Exit.NOT_LOGGED_IN, document["code"], f"{document['detail']}{advice}")
        if status >= 400:
            raise Problem(Exit.REFUSED, document["code"], document["detail"], document.get("errors"))
        return document

    def _unreachable(self, cause: str) -> Problem:
        return Problem(Exit.UNREACHABLE, "unreachable", f"The portal at {self.url} cannot be reached: {cause}.")


def _retry_after(header: str) -> float | None:
    """Returns the seconds in a Retry-After header, which holds either a number or a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(0, int(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time())
    return None
