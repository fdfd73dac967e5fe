"""The tasks that collect, send and prune notifications.

Each takes at most one of the workers' threads, which leaves the others for control cycles.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from celery import shared_task
from django.core.cache import cache
from django.db.models import Q, QuerySet
from django.utils import timezone

from portal.notifications.delivery.outbox import send_batch
from portal.notifications.models import Delivery, Notification, Webhook
from portal.notifications.routing.collect import collect_notifications

LOCK_TIMEOUT_S = 180  # how long a worker that dies can hold back the next
SENDING_FOR_S = 20
PRUNE_EVERY_S = 3600


@shared_task
def notify() -> None:
    with _try_lock("collecting") as has_lock:
        if has_lock:
            collect_notifications()
            if cache.add("notifications-pruned", True, PRUNE_EVERY_S):
                prune()


@shared_task
def deliver() -> None:
    with _try_lock("sending") as has_lock:
        until = time.monotonic() + SENDING_FOR_S
        while has_lock and time.monotonic() < until and send_batch():
            pass


@contextmanager
def _try_lock(name: str) -> Iterator[bool]:
    """Yields whether this worker got the lock.

    The lock only keeps threads free. Conditional updates of the rows are what prevent duplicates.
    """
    key = f"notifications-{name}"
    has_lock = cache.add(key, True, LOCK_TIMEOUT_S)
    try:
        yield has_lock
    finally:
        if has_lock:
            cache.delete(key)


INBOX_KEPT_FOR, DELIVERIES_KEPT_FOR = timedelta(days=90), timedelta(days=14)
BATCH = 1000  # rows in a transaction, so that none holds SQLite's write lock for long


def prune() -> None:
    """Deletes old notifications and deliveries, and the webhooks of removed people and tenants."""
    now = timezone.now()
    _delete(Notification.objects.filter(at__lt=now - INBOX_KEPT_FOR))
    _delete(Delivery.objects.filter(at__lt=now - DELIVERIES_KEPT_FOR))
    _delete(Webhook.objects.filter(Q(user__is_active=False) | Q(tenant__removed_at__isnull=False)))


def _delete(rows: QuerySet[Any]) -> None:
    while ids := list(rows.values_list("pk", flat=True)[:BATCH]):
        rows.filter(pk__in=ids).delete()
