"""Has PostgreSQL end a session that stalls inside a transaction, since every cycle would wait for its locks."""

from typing import Any

from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

# The first ends a session that sends nothing, and the second one that has stopped reading its answer.
TIMEOUTS = ("idle_in_transaction_session_timeout", "tcp_user_timeout")


def enable_transaction_timeouts(**_: Any) -> None:
    """Sets the timeouts on each new connection.

    Only web processes and workers call it, since a command may pause longer.
    """
    connection_created.connect(_set_timeouts)


def _set_timeouts(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        # Not as options of the connection, which PgBouncer refuses.
        query = "SELECT set_config(name, %s, false) FROM unnest(%s::text[]) AS name"
        with connection.cursor() as cursor:
            cursor.execute(query, [f"{settings.FAIRWAY_CYCLE_LEASE_SECONDS}s", list(TIMEOUTS)])
