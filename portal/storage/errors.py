"""Classifies database errors, to tell a full disk or a passing outage from a bug in the portal."""

import sqlite3

from django.db import InterfaceError, InternalError, OperationalError

POSTGRES_DISK_FULL = "53100"
# By prefix: a broken connection, a server that is stopping or starting, too many clients, and a stalled transaction.
POSTGRES_UNAVAILABLE = ("08", "57P", "53300", "25P03")
# SQLite reports only ENOSPC as "full". A quota or a limit on a file's size reaches it as a write that failed.
SQLITE_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def is_disk_full(error: BaseException | None) -> bool:
    cause = error and (error.__cause__ or error)  # the driver's own, which Django wraps
    return (
        getattr(cause, "sqlite_errorcode", None) in SQLITE_NO_ROOM
        or getattr(cause, "sqlstate", None) == POSTGRES_DISK_FULL
    )


def is_database_unavailable(error: BaseException | None) -> bool:
    if not isinstance(error, OperationalError | InterfaceError | InternalError) or error.__cause__ is None:
        return False
    if isinstance(error.__cause__, sqlite3.Error):
        return getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    state: str | None = getattr(error.__cause__, "sqlstate", None)
    return state is None or state.startswith(POSTGRES_UNAVAILABLE)  # with none, the server never answered
