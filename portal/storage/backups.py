"""Writes and restores the backup of an embedded portal: a zip file of its database and its secret key."""

import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.core.management import call_command
from django.db import connection

from portal.config.datadir import DATABASE_FILE, KEY_FILE, atomic_write, replace_durably
from portal.storage.after_restore import mark_restored
from portal.storage.versions import require_known_version
from tenants.actor import Actor
from tenants.errors import Conflict, NotFound, Refusal
from tenants.models import Cluster

SQLITE_MARK = b"SQLite format 3\0"
MAX_KEY_BYTES = 4096


@dataclass(frozen=True)
class Restored:
    key: str  # empty if the backup was a bare copy of the database
    observed: list[Cluster]


def write_backup(file: Path) -> None:
    """Writes a consistent backup while the portal keeps running.

    It migrates nothing, so it can come before an upgrade.
    """
    database = _database("Back PostgreSQL up with pg_dump.")
    if not database.exists():
        raise NotFound(f"There is no portal in {database.parent}. Set FAIRWAY_DATA_DIR to its folder.")
    if file.exists() and not _is_a_backup(file):
        raise Conflict("file_exists", f"{file} exists and is no backup, so it is not replaced.")
    # Beside the backup, since the portal's own disk may be what is short of room.
    with tempfile.TemporaryDirectory(prefix=".fairway-", dir=file.parent) as scratch:
        copy = Path(scratch, DATABASE_FILE)
        with closing(sqlite3.connect(database, timeout=20)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        _check_integrity(copy, database)
        with atomic_write(file) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(copy, DATABASE_FILE)
            archive.writestr(KEY_FILE, settings.SECRET_KEY)


def restore_backup(file: Path, *, actor: Actor) -> Restored:
    """Restores a backup into an empty data folder.

    The database appears only once it is checked, migrated and safe to serve.
    """
    database = _database("Restore it into a data folder without DATABASE_URL, then move that to PostgreSQL.")
    if taken := [path for path in (database, Path(f"{database}-wal")) if path.exists()]:
        raise Conflict(
            "portal_not_empty",
            f"{taken[0]} exists, and a restore replaces nothing. Move that folder aside, or set FAIRWAY_DATA_DIR to a "
            "new one.",
        )
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=database.parent) as scratch:
        copy = Path(scratch, DATABASE_FILE)
        key = _unpack(file, copy)
        _check_integrity(copy, file)
        with _connected_to(copy):
            require_known_version(connection, file)
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
            observed = mark_restored(actor=actor)
        if key:
            with atomic_write(settings.DATA_DIR / KEY_FILE) as draft:
                draft.write_text(key)
        replace_durably(copy, database)
    return Restored(key, observed)


def _database(otherwise: str) -> Path:
    """Returns the path of the SQLite database. On PostgreSQL it refuses, with the advice in `otherwise`."""
    if connection.vendor != "sqlite":
        raise Conflict("not_embedded", f"This is for a portal on SQLite, and DATABASE_URL names a server. {otherwise}")
    return Path(connection.settings_dict["NAME"])


def _is_a_backup(file: Path) -> bool:
    """Whether the file is a zip that holds a database.

    A database itself can pass for a zip, since archive volumes are zips.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            return DATABASE_FILE in archive.namelist()
    except (zipfile.BadZipFile, IsADirectoryError, NotImplementedError, ValueError):
        return False


def _unpack(file: Path, copy: Path) -> str:
    """Copies the backup's database to `copy`, and returns its secret key, or "" if it is a bare database."""
    with file.open("rb") as stream:
        is_bare = stream.read(len(SQLITE_MARK)) == SQLITE_MARK
    if is_bare:  # as `sqlite3 .backup` makes
        if (log := Path(f"{file}-wal")).exists() and log.stat().st_size:
            raise Refusal("damaged", f"{file} lacks the changes in {log.name}. Use `fairway admin backup` on it.")
        shutil.copyfile(file, copy)
        return ""
    try:
        with zipfile.ZipFile(file) as archive:
            if any(member.header_offset < 0 for member in archive.infolist()):
                raise zipfile.BadZipFile("a part of it is missing")
            with archive.open(DATABASE_FILE) as packed, copy.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            with archive.open(KEY_FILE) as packed:
                return packed.read(MAX_KEY_BYTES).decode()
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        cause = str(error).strip('"') or "it is cut short"
        raise Refusal("damaged", f"{file} is damaged, or is not a backup of Fairway: {cause}.") from None


def _check_integrity(copy: Path, name: Path) -> None:
    with closing(sqlite3.connect(copy)) as database:
        try:
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
        except sqlite3.OperationalError:
            raise  # the disk's fault, and not the file's
        except sqlite3.DatabaseError as error:
            verdict = str(error)
    if verdict != "ok":
        raise Refusal("damaged", f"{name} is damaged: {verdict.splitlines()[-1]}.")


@contextmanager
def _connected_to(database: Path) -> Iterator[None]:
    """Points Django's connection at another SQLite file during the block."""
    usual = connection.settings_dict["NAME"]
    connection.close()
    connection.settings_dict["NAME"] = database
    try:
        yield
        with connection.cursor() as cursor:  # closing the connection would also do this, but would not report a failure
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual
