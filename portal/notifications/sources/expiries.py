"""Reminders that a grant or a token is about to end."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef
from django.urls import reverse

from portal.notifications.events import Condition, Event, Kind, Topic
from portal.notifications.sources.wording import build_grant_event
from portal.notifications.times import format_stored_time
from tenants.actor import Role
from tenants.formats.units import rough_duration
from tenants.models import Grant, Token

GRANT_ENDING = Topic("grant.ending", Kind.EXPIRIES)
GRANT_ENDED = Topic("grant.ended", Kind.EXPIRIES)
TOKEN_ENDING = Topic("token.ending", Kind.EXPIRIES, "{count} reminders of tokens that expire soon")

DAY = timedelta(days=1)
# Each reminder is due when this fraction of the lifetime is left, but no earlier than this long before the end.
REMINDERS = ((1 / 4, 7 * DAY), (1 / 24, DAY))
MAX_REMINDER_LEAD = max(max_lead for _, max_lead in REMINDERS)
ENDED_NOTICE_WINDOW = timedelta(hours=1)
MIN_TOKEN_LIFETIME = DAY  # one that lives less was meant to be thrown away


def expiring_grants(now: datetime) -> Iterator[Condition]:
    ending = Grant.objects.filter(
        starts_at__lte=now, ends_at__range=(now - ENDED_NOTICE_WINDOW, now + MAX_REMINDER_LEAD)
    )
    renewed = Exists(Grant.objects.filter(request__renews=OuterRef("request"), request__reverted_at=None))
    for grant in ending.filter(~renewed, tenant__removed_at=None, request__reverted_at=None).select_related(
        "request", "pool"
    ):
        assert grant.ends_at is not None
        if grant.ends_at <= now:
            stage, topic, ends = "ended", GRANT_ENDED, "has ended"
            text = "Jobs above the remaining guarantee now count as borrowing, and can be reclaimed."
        elif due := reminders_due(grant.starts_at, grant.ends_at, now):
            stage, topic, ends = str(due), GRANT_ENDING, f"ends in {time_left(grant.ends_at, now)}"
            text = f"That is {format_stored_time(grant.ends_at)}. To keep them, renew it before then."
        else:
            continue
        event = build_grant_event(topic, grant, ends, text)
        yield Condition(f"grant:{grant.pk}:{stage}", event)


def expiring_tokens(now: datetime) -> Iterator[Condition]:
    unreplaced = Token.objects.live(now).filter(rotated_at=None)
    for token in unreplaced.filter(expires_at__lte=now + MAX_REMINDER_LEAD).select_related("tenant"):
        assert token.expires_at is not None
        due = reminders_due(token.created_at, token.expires_at, now)
        if due and token.expires_at - token.created_at >= MIN_TOKEN_LIFETIME:
            event = Event(
                TOKEN_ENDING,
                f"Token {token.name} expires in {time_left(token.expires_at, now)}",
                f"That is {format_stored_time(token.expires_at)}. Whatever uses it needs a new one before then.",
                reverse("team-people", args=[token.tenant]) if token.tenant else reverse("account"),
                tenant_id=token.tenant_id,
                needs=Role.LEAD,
                to_people=[token.user_id, token.sponsor_id],
                to_leads=True,
                to_admins_if_nobody=bool(token.tenant),
            )
            yield Condition(f"token:{token.pk}:{due}", event)


def reminders_due(start: datetime, end: datetime, now: datetime) -> int:
    """Returns how many reminders have come due for something that lasts from `start` to `end`."""
    return sum(end - now <= min((end - start) * share, max_lead) for share, max_lead in REMINDERS)


def time_left(end: datetime, now: datetime) -> str:
    """Formats the time until `end`. It is rounded, since a reminder is found a few seconds after it is due."""
    seconds = (end - now).total_seconds()
    step = 3600 if seconds > DAY.total_seconds() else 60
    return rough_duration(round(seconds / step) * step or seconds)
