"""For the commands that open the portal's own database, rather than call its API."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import click

from portal.datadir import data_dir
from tenants.errors import Refusal


def lock_file(name: str) -> IO[str]:
    """A file in the data folder to `flock`. Such a lock ends with its process, so none is ever stale."""
    try:
        return (data_dir() / f"{name}.lock").open("a")
    except OSError as fault:
        raise click.ClickException(
            f"The data folder cannot be written: {fault.filename}: {fault.strerror}. Set FAIRWAY_DATA_DIR to another."
        ) from None


@contextmanager
def locked(name: str) -> Iterator[None]:
    with lock_file(name) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def sole_portal() -> Iterator[None]:
    """Inside the block, no other portal serves the data folder."""
    with lock_file("serve") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(
                f"Another portal is already serving {data_dir()}. Stop it, or set FAIRWAY_DATA_DIR to another folder."
            ) from None
        yield


@contextmanager
def opened_portal() -> Iterator[None]:
    """As `loaded_portal`, with the database migrated."""
    from django.core.management import call_command

    with ExitStack() as stack:
        with locked("migrate"):
            stack.enter_context(loaded_portal())
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        yield


@contextmanager
def loaded_portal() -> Iterator[None]:
    """Load Django. Inside the block, a refusal or a failed database or disk ends the command with its cause."""
    import sqlite3

    from django.db import DatabaseError

    from portal.storage.faults import is_disk_full

    _load_django()
    try:
        yield
    except Refusal as refusal:
        problems = [f"{field}: {text}" if field else text for field, text in refusal.problems.items()]
        raise click.ClickException("\n".join(problems)) from None
    except (DatabaseError, sqlite3.DatabaseError) as fault:
        cause = "the disk is full, or takes no writes." if is_disk_full(fault) else fault
        raise click.ClickException(f"The database cannot be used: {cause}") from None
    except UnicodeEncodeError as fault:  # Python keeps an argument's stray bytes as halves of surrogate pairs
        raise click.ClickException(f"{fault.object[:40]!a} is not {fault.encoding} text.") from None
    except BrokenPipeError:
        raise  # click ends quietly on it
    except OSError as fault:
        raise click.ClickException(f"{fault.filename or 'A file cannot be used'}: {fault.strerror or fault}.") from None


def _load_django() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"  # the shell's may be another project's
    search_path = sys.path.copy()
    try:
        django.setup()
    except (ImproperlyConfigured, OSError, ValueError) as fault:
        raise click.ClickException(f"The settings cannot be read: {fault}") from None
    sys.path[:] = search_path  # Celery puts the current folder first, where any stray file would shadow a module
