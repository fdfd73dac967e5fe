"""What every client command shares: --json, --retry-for, the API client and the handling of errors."""

from typing import Any

import click

from portal.cli.client.credentials import find_login
from portal.cli.client.exits import Problem
from portal.cli.client.output import say, show_json
from portal.cli.client.rest import PortalClient
from tenants.formats.units import parse_duration

ID = click.IntRange(1, 2**62)


class ClientCommand(click.Command):
    """A command with --json and --retry-for, which prints a `Problem` and exits with its status."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.params += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, for scripts."),
            click.Option(
                ["--retry-for"],
                type=parse_duration,
                metavar="DURATION",
                envvar="FAIRWAY_RETRY_FOR",
                help="How long to try a portal that does not answer.  [default: 15s; 10m while following a job]",
            ),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta["retry_for"] = ctx.params.pop("retry_for")
        try:
            return super().invoke(ctx)
        except Problem as problem:
            for line in problem.lines:
                say(line)
            if ctx.params["as_json"]:
                show_json(problem.document)
            ctx.exit(problem.status)


def connect(login: tuple[str, str] | None = None) -> PortalClient:
    """Returns an API client for this URL and token, or else for the user's login."""
    return PortalClient(*(login or find_login()), retry_for_s=click.get_current_context().meta["retry_for"])


def omit_empty(**values: Any) -> dict[str, Any]:
    """Returns the values without those of the options that were left out."""
    return {name: value for name, value in values.items() if value not in (None, (), [], {})}
