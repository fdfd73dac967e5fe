"""`fairway serve`, which runs the embedded portal."""

import errno
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Mapping
from typing import Any

import click

from portal.cli.local import exclusive_portal, loaded_portal, opened_portal
from portal.config.datadir import data_dir

LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--demo", is_flag=True, help="Fill an empty portal with a simulated fleet, teams and their work.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
def serve(demo: bool, port: int) -> None:
    """Run the portal on this machine, with no other server.

    Its data is kept in FAIRWAY_DATA_DIR.
    """
    with exclusive_portal():
        listener = _listen(port)
        ready = f"Fairway is at http://{LOOPBACK}:{listener.getsockname()[1]}/ (Ctrl-C stops it)"
        click.echo(f"Data is in {data_dir()}")
        schedule: Mapping[str, Any] = {}
        with opened_portal(create=True):
            if demo:
                schedule = _prepare_demo()
            else:
                _create_first_admin()

        from portal import embedded

        embedded.run(listener, schedule=schedule, on_ready=lambda: click.echo(ready))


def _listen(port: int) -> socket.socket:
    """Opens the listening socket. This comes before anything slow, so that a busy port is reported at once."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used: {os.strerror(error.errno or 0)}"
        raise click.ClickException(f"Port {port} {cause}. Choose another with --port (or make run PORT=N).") from None


def _create_first_admin() -> None:
    from tenants.actions.access.people import issue_password
    from tenants.actor import COMMAND_LINE
    from tenants.models import User

    if not User.objects.filter(is_superuser=True).exists():
        user, password = issue_password({"username": "admin", "admin": True}, actor=COMMAND_LINE)
        click.echo(f"\nSign in as {user} with the password {password}")
        click.echo(f"It is not shown again; `fairway admin user {user}` makes a new one.\n")


def _prepare_demo() -> Mapping[str, Any]:
    """Builds the demo, and returns the beat entries that keep its work arriving.

    A child process builds it, because that starts Polars' threads. If this process had them, the web worker that it
    forks next would hang on its first query.
    """
    from django.db import connections

    from portal.demo.arrivals import BEAT_SCHEDULE

    click.echo("Preparing the demo…")
    connections.close_all()  # a connection must not cross a fork
    builder = multiprocessing.get_context("fork").Process(target=_run_demo_builder, daemon=True)
    builder.start()
    builder.join()
    if builder.exitcode and builder.exitcode < 0:
        raise click.ClickException(f"The process that builds the demo was killed by signal {-builder.exitcode}.")
    if builder.exitcode:
        raise SystemExit(builder.exitcode)  # it has printed the cause
    return BEAT_SCHEDULE


def _run_demo_builder() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports a Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        with loaded_portal():
            _build_demo()
    except click.ClickException as error:
        error.show()
        raise SystemExit(error.exit_code) from None


def _exit_with_parent() -> None:
    """Ends this child when its parent is killed. It would keep the port and the data folder from the next start."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _build_demo() -> None:
    from portal.demo.build import prepare

    rows = [("Sign in as", "Password", "Role")]
    rows += [(sign_in.username, sign_in.password, sign_in.role) for sign_in in prepare()]
    name_width, password_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    click.echo()
    for name, password, role in rows:
        click.echo(f"  {name:{name_width}}  {password:{password_width}}  {role}")
    click.echo()
