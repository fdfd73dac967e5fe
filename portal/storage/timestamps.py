"""Django reads PostgreSQL's timestamps with a parser in Python, which is much of the time that a row takes to load."""

from datetime import UTC, datetime
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.abc import Buffer
from psycopg.adapt import Loader


class _UtcLoader(Loader):
    timezone = UTC  # Django replaces a loader whose zone is not the connection's

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


def read_timestamps_quickly(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        connection.connection.adapters.register_loader("timestamptz", _UtcLoader)
