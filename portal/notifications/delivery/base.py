from django.conf import settings

from portal.notifications.models import Delivery

TIMEOUT_S = 10


class DeliveryError(Exception):
    """Its text is shown to people, so it holds no URL, no secret and nothing that a webhook's receiver wrote."""

    def __init__(self, cause: str, *, is_final: bool = False) -> None:
        super().__init__(cause)
        self.is_final = is_final  # another try would end alike


def absolute_url(path: str) -> str:
    """Empty if the portal does not know its own address."""
    return f"{settings.FAIRWAY_PUBLIC_URL.rstrip('/')}{path}" if settings.FAIRWAY_PUBLIC_URL else ""


def headline(delivery: Delivery) -> str:
    return f"[{delivery.tenant or 'Fairway'}] {delivery.title}"


def describe_error(error: Exception) -> str:
    """Never the fault's own text, which may quote the address."""
    if isinstance(error, TimeoutError):
        return f"no answer within {TIMEOUT_S} s"
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or type(error).__name__
