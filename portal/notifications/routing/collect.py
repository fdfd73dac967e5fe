"""Turns audit entries, job events and current conditions into notifications, each exactly once.

All reading is done first. One short transaction then stores the notifications together with the new log cursors, if no
other worker has moved those meanwhile. So the control cycle does not wait long for SQLite's write lock.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from django.db import DatabaseError, InterfaceError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from portal.notifications.events import Condition, Event, Kind
from portal.notifications.models import Progress
from portal.notifications.routing.messages import address_events, store_messages
from portal.notifications.sources import access, audit_log, expiries, fleet, jobs, quotas
from scheduling.models import JobEvent
from tenants.models import AuditEntry

BATCH = 2000
# An id that was skipped belongs to a transaction that is still open, or to one that was rolled back.
GAPS_WATCHED_FOR_S, MAX_GAPS = 3600, 5000
log = logging.getLogger(__name__)
Found = TypeVar("Found")

FIRST_LOOK_BACK = timedelta(minutes=2)  # enough for what was done while a new portal was starting
CONDITION_SOURCES: Sequence[Callable[[datetime], Iterable[Condition]]] = (
    quotas.quota_syncs,
    quotas.budgets,
    expiries.expiring_grants,
    expiries.expiring_tokens,
    access.expiring_sign_ins,
    access.lapsing_sponsors,
    fleet.dead_nodes,
    fleet.unreachable_clusters,
    fleet.maintenance,
)


@dataclass(frozen=True)
class LogCursor:
    """The highest id that has been read, and the lower ones that were missing then."""

    last: int
    gaps: dict[str, float]  # when each skipped id was first missed; the keys are text, as in JSON

    @classmethod
    def first(cls, rows: QuerySet[Any], since: datetime) -> Self:
        """Returns a cursor just before the latest rows that are newer than `since`."""
        latest = list(rows.order_by("-pk").values_list("pk", "at")[:BATCH])
        return cls(min((pk - 1 for pk, at in latest if at >= since), default=latest[0][0] if latest else 0), {})

    def advance(self, rows: QuerySet[Any], now: datetime) -> tuple[list[int], "LogCursor"]:
        """Returns the ids of the rows that have not been read yet, and the cursor after them."""
        ids = rows.order_by("pk").values_list("pk", flat=True)
        late = list(ids.filter(pk__in=[int(gap) for gap in self.gaps]))
        fresh = list(ids.filter(pk__gt=self.last)[:BATCH])
        last, found = max(fresh, default=self.last), {*late, *fresh}
        missed = {int(gap): since for gap, since in self.gaps.items() if now.timestamp() - since < GAPS_WATCHED_FOR_S}
        missed |= dict.fromkeys(range(max(self.last, last - BATCH - MAX_GAPS) + 1, last), now.timestamp())
        watched = sorted(missed.keys() - found)[-MAX_GAPS:]
        return late + fresh, LogCursor(last, {str(gap): missed[gap] for gap in watched})


def collect_notifications(*, first_look_back: timedelta = FIRST_LOOK_BACK) -> None:
    """Stores a notification for each new event. The very first call reads the logs only `first_look_back` back."""
    now = timezone.now()
    progress, _ = Progress.objects.get_or_create(pk=1)
    is_first = not progress.version
    since = now - first_look_back if is_first else None

    events, cursors = _read_logs(progress.bookmarks, since, now)
    conditions = [condition for source in CONDITION_SOURCES for condition in _read_or_log(source, now)]
    begun = [condition.event for condition in conditions if condition.event and condition.key not in progress.told]
    # On the first run, conditions that already hold are not news. Only reminders of expiries are sent.
    events += [event for event in begun if not is_first or event.topic.kind == Kind.EXPIRIES]
    notified = _update_notified(progress.told, conditions, now)
    if (cursors, notified) == (progress.bookmarks, progress.told):
        return

    batches = address_events(events) if events else {}
    with transaction.atomic():
        unmoved = Progress.objects.filter(pk=progress.pk, version=progress.version)
        if unmoved.update(version=progress.version + 1, bookmarks=cursors, told=notified):
            store_messages(batches, now)


def _read_logs(stored: Mapping[str, Any], since: datetime | None, now: datetime) -> tuple[list[Event], dict[str, Any]]:
    """Returns the events in the new rows of the audit log and the job events, and each log's new cursor."""
    events: list[Event] = []
    cursors = {}
    logs: Mapping[str, Any] = {"audit": (AuditEntry, audit_log), "jobs": (JobEvent, jobs)}
    for name, (model, source) in logs.items():
        rows = model.objects.all()
        cursor = LogCursor.first(rows, since) if since else LogCursor(**stored[name])
        ids, cursor = cursor.advance(rows, now)
        cursors[name] = asdict(cursor)
        for row in source.filter_relevant(rows.filter(pk__in=ids).order_by("pk")):
            events += _read_or_log(source.read_events, row) if not since or row.at >= since else []
    return events, cursors


def _update_notified(notified: Mapping[str, Any], conditions: Iterable[Condition], now: datetime) -> dict[str, Any]:
    """Returns the conditions not to notify of again: those that hold now, or ended within their quiet time."""
    clock = now.timestamp()
    over = {key: [quiet_s, since or clock] for key, (quiet_s, since) in notified.items()}
    recent = {key: [quiet_s, since] for key, (quiet_s, since) in over.items() if clock - since < quiet_s}
    return recent | {condition.key: [condition.quiet_s, None] for condition in conditions}


def _read_or_log(read: Callable[[Any], Iterable[Found]], subject: object) -> list[Found]:
    """Returns what a source finds, or logs its error, so that one bad row does not silence all that follow it."""
    try:
        return list(read(subject))
    except (DatabaseError, InterfaceError):
        raise  # the database is to blame, so the row is read again next time
    except Exception:
        log.exception("No notification could be made by %s of %s.", read.__module__, getattr(subject, "pk", subject))
        return []
