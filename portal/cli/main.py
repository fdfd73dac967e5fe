"""The `fairway` command. Each subcommand imports Django only when it runs, and only if it needs it."""

import click

from portal.cli.admin.commands import admin
from portal.cli.checkpoint_helper import checkpoint_helper
from portal.cli.client.approvals import approve, refuse, requests
from portal.cli.client.fleet import cordon, cordons, maintenance, plan_maintenance, uncordon
from portal.cli.client.jobs import cancel, jobs, logs, show_job, spread, wait
from portal.cli.client.login import completion, login, logout
from portal.cli.client.reports import quota, usage
from portal.cli.client.submit import submit
from portal.cli.serve import serve
from portal.cli.simulate import simulate

CLIENT = [login, logout, submit, jobs, show_job, logs, wait, spread, cancel]
CLIENT += [quota, usage, requests, approve, refuse]
CLIENT += [cordons, cordon, uncordon, maintenance, plan_maintenance]


@click.group(
    commands=[*CLIENT, completion, checkpoint_helper, serve, admin, simulate],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fairway-portal", message="fairway %(version)s")
def main() -> None:
    """Share a Kubernetes GPU fleet between teams.

    To use a portal, run `fairway login URL`, or set FAIRWAY_URL and FAIRWAY_TOKEN.
    """
