"""For the commands that open the portal's own database, rather than call its API."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
def opened_portal() -> Iterator[None]:
    """Load Django and migrate. Inside the block, a refusal or a failed database ends the command with its cause."""
    from django.core.management import call_command
    from django.db import DatabaseError

    try:
        with lock_file("migrate") as lock:
            _load_django()
            fcntl.flock(lock, fcntl.LOCK_EX)
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        yield
    except Refusal as refusal:
        problems = [f"{field}: {text}" if field else text for field, text in refusal.problems.items()]
        raise click.ClickException("\n".join(problems)) from None
    except DatabaseError as fault:
        raise click.ClickException(f"The database cannot be used: {fault}") from None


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
