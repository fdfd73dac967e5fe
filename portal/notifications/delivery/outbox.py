"""Claims the deliveries that are due, sends them and schedules retries. No transaction is open while one is sent."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db.models import F, Min
from django.utils import timezone

from portal.notifications.delivery import mail, webhook
from portal.notifications.delivery.base import DeliveryError
from portal.notifications.models import AllowedHost, Delivery
from portal.notifications.sponsors import why_suspended
from portal.notifications.times import get_user_zone, in_zone
from portal.storage.after_restore import may_be_a_test_restore
from tenants.access import actor_for_user

log = logging.getLogger(__name__)

BATCH_SIZE, THREADS = 16, 4
# The wait after each failed try. They add up to most of a day, so a receiver may be down for a night.
RETRY_DELAYS = [timedelta(minutes=minutes) for minutes in (0.5, 2, 10, 30, 120, 360, 720)]
CLAIMED_FOR = timedelta(minutes=5)  # after which another worker takes over from one that has died


def send_batch() -> bool:
    """Tries the oldest due delivery of each of several receivers, and returns whether any was due."""
    claimed = list(_claim())
    allowed = set(AllowedHost.objects.values_list("origin", flat=True)) if claimed else set()
    ready = []
    for delivery in claimed:
        if not _is_still_authorised(delivery):
            delivery.delete()
        elif delivery.webhook and delivery.webhook.origin not in allowed:
            _record_outcome(
                delivery, DeliveryError(f"An admin no longer allows {delivery.webhook.origin}.", is_final=True)
            )
        elif delivery.webhook and (cause := why_suspended(delivery.webhook, timezone.now())):
            _record_outcome(delivery, DeliveryError(f"The webhook is suspended. {cause}", is_final=True))
        else:
            ready.append(_localise_times(delivery))
    with ThreadPoolExecutor(THREADS, "delivery") as threads:
        for delivery, error in zip(ready, threads.map(_send, ready), strict=True):
            _record_outcome(delivery, error)
    return bool(claimed)


def _claim() -> Iterator[Delivery]:
    """Yields the deliveries that this worker has claimed, at most one for each receiver."""
    now = timezone.now()
    due = Delivery.objects.pending().filter(due_at__lte=now)
    # A restored copy would repeat the live portal's messages, and add false ones.
    if due.exists() and may_be_a_test_restore():
        due = due.filter(kind="")  # only test messages, which have no kind
    oldest = due.values("user", "webhook").annotate(first=Min("pk")).order_by("first")[:BATCH_SIZE]
    for pk in [receiver["first"] for receiver in oldest]:
        if due.filter(pk=pk).update(due_at=now + CLAIMED_FOR, tries=F("tries") + 1, tried_at=now):
            yield from Delivery.objects.filter(pk=pk).select_related("user", "tenant", "webhook__tenant")


def _is_still_authorised(delivery: Delivery) -> bool:
    """Whether the recipient may still read it. Roles and the tenant tree may have changed since it was addressed."""
    if delivery.user:
        visible = Delivery.objects.visible_to(actor_for_user(delivery.user))
        return delivery.user.has_access_at(timezone.now()) and visible.filter(pk=delivery.pk).exists()
    owner, about = delivery.webhook.tenant if delivery.webhook else None, delivery.tenant
    return bool(owner and not owner.removed_at and (about is None or owner in about.lineage()))


def _localise_times(delivery: Delivery) -> Delivery:
    """Converts the times in a delivery's text to its reader's zone, in memory only."""
    zone = get_user_zone(delivery.user_id)
    delivery.title, delivery.lines = in_zone(delivery.title, zone), [in_zone(line, zone) for line in delivery.lines]
    return delivery


def _send(delivery: Delivery) -> DeliveryError | None:
    """Sends a delivery and returns its error, if any. It runs in a thread, and so must make no query."""
    try:
        (webhook if delivery.webhook else mail).send(delivery)
    except DeliveryError as error:
        return error
    except Exception as error:
        log.error("Delivery %s raised %s.", delivery.pk, type(error).__name__)  # its text might hold a URL
        return DeliveryError(f"It could not be sent: {type(error).__name__}.")
    return None


def _record_outcome(delivery: Delivery, error: DeliveryError | None) -> None:
    """Marks a delivery as sent or failed, or schedules its retry."""
    mine, now = Delivery.objects.filter(pk=delivery.pk, tries=delivery.tries), timezone.now()
    if error is None:
        mine.update(state=Delivery.State.SENT, error="")
    elif error.is_final or not delivery.kind or delivery.tries > len(RETRY_DELAYS):  # a test is not retried
        mine.update(state=Delivery.State.FAILED, error=str(error))
    else:
        mine.update(due_at=now + RETRY_DELAYS[delivery.tries - 1], error=str(error))
        # Postpone the receiver's other deliveries too, or one that hangs would slow every batch.
        backlog = Delivery.objects.pending().filter(user=delivery.user_id, webhook=delivery.webhook_id)
        backlog.filter(due_at__lt=now + RETRY_DELAYS[0]).exclude(kind="").update(due_at=now + RETRY_DELAYS[0])
