"""Times in a message's text: stored in UTC, since one text goes to many readers, and shown in each one's zone."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from portal.notifications.models import Preferences
from tenants.formats.time_zones import format_local_minute, get_zone
from tenants.views.time_zone import browser_zone

STORED = re.compile(r"\b\d\d? [A-Z][a-z]{2} \d{4} \d\d:\d\d UTC\b")
SESSION_KEY = "time_zone"


def format_stored_time(moment: datetime) -> str:
    """Returns the time as a message stores it, such as `2 Mar 2026 09:30 UTC`."""
    with timezone.override(UTC):
        return format_local_minute(moment)


def in_zone(text: str, zone: tzinfo) -> str:
    """Returns the text with each stored time moved to this zone, which it then names."""

    def moved(found: re.Match[str]) -> str:
        with suppress(ValueError):  # somebody's own words, which only look like a date
            return format_local_minute(datetime.strptime(found[0], "%d %b %Y %H:%M UTC").replace(tzinfo=UTC))
        return found[0]

    with timezone.override(zone):
        return STORED.sub(moved, text)


def get_user_zone(user_id: int | None) -> tzinfo:
    """Returns the zone in which this person last saw the portal. For nobody, as for a team's webhook, it is UTC."""
    name = Preferences.objects.filter(user=user_id).values_list("time_zone", flat=True).first() if user_id else None
    return get_zone(name or "") or UTC


class RememberZoneMiddleware:
    """Stores the zone of a person's pages, for the messages that are sent while they have none open."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        zone = browser_zone(request)
        # The session remembers it too, so that it is written once, even if two browsers in two zones are open.
        if zone and request.user.is_authenticated and request.session.get(SESSION_KEY) != zone.key:
            Preferences.objects.update_or_create(user=request.user, defaults={"time_zone": zone.key})
            request.session[SESSION_KEY] = zone.key
        return self.get_response(request)
