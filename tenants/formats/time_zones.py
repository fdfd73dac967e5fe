"""Looks up time zones by name, and formats times in the zone of the present request."""

from datetime import MAXYEAR, MINYEAR, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.utils import timezone


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})


def get_zone(name: str) -> ZoneInfo | None:
    """Returns the zone with this name, or None. The name is checked first, since ZoneInfo would take it for a path."""
    return ZoneInfo(name) if name in zone_names() else None


def fits_every_zone(moment: datetime) -> bool:
    """Whether a time is far enough from both ends of the calendar to be converted to any zone."""
    return MINYEAR < moment.year < MAXYEAR


def local_time(moment: datetime) -> datetime:
    """Converts a time to the zone of the present request, unless that could take it off the end of the calendar."""
    return timezone.localtime(moment) if fits_every_zone(moment) else moment


def format_local_minute(moment: datetime) -> str:
    """Formats a time like `2 Mar 2026 09:30 CET`, in the zone of the present request."""
    local = local_time(moment)
    return f"{local.day} {local:%b %Y %H:%M %Z}"


def parse_aware_time(text: str) -> datetime | None:
    """Parses an ISO 8601 time with an offset. Returns None for other text, or a year that some zone cannot show."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo and fits_every_zone(moment) else None
