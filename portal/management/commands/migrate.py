"""Django's `migrate`, safe to start twice at once and to kill at any moment."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.core.management.commands import migrate
from django.db import Error, connections, transaction

LOCK = int.from_bytes(b"fairway")


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        self.connection = connections[options["database"]]
        with self._advisory_lock(), ExitStack() as self.step:
            super().handle(*args, **options)

    def migration_progress_callback(self, action: str, migration: Any = None, fake: bool = False) -> None:
        """Applies each migration and records it in one transaction.

        Django commits most migrations and only then records them. If it were killed in between, it could never go on.
        """
        if action == "apply_start" and migration.atomic:
            # Only SQLite turns them off, to rebuild tables, and it cannot once a transaction has begun.
            self.step.enter_context(self.connection.constraint_checks_disabled())
            self.step.enter_context(transaction.atomic(self.connection.alias))
        elif action == "apply_success":
            self.step.close()
        super().migration_progress_callback(action, migration, fake)

    @contextmanager
    def _advisory_lock(self) -> Iterator[None]:
        """Holds a lock on PostgreSQL, since a release's Job and `fairway admin` may migrate at once from different
        machines.
        """
        if self.connection.vendor != "postgresql":
            yield
            return
        with self.connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [LOCK])
            try:
                yield
            finally:
                with suppress(Error):  # a broken connection has lost the lock already
                    cursor.execute("SELECT pg_advisory_unlock(%s)", [LOCK])
