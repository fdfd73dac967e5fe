"""Audit entries, job events and the present state -> notifications, each exactly once.

All reading is done first. One short transaction then stores the notifications together with the new place in the logs,
if no other worker has moved that meanwhile. So SQLite's one writer is not kept from the control cycle.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db import DatabaseError, InterfaceError, transaction
from django.utils import timezone

from portal.notifications.events import Condition, Event, Kind
from portal.notifications.models import Progress
from portal.notifications.routing.log_cursor import LogCursor
from portal.notifications.routing.messages import address_events, store_messages
from portal.notifications.sources import access, audit_log, expiries, fleet, jobs, quotas
from scheduling.models import JobEvent
from tenants.models import AuditEntry

log = logging.getLogger(__name__)
Found = TypeVar("Found")

FIRST_LOOK_BACK = timedelta(minutes=2)  # enough for what was done while a new portal was starting
WATCHES: Sequence[Callable[[datetime], Iterable[Condition]]] = (
    quotas.syncs,
    quotas.budgets,
    expiries.grants,
    expiries.tokens,
    access.sign_ins,
    access.sponsors,
    fleet.dead_nodes,
    fleet.unreachable_clusters,
    fleet.maintenance,
)


def collect_notifications(*, first_look_back: timedelta = FIRST_LOOK_BACK) -> None:
    now = timezone.now()
    progress, _ = Progress.objects.get_or_create(pk=1)
    is_first = not progress.version
    since = now - first_look_back if is_first else None

    news, bookmarks = _read_logs(progress.bookmarks, since, now)
    holding = [condition for watch in WATCHES for condition in _safely(watch, now)]
    begun = [condition.news for condition in holding if condition.news and condition.key not in progress.told]
    # What already holds at the first look is no news, but a reminder is still of use.
    news += [item for item in begun if not is_first or item.topic.kind == Kind.EXPIRIES]
    told = _remember(progress.told, holding, now)
    if (bookmarks, told) == (progress.bookmarks, progress.told):
        return

    batches = address_events(news) if news else {}
    with transaction.atomic():
        unmoved = Progress.objects.filter(pk=progress.pk, version=progress.version)
        if unmoved.update(version=progress.version + 1, bookmarks=bookmarks, told=told):
            store_messages(batches, now)


def _read_logs(stored: Mapping[str, Any], since: datetime | None, now: datetime) -> tuple[list[Event], dict[str, Any]]:
    news: list[Event] = []
    bookmarks = {}
    logs: Mapping[str, Any] = {"audit": (AuditEntry, audit_log), "jobs": (JobEvent, jobs)}
    for name, (model, source) in logs.items():
        rows = model.objects.all()
        bookmark = LogCursor.first(rows, since) if since else LogCursor(**stored[name])
        ids, bookmark = bookmark.advance(rows, now)
        bookmarks[name] = asdict(bookmark)
        for row in source.of_interest(rows.filter(pk__in=ids).order_by("pk")):
            news += _safely(source.news_of, row) if not since or row.at >= since else []
    return news, bookmarks


def _remember(told: Mapping[str, Any], holding: Iterable[Condition], now: datetime) -> dict[str, Any]:
    clock = now.timestamp()
    over = {key: [quiet_s, since or clock] for key, (quiet_s, since) in told.items()}
    kept = {key: [quiet_s, since] for key, (quiet_s, since) in over.items() if clock - since < quiet_s}
    return kept | {condition.key: [condition.quiet_s, None] for condition in holding}


def _safely(read: Callable[[Any], Iterable[Found]], subject: object) -> list[Found]:
    """One row that cannot be understood must not silence all that follow it."""
    try:
        return list(read(subject))
    except (DatabaseError, InterfaceError):
        raise  # the database is to blame, so the row is read again next time
    except Exception:
        log.exception("No notification could be made by %s of %s.", read.__module__, getattr(subject, "pk", subject))
        return []
