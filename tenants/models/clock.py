from datetime import datetime

from django.utils import timezone


def now() -> datetime:
    """A field default that looks the clock up on each call, so that one clock governs every time stamp."""
    return timezone.now()
