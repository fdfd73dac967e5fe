"""The commands that back up, restore, and move a portal from SQLite to PostgreSQL."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from portal.cli.local import exclusive_portal, loaded_portal, locked, opened_portal, require_portal
from portal.config.datadir import DATABASE_FILE, KEY_FILE, MOVED_FILE, data_dir, data_path

if TYPE_CHECKING:
    from tenants.models import Cluster


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write an embedded portal's database and secret key to FILE.

    The portal can go on serving.
    """
    require_portal()
    with loaded_portal():
        from portal.storage.backups import write_backup

        write_backup(file)
    click.echo(f"Wrote {file}. It holds the secret key, so keep it private.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Put a backup into a data folder that has no database."""
    with exclusive_portal(), locked("migrate"), loaded_portal():
        from portal.storage.backups import restore_backup
        from tenants.actor import COMMAND_LINE

        outcome = restore_backup(file, actor=COMMAND_LINE)
    click.echo(f"Restored {file} into {data_dir()}.")
    if not outcome.key:
        click.echo(f"It has no secret key. Copy the old folder's {KEY_FILE} here, or running jobs' tokens will fail.")
    elif (os.environ.get("FAIRWAY_SECRET_KEY") or outcome.key) != outcome.key:
        click.echo("FAIRWAY_SECRET_KEY is not the backup's key. Unset it, or running jobs' tokens will fail.")
    _print_observed_clusters(outcome.observed)


@click.command()
def restored() -> None:
    """Make a database safe to serve after restoring it by other means.

    Run it after pg_restore or a rollback of the disk, before any worker starts.
    """
    with opened_portal():
        from portal.storage.after_restore import mark_restored
        from tenants.actor import COMMAND_LINE

        observed = mark_restored(actor=COMMAND_LINE)
    click.echo("New jobs will not be given the ids of those that were lost.")
    _print_observed_clusters(observed)


@click.command()
def move_to_postgres() -> None:
    """Copy the embedded portal into the empty database at DATABASE_URL."""
    if not (data_path() / DATABASE_FILE).exists():
        raise click.ClickException(f"There is no portal in {data_path()}. Set FAIRWAY_DATA_DIR to its folder.")
    with exclusive_portal():
        with loaded_portal():
            from django.db import connection

            if connection.vendor != "postgresql":
                raise click.ClickException("Set DATABASE_URL to the empty PostgreSQL database to move to.")
        with opened_portal(create=True):
            from portal.storage import postgres_move

            counts = postgres_move.move_to_postgres(data_dir() / DATABASE_FILE)
            (data_dir() / MOVED_FILE).touch()
    click.echo(f"Copied {sum(counts.values()):,} rows in {len(counts)} tables, and each table's count agrees.")
    click.echo(f"From now on, give every process this DATABASE_URL. {data_dir() / DATABASE_FILE} is unchanged.")
    if not os.environ.get("FAIRWAY_SECRET_KEY"):
        click.echo(f"On other machines, set FAIRWAY_SECRET_KEY to what {data_dir() / KEY_FILE} holds.")


def _print_observed_clusters(clusters: "list[Cluster]") -> None:
    for cluster in clusters:
        click.echo(
            f"{cluster} is only observed, so no job starts or stops there. `fairway admin manage --cluster {cluster}` "
            "takes it on again, and stops the jobs that have started since the backup."
        )
