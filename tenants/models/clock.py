"""The default of time stamps. Released migrations import it under this name."""

from datetime import datetime

from django.utils import timezone


def now() -> datetime:
    """Returns the time. Unlike `timezone.now` as a field's default, it follows a clock that a test has replaced."""
    return timezone.now()
