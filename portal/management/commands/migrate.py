"""Django's `migrate`, one at a time: a release's Job and `fairway admin` may start together on different machines."""

from contextlib import suppress
from typing import Any

from django.core.management.commands import migrate
from django.db import Error, connections

LOCK = int.from_bytes(b"fairway")


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        connection = connections[options["database"]]
        if connection.vendor != "postgresql":
            super().handle(*args, **options)
            return
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [LOCK])
            try:
                super().handle(*args, **options)
            finally:
                with suppress(Error):  # a broken connection has lost the lock already
                    cursor.execute("SELECT pg_advisory_unlock(%s)", [LOCK])
