"""Sends a delivery as plain-text mail over SMTP."""

from email.header import Header
from email.utils import parseaddr
from smtplib import SMTPAuthenticationError, SMTPNotSupportedError, SMTPRecipientsRefused, SMTPResponseException

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.urls import reverse

from portal.config.services import MailServer
from portal.notifications.delivery.base import TIMEOUT_S, DeliveryError, absolute_url, describe_error, headline
from portal.notifications.models import Delivery

MAX_QUOTED = 200


def send(delivery: Delivery) -> None:
    server: MailServer | None = settings.FAIRWAY_MAIL_SERVER
    if server is None:
        raise DeliveryError("This portal has no mail server.", is_final=True)
    if not (delivery.user and delivery.user.email):
        raise DeliveryError("There is no email address to send it to.", is_final=True)
    backend = EmailBackend(
        server.host,
        server.port,
        server.user,
        server.password,
        use_tls=server.security == "starttls",
        use_ssl=server.security == "tls",
        timeout=TIMEOUT_S,
    )
    try:
        with backend:
            backend.send_messages([_compose(delivery, server.sender, delivery.user.email)])
    except SMTPAuthenticationError:
        raise DeliveryError("The mail server refused the portal's user name and password.") from None
    except SMTPNotSupportedError as error:
        raise DeliveryError(f"The mail server does not suit the portal's settings: {error}") from None
    except SMTPRecipientsRefused as error:
        raise _smtp_error(*next(iter(error.recipients.values()))) from None
    except SMTPResponseException as error:
        raise _smtp_error(error.smtp_code, error.smtp_error) from None
    except OSError as error:
        raise DeliveryError(f"The mail server cannot be reached: {describe_error(error)}.") from None


def _compose(delivery: Delivery, sender: str, to: str) -> EmailMessage:
    choices = absolute_url(reverse("notification-settings"))
    parts = [
        delivery.title,
        delivery.text,
        absolute_url(delivery.path),
        choices and f"Choose what you are sent: {choices}",
    ]
    headers = {
        "Message-ID": f"<{delivery.uid.hex}@{parseaddr(sender)[1].rpartition('@')[2]}>",
        "Auto-Submitted": "auto-generated",  # spares the sender out-of-office replies
    }
    return EmailMessage(
        _encode_subject(headline(delivery)), "\n\n".join(filter(None, parts)), sender, [to], headers=headers
    )


def _encode_subject(subject: str) -> str:
    """Encodes a subject that is not ASCII, or that holds text which a mail client would decode as an encoded word."""
    if subject.isascii() and "=?" not in subject:
        return subject
    return " ".join(Header(subject, "utf-8", header_name="Subject").encode().split())


def _smtp_error(code: int, answer: bytes | str) -> DeliveryError:
    text = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    quoted = " ".join(text.replace("\0", "").split())[:MAX_QUOTED]
    return DeliveryError(f"The mail server answered {code}: {quoted}", is_final=code >= 500)
