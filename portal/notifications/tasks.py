"""Each task holds one thread at most, however slow it is, so the control cycles have the rest."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from celery import shared_task
from django.core.cache import cache

from portal.notifications.derive import derive
from portal.notifications.pruning import prune
from portal.notifications.sending import send_round

LONGEST_TURN_S = 180  # how long a worker that dies can hold back the next
SENDING_FOR_S = 20
PRUNE_EVERY_S = 3600


@shared_task
def notify() -> None:
    with _turn("deriving") as is_mine:
        if is_mine:
            derive()
            if cache.add("notifications-pruned", True, PRUNE_EVERY_S):
                prune()


@shared_task
def deliver() -> None:
    with _turn("sending") as is_mine:
        until = time.monotonic() + SENDING_FOR_S
        while is_mine and time.monotonic() < until and send_round():
            pass


@contextmanager
def _turn(name: str) -> Iterator[bool]:
    """It only saves threads: the rows are what keep two workers from doing a thing twice."""
    key = f"notifications-{name}"
    is_mine = cache.add(key, True, LONGEST_TURN_S)
    try:
        yield is_mine
    finally:
        if is_mine:
            cache.delete(key)
