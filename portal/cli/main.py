"""The `fairway` command. Each subcommand imports Django only when it runs, and only if it needs it."""

import click

from portal.cli.admin import admin
from portal.cli.serve import serve
from portal.cli.simulate import simulate


@click.group(commands=[serve, admin, simulate], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fairway-portal", message="fairway %(version)s")
def main() -> None:
    """Share a Kubernetes GPU fleet between teams."""
