"""The commands that apply and export the platform file, in a portal's database or through its API."""

from typing import IO, Any

import click

from portal.cli.admin.changes import describe_change, describe_exposure
from portal.cli.client.credentials import find_login, login_file
from portal.cli.client.exits import Exit, Problem, format_errors
from portal.cli.client.output import say, show
from portal.cli.client.rest import PortalClient
from portal.cli.local import is_portal_local, opened_portal
from portal.config import environment as env
from tenants.errors import Refusal
from tenants.formats.text import decode

MAX_SENT_BYTES = 2**20  # the API's limit on a body
remote_option = click.option("--remote", is_flag=True, help="Call the portal's API, even if a database is at hand.")


class PlatformCommand(click.Command):
    """A command that prints a `Problem` and exits with its status, as a client command does."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Problem as problem:
            for line in problem.lines:
                say(line)
            ctx.exit(problem.status)


@click.command(cls=PlatformCommand)
@click.argument("file", type=click.File("rb"))
@click.option("--prune", is_flag=True, help="Remove or reset what FILE's sections leave out, members included.")
@click.option("--dry-run", is_flag=True, help="Show the changes and the jobs that they expose, and make none.")
@click.option("--check", is_flag=True, help=f"As --dry-run, but exit with {Exit.DRIFT} if anything would change.")
@remote_option
def apply(file: IO[bytes], prune: bool, dry_run: bool, check: bool, remote: bool) -> None:
    """Apply a platform file: all of it, or none.

    What FILE leaves out is left alone, unless you prune. - reads standard input.
    """
    dry_run, client = dry_run or check, _find_client(remote)
    try:
        result = _send(client, file, prune, dry_run) if client else _apply_here(file, prune, dry_run)
    except Problem as problem:
        if problem.status != Exit.REFUSED:
            raise
        for error in problem.errors or [{"field": "", "detail": problem.detail}]:
            place = ":".join(map(str, filter(None, (getattr(file, "name", "<stdin>"), error.get("line")))))
            say(*format_errors([error | {"place": place}]))
        raise click.ClickException("Nothing was changed.") from None
    changes = result["changes"]
    for text in (*map(describe_change, changes), *map(describe_exposure, result["exposed"]), *result["spent_budgets"]):
        show(text)
    count = f"{len(changes)} change{'' if len(changes) == 1 else 's'}"
    click.echo("Nothing to change." if not changes else f"{count} would be made." if dry_run else f"{count} made.")
    if check and changes:
        click.get_current_context().exit(Exit.DRIFT)


@click.command(cls=PlatformCommand)
@remote_option
def export(remote: bool) -> None:
    """Print the present settings as a platform file."""
    from tenants.formats.documents import write_document

    client = _find_client(remote)
    click.echo(write_document(client.get("platform/export/") if client else _export_here()), nl=False)


def _find_client(remote: bool) -> PortalClient | None:
    """Returns a client for the portal that the user is logged in to, or None if a database is meant."""
    if not remote and (is_portal_local() or not (env.get_str("FAIRWAY_URL") or login_file().exists())):
        return None
    client = PortalClient(*find_login(), timeout_s=120)
    say(f"Using the portal at {client.url}.")
    return client


def _send(client: PortalClient, file: IO[bytes], prune: bool, dry_run: bool) -> Any:
    if len(content := file.read(MAX_SENT_BYTES + 1)) > MAX_SENT_BYTES:
        raise Problem(Exit.REFUSED, "too_large", "The API takes up to 1 MiB. Apply this file where the portal runs.")
    try:
        text = decode(content)
    except ValueError as error:
        raise Problem(Exit.REFUSED, "unreadable", str(error)) from None
    # A retry would report no changes, though the first try had made them.
    return client.post("platform/apply/", {"file": text, "prune": prune}, repeatable=dry_run, dry_run=dry_run or None)


def _apply_here(file: IO[bytes], prune: bool, dry_run: bool) -> Any:
    """Applies the file to the database, and answers or refuses as the API would."""
    with opened_portal(sets_up=True):
        from scheduling.api.fleet.platform_file import AppliedFileSerializer
        from scheduling.control.tenants.platform_file import apply_platform_file
        from tenants.actions.platform_file import MAX_BYTES
        from tenants.actor import COMMAND_LINE

        try:
            applied = apply_platform_file(file.read(MAX_BYTES + 1), actor=COMMAND_LINE, prune=prune, dry_run=dry_run)
        except Refusal as refusal:
            lines = refusal.lines
            errors = [{"field": at, "detail": text, "line": lines.get(at)} for at, text in refusal.problems.items()]
            raise Problem(Exit.REFUSED, refusal.code, refusal.detail, errors) from None
        return AppliedFileSerializer(applied).data


def _export_here() -> dict[str, Any]:
    with opened_portal():
        from tenants.actions.platform_file import export_platform
        from tenants.actor import COMMAND_LINE

        return export_platform(actor=COMMAND_LINE)
