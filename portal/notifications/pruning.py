from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from portal.notifications.models import Delivery, Notification, Webhook

INBOX_KEPT_FOR, DELIVERIES_KEPT_FOR = timedelta(days=90), timedelta(days=14)
BATCH = 1000  # a transaction, so that none keeps SQLite's one writer for long


def prune() -> None:
    now = timezone.now()
    _delete(Notification.objects.filter(at__lt=now - INBOX_KEPT_FOR))
    _delete(Delivery.objects.filter(at__lt=now - DELIVERIES_KEPT_FOR))
    _delete(Webhook.objects.filter(Q(user__is_active=False) | Q(tenant__removed_at__isnull=False)))


def _delete(rows: QuerySet[Any]) -> None:
    while ids := list(rows.values_list("pk", flat=True)[:BATCH]):
        rows.filter(pk__in=ids).delete()
