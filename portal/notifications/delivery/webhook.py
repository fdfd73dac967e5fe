"""Sends a delivery to a webhook, in a body that Slack accepts, signed as Standard Webhooks describes."""

import base64
import hmac
import html
import json
import re
from typing import Any

from django.utils import timezone

from portal.notifications.delivery.base import TIMEOUT_S, DeliveryError, absolute_url, describe_error, headline
from portal.notifications.models import Delivery
from tenants.http_client import REQUEST_ERRORS, send_request

SECRET_PREFIX = "whsec_"
MAX_SECTION_LENGTH = 3000  # Slack refuses a message with a longer one
WORTH_RETRYING = (408, 425, 429)  # and all from 500


def send(delivery: Delivery) -> None:
    assert delivery.webhook is not None
    body = json.dumps(_body(delivery)).encode()
    message_id, sent_at = f"msg_{delivery.uid.hex}", int(timezone.now().timestamp())
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Fairway",
        "webhook-id": message_id,
        "webhook-timestamp": str(sent_at),
        "webhook-signature": signature(delivery.webhook.secret, message_id, sent_at, body),
    }
    try:
        status = send_request("POST", delivery.webhook.url, headers, body, timeout_s=TIMEOUT_S, read_body=False).status
    except REQUEST_ERRORS as error:
        raise DeliveryError(f"The receiver cannot be reached: {describe_error(error)}.") from None
    if 300 <= status < 400:
        raise DeliveryError(f"The receiver answered {status}, and redirects are not followed.", is_final=True)
    if not 200 <= status < 300:
        raise DeliveryError(f"The receiver answered {status}.", is_final=status < 500 and status not in WORTH_RETRYING)


def signature(secret: str, message_id: str, sent_at: int, body: bytes) -> str:
    digest = hmac.digest(decode_secret(secret), f"{message_id}.{sent_at}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def decode_secret(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)


def _body(delivery: Delivery) -> dict[str, Any]:
    title, text, url = _escaped(headline(delivery)), _escaped(delivery.text), absolute_url(delivery.path)
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": {"type": "plain_text", "text": part, "emoji": False}}
        for part in (title, text)
        if part
    ]
    if url:
        blocks.append(
            {"type": "context", "elements": [{"type": "mrkdwn", "text": f"<{_escaped(url)}|Open in Fairway>"}]}
        )
    return {
        "text": "\n".join(filter(None, (title, text))),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": blocks,
        "fairway": {
            "kind": delivery.kind or None,
            "topic": delivery.topic,
            "tenant": delivery.tenant.name if delivery.tenant else None,
            "title": delivery.title,
            "text": delivery.text,
            "count": delivery.count,
            "at": delivery.at.isoformat(timespec="seconds"),
            "url": url or None,
        },
    }


def _escaped(text: str) -> str:
    """Escapes Slack's three control characters, and the bare mentions on which some compatible chat servers act."""
    text = re.sub(r"(?i)@(?=(all|channel|everyone|here)\b)", "@\N{WORD JOINER}", html.escape(text, quote=False))
    return text if len(text) <= MAX_SECTION_LENGTH else re.sub(r"&\w*$", "", text[: MAX_SECTION_LENGTH - 1]) + "…"
