"""Splits work on many jobs into batches and short transactions, so that other writers never wait long."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from django.db import connection, transaction

Item = TypeVar("Item")

BATCH_SIZE = 500  # jobs locked in one transaction, which a person who cancels one of them may have to wait for
MIN_STEP_SIZE, MAX_STEP_SIZE = 10, 200  # in rows, each of which can be megabytes that SQLite rewrites whole
MAX_TRANSACTION_S = 0.2
SQLITE_RETRY_S = 0.11  # SQLite has no queue for its write lock: a writer that waits tries again every 0.1 s


def in_batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Yields the items in slices of `BATCH_SIZE`."""
    return (items[first : first + BATCH_SIZE] for first in range(0, len(items), BATCH_SIZE))


def run_in_short_transactions(items: Sequence[Item], step: Callable[[Sequence[Item]], object]) -> None:
    """Calls `step` with a few items at a time, and commits often enough for other writers to get their turn."""
    done, size = 0, MIN_STEP_SIZE
    while done < len(items):
        if done and connection.vendor == "sqlite" and not connection.in_atomic_block:
            time.sleep(SQLITE_RETRY_S)
        with transaction.atomic():
            commit_at = time.monotonic() + MAX_TRANSACTION_S
            while done < len(items):
                began = time.monotonic()
                step(items[done : done + size])
                was_quick = time.monotonic() - began < MAX_TRANSACTION_S / 4
                done, size = done + size, min(2 * size, MAX_STEP_SIZE) if was_quick else max(size // 2, MIN_STEP_SIZE)
                if time.monotonic() >= commit_at:
                    break
