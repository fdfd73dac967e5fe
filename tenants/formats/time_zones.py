"""Time zones by name, and times as a reader of pages sees them."""

from datetime import MAXYEAR, MINYEAR, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.utils import timezone


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})


def get_zone(name: str) -> ZoneInfo | None:
    """The name is looked up in the list first, since ZoneInfo would take it for the path of a file."""
    return ZoneInfo(name) if name in zone_names() else None


def fits_every_zone(moment: datetime) -> bool:
    return MINYEAR < moment.year < MAXYEAR


def local_time(moment: datetime) -> datetime:
    """In the zone of the present request, unless that could take it off the end of the calendar."""
    return timezone.localtime(moment) if fits_every_zone(moment) else moment


def format_local_minute(moment: datetime) -> str:
    """Such as `2 Mar 2026 09:30 CET`, in the zone of the present request."""
    local = local_time(moment)
    return f"{local.day} {local:%b %Y %H:%M %Z}"


def parse_aware_time(text: str) -> datetime | None:
    """If the text is an ISO 8601 time with an offset, as a spec writes one, in a year that any zone can show."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo and fits_every_zone(moment) else None
