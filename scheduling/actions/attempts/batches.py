"""Writing the same steps for many jobs in a few statements.

The steps of a job are written one row at a time. Inside `batched` those writes are put off, and made together before
anything else is asked of the database, so a step never reads what is out of date.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from django.db import connection, transaction
from django.db.models import Model

from tenants.db.bulk_writes import insert_all, update_all

Item = TypeVar("Item")

BATCH_SIZE = 500  # jobs that are locked together, for which a person who cancels one may have to wait
MIN_STEP_SIZE, MAX_STEP_SIZE = 10, 200  # rows: each can be megabytes, which SQLite writes again whole
LONGEST_TRANSACTION_S = 0.2
SQLITE_RETRY_S = 0.11  # SQLite has no queue for its write lock: a writer that waits tries again every 0.1 s

_current: ContextVar["_Batch | None"] = ContextVar("batch", default=None)


def in_batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[first : first + BATCH_SIZE] for first in range(0, len(items), BATCH_SIZE))


def run_in_short_transactions(items: Sequence[Item], step: Callable[[Sequence[Item]], object]) -> None:
    """Calls `step` with a few items at a time, and commits often enough for other writers to get their turn."""
    done, size = 0, MIN_STEP_SIZE
    while done < len(items):
        if done and connection.vendor == "sqlite" and not connection.in_atomic_block:
            time.sleep(SQLITE_RETRY_S)
        with transaction.atomic():
            commit_at = time.monotonic() + LONGEST_TRANSACTION_S
            while done < len(items):
                began = time.monotonic()
                step(items[done : done + size])
                was_quick = time.monotonic() - began < LONGEST_TRANSACTION_S / 4
                done, size = done + size, min(2 * size, MAX_STEP_SIZE) if was_quick else max(size // 2, MIN_STEP_SIZE)
                if time.monotonic() >= commit_at:
                    break


@contextmanager
def batched(locked: Iterable[Model]) -> Iterator[None]:
    """In a transaction. A field of these rows counts as changed if it is assigned, not if it is altered in place."""
    batch = _Batch(locked)
    token = _current.set(batch)
    try:
        with connection.execute_wrapper(batch.before_query):
            yield
        batch.write()
    finally:
        _current.reset(token)


def save(row: Model, *fields: str) -> None:
    """All of its fields, if none is named."""
    if (batch := _current.get()) and id(row) in batch.stored:
        batch.changed[id(row)] = row
    else:
        row.save(update_fields=fields or None)


def add(row: Model) -> None:
    """In a batch, it has no primary key yet."""
    if batch := _current.get():
        batch.added[type(row)].append(row)
    else:
        row.save(force_insert=True)


def discard(model: type[Model], field: str, value: object, **matching: object) -> None:
    if batch := _current.get():
        if any(row.serializable_value(field) == value for row in batch.added.get(model, ())):
            batch.write()  # or the row would be added after its deletion
        batch.discarded[model, field, tuple(matching.items())].add(value)
    else:
        model._base_manager.filter(**{field: value}, **matching).delete()


class _Batch:
    def __init__(self, locked: Iterable[Model]) -> None:
        self.rows = list(locked)  # which keeps their ids their own
        self.stored = {id(row): vars(row).copy() for row in self.rows}
        self.changed: dict[int, Model] = {}
        self.added: dict[type[Model], list[Model]] = defaultdict(list)
        self.discarded: dict[tuple[type[Model], str, tuple[tuple[str, object], ...]], set[object]] = defaultdict(set)

    def before_query(self, execute: Callable[..., Any], *query: Any) -> Any:
        self.write()
        return execute(*query)

    def write(self) -> None:
        changed, self.changed = self.changed, {}
        discarded, self.discarded = self.discarded, defaultdict(set)
        added, self.added = self.added, defaultdict(list)
        alike = defaultdict(list)
        for row in changed.values():
            before, self.stored[id(row)] = self.stored[id(row)], vars(row).copy()
            differing = (name for name, value in vars(row).items() if name not in before or before[name] != value)
            alike[type(row), tuple(differing)].append(row)
        for (_, names), rows in alike.items():
            update_all(rows, names)
        for (model, field, matching), values in discarded.items():
            model._base_manager.filter(**{f"{field}__in": values}, **dict(matching)).delete()
        for rows in added.values():
            insert_all(rows)
