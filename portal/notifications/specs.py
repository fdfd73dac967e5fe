"""The serializers that check preferences, webhooks and allowed hosts."""

import base64
import re
import secrets
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from rest_framework import serializers

from portal.notifications.delivery.webhook import SECRET_PREFIX, decode_secret
from portal.notifications.events import Kind
from portal.notifications.models import AllowedHost
from tenants.specs.base import StrictSerializer

USUAL_PORTS = {"https": 443, "http": 80}
MIN_KEY_BYTES, MAX_KEY_BYTES = 24, 64


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(MIN_KEY_BYTES)).decode()


def parse_origin(url: str) -> str:
    """Returns a URL's scheme, host and port in one spelling.

    It refuses a URL that two parsers might read differently.
    """
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[!-~]+", url) and re.fullmatch(
            r"(?:[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::[1-9][0-9]*)?", parts.netloc.lower()
        )
        if is_plain and parts.scheme in USUAL_PORTS and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.lower().removesuffix(f':{USUAL_PORTS[parts.scheme]}')}"
    raise serializers.ValidationError(
        "Write it like https://hooks.slack.com, with no spaces, wildcards, user name or password."
    )


def kind_list(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.ChoiceField(Kind.values), max_length=50, required=False, **options)


class PreferencesSpec(StrictSerializer):
    inbox = kind_list(help_text="The kinds that the portal shows.")
    email = kind_list(help_text="The kinds that are mailed.")


class HostSpec(StrictSerializer):
    host = serializers.CharField(
        max_length=280, help_text="Such as hooks.slack.com. Add any unusual port, and http:// if it has no TLS."
    )

    def validate_host(self, host: str) -> str:
        url = host if "://" in host else f"https://{host}"
        origin, parts = parse_origin(url), urlsplit(url)
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise serializers.ValidationError("Give only the host. The rest of a webhook's URL is often a secret.")
        return origin


class WebhookChangeSpec(StrictSerializer):
    name = serializers.CharField(max_length=100, required=False)
    kinds = kind_list()


class WebhookSpec(StrictSerializer):
    name = serializers.CharField(max_length=100)
    url = serializers.CharField(max_length=1000, help_text="Only its host is ever shown again.")
    secret = serializers.CharField(
        max_length=100, required=False, help_text="whsec_ and 24 to 64 bytes in base64. One is made if absent."
    )
    kinds = kind_list(help_text="All, if absent.")

    def validate_url(self, url: str) -> str:
        origin = parse_origin(url)
        if not AllowedHost.objects.filter(origin=origin).exists():
            raise serializers.ValidationError(f"Webhooks may not be sent to {origin}. Ask an admin to allow it.")
        return url

    def validate_secret(self, secret: str) -> str:
        with suppress(ValueError):
            if secret.startswith(SECRET_PREFIX) and MIN_KEY_BYTES <= len(decode_secret(secret)) <= MAX_KEY_BYTES:
                return secret
        raise serializers.ValidationError(
            f"A secret is {SECRET_PREFIX} followed by {MIN_KEY_BYTES} to {MAX_KEY_BYTES} bytes in base64."
        )
