"""Tells a full disk from the other ways in which a database can be out of order."""

import sqlite3

POSTGRES_DISK_FULL = "53100"
# SQLite reports only ENOSPC as "full". A quota or a limit on a file's size reaches it as a write that failed.
SQLITE_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def is_disk_full(fault: BaseException | None) -> bool:
    cause = fault and (fault.__cause__ or fault)  # the driver's own, which Django wraps
    return (
        getattr(cause, "sqlite_errorcode", None) in SQLITE_NO_ROOM
        or getattr(cause, "sqlstate", None) == POSTGRES_DISK_FULL
    )
