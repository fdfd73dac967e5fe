"""Validates a cluster's Prometheus settings. They are stored, audited and shown, so they must hold no secret."""

import re

from rest_framework.serializers import ValidationError

from tenants.formats.urls import is_http_url

MATCHER = r'\s*[A-Za-z_][A-Za-z0-9_]*\s*(=|!=|=~|!~)\s*"([^"\\\n]|\\.)*"\s*'


def check_url(url: str) -> str:
    if url and not (is_http_url(url) and re.fullmatch("[!-~]+", url)):
        raise ValidationError("Give an address such as http://prometheus.monitoring:9090.")
    if set(url) & set("@?#"):
        raise ValidationError("Leave out any user, password or query. A token goes in a file on the workers.")
    return url.rstrip("/")


def check_token_file(path: str) -> str:
    if path and not (path.startswith("/") and path.isprintable()):
        raise ValidationError("Give the absolute path of the file on the workers, not its contents.")
    return path


def check_selector(selector: str) -> str:
    if selector.startswith("{") and selector.endswith("}"):
        selector = selector[1:-1].strip()
    if selector and not re.fullmatch(f"{MATCHER}(,{MATCHER})*", selector):
        raise ValidationError('Give label matchers with commas between them, such as cluster="lab".')
    return selector
