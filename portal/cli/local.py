"""Locks and opens the portal's database, for the commands that do not go through its API."""

import fcntl
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import click

from portal.config import environment as env
from portal.config.datadir import DATABASE_FILE, MOVED_FILE, data_dir, data_path
from tenants.errors import Refusal

NO_PORTAL = "There is no portal in {}. Check FAIRWAY_DATA_DIR and DATABASE_URL, or make one with `fairway admin init`."
LOOPBACK_URL = r"https?://(127\.0\.0\.1|localhost)(:\d+)?(/|$)"  # where `fairway serve` listens


def lock_file(name: str) -> IO[str]:
    """Opens a file in the data folder for `flock`. Such a lock ends with its process, so none is ever stale."""
    try:
        return (data_dir() / f"{name}.lock").open("a")
    except OSError as error:
        raise click.ClickException(
            f"The data folder cannot be written: {error.filename}: {error.strerror}. Set FAIRWAY_DATA_DIR to another."
        ) from None


@contextmanager
def locked(name: str) -> Iterator[None]:
    with lock_file(name) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def exclusive_portal() -> Iterator[None]:
    """Keeps any other portal from serving the data folder during the block, and refuses if one does already."""
    with lock_file("serve") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(
                f"Another portal is already serving {data_dir()}. Stop it, or set FAIRWAY_DATA_DIR to another folder."
            ) from None
        yield


def _is_database_chosen() -> bool:
    """Whether the caller has said where the portal's database is, and has not also set a portal's URL."""
    return bool(env.get_str("FAIRWAY_DATA_DIR") or env.get_str("DATABASE_URL")) and not env.get_str("FAIRWAY_URL")


def is_portal_local() -> bool:
    """Whether the caller has named a database, or has one in the default folder and no URL of another machine."""
    url = env.get_str("FAIRWAY_URL")
    if env.get_str("FAIRWAY_DATA_DIR") or env.get_str("DATABASE_URL"):
        return True
    return (data_path() / DATABASE_FILE).exists() and bool(not url or re.match(LOOPBACK_URL, url))


def require_portal() -> None:
    """Refuses to go on if there is no portal, or if FAIRWAY_URL suggests that another is meant. It writes nothing."""
    url, has_server = env.get_str("FAIRWAY_URL"), bool(env.get_str("DATABASE_URL"))
    exists = has_server or (data_path() / DATABASE_FILE).exists()
    if url and not (exists and is_portal_local()):
        raise click.ClickException(
            "FAIRWAY_URL is set, but this command does not call a portal: it opens a database. Nothing was changed. "
            "Run it where that portal runs, with its DATABASE_URL or FAIRWAY_DATA_DIR. "
            "`apply` and `export` take --remote."
        )
    if not exists:
        raise click.ClickException(NO_PORTAL.format(data_path()))
    if url:
        where = "the database at DATABASE_URL" if has_server else data_path()
        click.echo(f"This command does not use FAIRWAY_URL. It opens {where}.", err=True)


@contextmanager
def opened_portal(*, create: bool = False, sets_up: bool = False) -> Iterator[None]:
    """Loads Django and migrates the database. With `create`, there need be no portal yet.

    A command that `sets_up` a portal may create one too, and says so, but only in a place that its caller has chosen.
    """
    create = create or (sets_up and _is_database_chosen())
    if not create:
        require_portal()
    if (moved := data_path() / MOVED_FILE).exists() and not env.get_str("DATABASE_URL"):
        raise click.ClickException(
            f"This portal has moved to PostgreSQL, so set DATABASE_URL. To go back to before the move, delete {moved}."
        )
    from django.core.management import call_command
    from django.db import connection

    with ExitStack() as stack:
        with locked("migrate"):
            stack.enter_context(loaded_portal())
            if "django_migrations" not in connection.introspection.table_names():
                where = f"the database {connection.settings_dict['NAME']}"
                if not create:
                    raise click.ClickException(NO_PORTAL.format(where))
                if sets_up:
                    click.echo(f"Making a new portal in {where}.", err=True)
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        yield


@contextmanager
def loaded_portal() -> Iterator[None]:
    """Loads Django. Inside the block, a refusal or a database or disk error ends the command with its cause."""
    import sqlite3

    from django.db import DatabaseError

    from portal.storage.errors import is_disk_full

    _load_django()
    try:
        yield
    except Refusal as refusal:
        problems = [f"{field}: {text}" if field else text for field, text in refusal.problems.items()]
        raise click.ClickException("\n".join(problems)) from None
    except (DatabaseError, sqlite3.DatabaseError) as error:
        cause = "the disk is full, or takes no writes." if is_disk_full(error) else error
        raise click.ClickException(f"The database cannot be used: {cause}") from None
    except UnicodeEncodeError as error:  # Python keeps an argument's stray bytes as halves of surrogate pairs
        raise click.ClickException(f"{error.object[:40]!a} is not {error.encoding} text.") from None
    except BrokenPipeError:
        raise  # click ends quietly on it
    except OSError as error:
        raise click.ClickException(f"{error.filename or 'A file cannot be used'}: {error.strerror or error}.") from None


def _load_django() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"  # the shell's may be another project's
    search_path = sys.path.copy()
    try:
        django.setup()
    except (ImproperlyConfigured, OSError, ValueError) as error:
        raise click.ClickException(f"The settings cannot be read: {error}") from None
    sys.path[:] = search_path  # Celery puts the current folder first, where any stray file would shadow a module
