"""Stores events as inbox rows and deliveries.

Events of one topic are merged into a summary, so that a sweep causes no flood.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Any, TypeVar

from django.urls import reverse
from django.utils.text import Truncator

from portal.notifications.events import Event, Topic
from portal.notifications.models import Delivery, Notification
from portal.notifications.routing.audience import Address, Audience

Row = TypeVar("Row", Notification, Delivery)
GroupKey = tuple[Address, str, int | None]  # the destination, topic name and tenant id of events that are merged
Batches = Mapping[GroupKey, Sequence[Event]]

MAX_LINES, MAX_TITLE_LENGTH, MAX_LINE_LENGTH = 8, 200, 600
GROUPING_WINDOW = timedelta(hours=3)  # an event after a longer gap starts a new message
FIRST_PAUSE, MAX_PAUSE = timedelta(minutes=2), timedelta(hours=1)  # between messages of one group; it doubles


def address_events(events: Iterable[Event]) -> Batches:
    """Groups events by destination, topic and tenant."""
    audience = Audience()
    batches: dict[GroupKey, list[Event]] = defaultdict(list)
    for event in events:
        for to in audience.addresses(event):
            batches[to, event.topic.name, event.tenant_id].append(event)
    return batches


def store_messages(batches: Batches, now: datetime) -> None:
    """Stores the inbox rows and deliveries for addressed events, in the caller's transaction."""
    _to_inboxes({key: events for key, events in batches.items() if key[0].is_inbox}, now)
    _to_outbox({key: events for key, events in batches.items() if not key[0].is_inbox}, now)


def _to_inboxes(batches: Batches, now: datetime) -> None:
    unread = Notification.objects.unread().filter(
        user__in={to.user_id for to, _, _ in batches},
        topic__in=_summarised_topics(batches),
        at__gt=now - GROUPING_WINDOW,
    )
    open_rows = {
        (Address(row.user_id, is_inbox=True), row.topic, row.tenant_id): row
        for row in unread.select_for_update().order_by("pk")
        if row.subjects  # a row stored by an older version has none, and cannot be added to
    }
    rows = []
    for key, events in batches.items():
        for merged in _split_into_messages(events):
            rows.append(_add_events(open_rows.get(key) or Notification(user_id=key[0].user_id or 0), merged, now))
    _store(Notification, rows)


def _to_outbox(batches: Batches, now: datetime) -> None:
    recent = Delivery.objects.filter(topic__in=_summarised_topics(batches), at__gt=now - GROUPING_WINDOW)
    earlier: dict[GroupKey, list[Delivery]] = defaultdict(list)
    for row in recent.select_for_update().order_by("pk"):  # locked, so that none is taken for sending meanwhile
        earlier[Address(row.user_id, row.webhook_id), row.topic, row.tenant_id].append(row)
    rows = []
    for key, events in batches.items():
        to, before = key[0], earlier[key]
        for merged in _split_into_messages(events):
            untried = before[-1] if before and not before[-1].tries and before[-1].subjects else None
            due_at = _next_due_time(events[0].topic, before, now)
            rows.append(
                _add_events(
                    untried or Delivery(user_id=to.user_id, webhook_id=to.webhook_id, due_at=due_at), merged, now
                )
            )
    _store(Delivery, rows)


def _next_due_time(topic: Topic, before: Sequence[Delivery], now: datetime) -> datetime:
    """Returns when a group's next delivery is due, after a pause that doubles with each earlier one."""
    if not before:
        return now
    doublings = 0 if topic.is_urgent else min(len(before) - 1, 10)
    pause: timedelta = min(FIRST_PAUSE * 2**doublings, MAX_PAUSE)
    return max(now, (before[-1].tried_at or now) + pause)


def _summarised_topics(batches: Batches) -> set[str]:
    return {events[0].topic.name for events in batches.values() if events[0].topic.summary}


def _split_into_messages(events: Sequence[Event]) -> list[Sequence[Event]]:
    """Splits one group's events into messages: one for all if the topic has a summary, or else one for each."""
    return [events] if events[0].topic.summary else [[event] for event in events]


def _add_events(row: Row, events: Sequence[Event], now: datetime) -> Row:
    """Adds events to a new or stored message, which becomes a summary once it has several subjects."""
    latest, at = events[-1], max(event.at or now for event in events)
    topic = latest.topic
    lines: list[str] = [f"{row.title}. {row.text}".strip()] if row.count == 1 else row.lines
    # By subject, the oldest first. Only the latest few have a line.
    known: dict[int | str, tuple[list[Any], str]] = {
        entry[0]: (entry, line) for entry, line in reversed([*zip_longest(row.subjects, lines)]) if entry
    }
    for event in events:
        line = _clean_line(f"{event.title}. {event.text}", MAX_LINE_LENGTH)
        known.pop(event.subject, None)
        known[event.subject] = [event.subject] if topic.is_about_jobs else [event.subject, line, event.path], line
    newest_first = [*reversed(known.values())]
    row.tenant_id, row.needs, row.kind, row.topic = latest.tenant_id, latest.needs, topic.kind, topic.name
    row.subjects, row.count, row.at = (
        [entry for entry, _ in newest_first],
        len(known),
        max(row.at, at) if row.pk else at,
    )
    if row.count == 1:
        row.title, row.path = _clean_line(latest.title, MAX_TITLE_LENGTH), latest.path
        row.lines = [_clean_line(latest.text, MAX_LINE_LENGTH)]
    else:
        row.title, row.path = (
            topic.summary.format(count=f"{row.count:,}"),
            reverse("notification-summary", args=[row.uid]),
        )
        row.lines = [line for _, line in newest_first[:MAX_LINES]]
    return row


def _clean_line(text: str, longest: int) -> str:
    """Returns the text as one short, printable line, which cannot pose as a header or as another message."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text[: 2 * longest])
    return Truncator(" ".join(printable.split())).chars(longest)


def _store(model: type[Row], rows: Sequence[Row]) -> None:
    grown, new = [row for row in rows if row.pk], [row for row in rows if not row.pk]
    model._default_manager.bulk_update(grown, ["title", "lines", "path", "count", "subjects", "at"], batch_size=100)
    model._default_manager.bulk_create(new, batch_size=500)
