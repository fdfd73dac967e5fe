"""Reads the settings of the mail server from the environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parseaddr

from django.core.exceptions import ImproperlyConfigured

PORTS = {"starttls": 587, "tls": 465, "none": 25}


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    security: str
    sender: str
    user: str = ""
    password: str = field(default="", repr=False)


def read_mail_server(environment: Mapping[str, str]) -> MailServer | None:
    """Returns the mail server, or None if the portal sends no mail."""

    def read(name: str) -> str:
        return environment.get(f"FAIRWAY_{name}", "").strip()

    if not read("SMTP_HOST"):
        return None
    security = read("SMTP_SECURITY").lower() or "starttls"
    if security not in PORTS:
        raise ImproperlyConfigured("FAIRWAY_SMTP_SECURITY must be starttls, tls or none.")
    port = read("SMTP_PORT") or str(PORTS[security])
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ImproperlyConfigured("FAIRWAY_SMTP_PORT must be a number from 1 to 65535.")
    if "@" not in parseaddr(read("MAIL_FROM"))[1]:
        raise ImproperlyConfigured("With FAIRWAY_SMTP_HOST, FAIRWAY_MAIL_FROM must be an address: fairway@example.com.")
    if bool(read("SMTP_USER")) != bool(read("SMTP_PASSWORD")):
        raise ImproperlyConfigured("Set both FAIRWAY_SMTP_USER and FAIRWAY_SMTP_PASSWORD, or neither.")
    return MailServer(
        read("SMTP_HOST"), int(port), security, read("MAIL_FROM"), read("SMTP_USER"), read("SMTP_PASSWORD")
    )
