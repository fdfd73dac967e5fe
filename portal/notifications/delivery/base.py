"""What the mail and webhook channels share: their timeout, their error and the parts of a message."""

from django.conf import settings

from portal.notifications.models import Delivery

TIMEOUT_S = 10


class DeliveryError(Exception):
    """A failed try to deliver.

    People see its text, so that holds no URL, no secret and nothing that a receiver wrote.
    """

    def __init__(self, cause: str, *, is_final: bool = False) -> None:
        super().__init__(cause)
        self.is_final = is_final  # a retry would fail in the same way


def absolute_url(path: str) -> str:
    """Returns the public URL of a path in the portal, or "" if FAIRWAY_PUBLIC_URL is not set."""
    return f"{settings.FAIRWAY_PUBLIC_URL.rstrip('/')}{path}" if settings.FAIRWAY_PUBLIC_URL else ""


def headline(delivery: Delivery) -> str:
    return f"[{delivery.tenant or 'Fairway'}] {delivery.title}"


def describe_error(error: Exception) -> str:
    """Describes a network error without using its own text, which may quote the secret URL."""
    if isinstance(error, TimeoutError):
        return f"no answer within {TIMEOUT_S} s"
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or type(error).__name__
