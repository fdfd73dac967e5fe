"""The `fairway admin` group, and its commands for tokens, people and traces."""

from pathlib import Path
from typing import Any

import click

from portal.cli.admin.backups import backup, move_to_postgres, restore, restored
from portal.cli.admin.clusters import diff, doctor, import_
from portal.cli.admin.modes import manage, observe, release
from portal.cli.admin.platform_file import apply, export
from portal.cli.admin.removed_tenants import removed_tenants, restore_tenant
from portal.cli.admin.render import render
from portal.cli.local import opened_portal
from tenants.errors import NotFound

# These repeat tenants.actor, whose import would load Django.
ROLES, SCOPES = ("viewer", "member", "lead"), ("read", "submit", "cancel", "manage")


@click.group(
    commands=[
        *(apply, export, doctor, diff, import_, manage, observe, release, render),
        *(backup, restore, restored, move_to_postgres, removed_tenants, restore_tenant),
    ]
)
def admin() -> None:
    """Manage the portal, on a machine that holds its database. `apply` and `export` also work from afar."""


@admin.command()
def init() -> None:
    """Make an empty portal in FAIRWAY_DATA_DIR, or at DATABASE_URL.

    One that is there already is kept.
    """
    with opened_portal(create=True):
        from django.db import connection

        click.echo(f"The portal's database is {connection.settings_dict['NAME']}.")


@admin.command()
@click.option("--tenant", metavar="NAME", help="Make a token that belongs to this team.")
@click.option("--role", type=click.Choice(ROLES), help="The role of a team's token.  [default: member]")
@click.option("--user", "username", metavar="NAME", help="Make a token that acts as this person.")
@click.option("--name", help="What lists and the audit log call it.  [default: command line]")
@click.option("--scope", "scopes", multiple=True, type=click.Choice(SCOPES), help="Repeat it.  [default: all]")
@click.option("--highest-tier", metavar="TIER", help="A team's token submits no job above it.  [default: any]")
@click.option("--expires-in", metavar="DURATION", help="Such as 30d.  [default: 90d for a person, never for a team]")
@click.option("--rotate", metavar="KEY", help="Replace the token that begins with this, such as fw_1a2b3c4d5e6f.")
@click.option("--overlap", metavar="DURATION", help="How long a rotated token works on.  [default: 1d]")
def token(tenant: str | None, username: str | None, rotate: str | None, **options: Any) -> None:
    """Print a new API token, and nothing else."""
    values = {name: value for name, value in options.items() if value not in (None, ())}
    if [tenant, username, rotate].count(None) != 2:
        raise click.UsageError("Give either --tenant or --user, or --rotate.")
    if rotate is not None and values.keys() - {"overlap", "expires_in"}:
        raise click.UsageError("--rotate keeps the name and the rights: it takes only --overlap and --expires-in.")
    if rotate is None and "overlap" in values:
        raise click.UsageError("--overlap goes with --rotate.")
    if "role" in values and tenant is None:
        raise click.UsageError("--role goes with --tenant: a person's token has that person's roles.")
    with opened_portal():
        from tenants.actions.access.tokens import create_token, rotate_token
        from tenants.actor import COMMAND_LINE
        from tenants.models import Tenant, Token, User

        if rotate is not None:
            if (old := Token.objects.filter(key=Token.key_of(rotate)).first()) is None:
                raise NotFound("No token begins with that. A team's People page lists how each of its own begins.")
            click.echo(rotate_token(old, values, actor=COMMAND_LINE)[1])
            return
        owners = (
            User.objects.filter(username=User.objects.resolve_username(username or ""))
            if tenant is None
            else Tenant.objects.filter(name=tenant)
        )
        if (owner := owners.first()) is None:
            raise NotFound(f"There is no {'person' if tenant is None else 'tenant'} named {tenant or username!r}.")
        click.echo(create_token(owner, {"name": "command line"} | values, actor=COMMAND_LINE)[1])


@admin.command()
@click.argument("name")
@click.option("--admin/--no-admin", "is_admin", default=None, help="Give or take away admin rights.")
def user(name: str, is_admin: bool | None) -> None:
    """Print a new password for a person, and nothing else.

    A person who is not known yet is created.
    """
    with opened_portal(sets_up=True):
        from tenants.actions.access.people import issue_password
        from tenants.actor import COMMAND_LINE

        rights = {} if is_admin is None else {"admin": is_admin}
        click.echo(issue_password({"username": name, **rights}, actor=COMMAND_LINE)[1])


@admin.command()
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The trace's folder.")
@click.option("--cluster", "name", metavar="NAME", help="Needed if there are several.")
@click.option("--days", type=click.IntRange(1, 36_500), default=30, show_default=True, help="How far back to go.")
def trace(out: Path, name: str | None, days: int) -> None:
    """Export a cluster's history as a trace, for `fairway simulate`."""
    with opened_portal():
        from scheduling.queries.replays.trace_export import export_trace
        from scheduling.simulator.trace_files import write_trace
        from tenants.actor import COMMAND_LINE
        from tenants.models import Cluster

        clusters = Cluster.objects.in_bulk(field_name="name")
        if (cluster := clusters.get(name or (next(iter(clusters)) if len(clusters) == 1 else ""))) is None:
            raise NotFound(f"Name a cluster with --cluster. The clusters are: {', '.join(clusters) or 'none'}.")
        exported = export_trace(cluster, days, actor=COMMAND_LINE)
    try:
        write_trace(out, exported.trace)
    except OSError as error:
        raise click.ClickException(f"{error.filename or out}: {error.strerror}.") from None
    count = len(exported.trace.jobs)
    click.echo(f"Wrote {count:,} job{'s' * (count != 1)} of {'simulated ' * cluster.is_simulated}{cluster} to {out}.")
    if exported.never_ran:
        click.echo(f"Left out {exported.never_ran:,} that have not run, since their length is unknown.")
    if exported.on_slices:
        click.echo(f"Left out {exported.on_slices:,} that ran on slices, since a trace has only whole GPUs.")
