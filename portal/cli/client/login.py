"""The commands that set up a shell: `login`, `logout` and `completion`."""

import os
import sys
from urllib.parse import urlsplit

import click

from portal.cli.client.base import ClientCommand, connect
from portal.cli.client.credentials import clean_token, clean_url, forget_login, login_file, save_login
from portal.cli.client.output import say, seconds_until, show, show_json
from tenants.formats.units import rough_duration
from tenants.formats.urls import LOOPBACK_HOSTS


@click.command(cls=ClientCommand)
@click.argument("url", envvar="FAIRWAY_URL")
def login(url: str, as_json: bool) -> None:
    """Check a token and save it, in a file that only you can read.

    The token is asked for, or read from standard input. It is never an argument, which others could see.
    """
    url = clean_url(url)
    if (parts := urlsplit(url)).scheme == "http" and parts.hostname not in LOOPBACK_HOSTS:
        say("This URL is not https, so the token will cross the network unencrypted.")
    typed = click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    token = clean_token(typed)
    caller = connect((url, token)).get("me/")
    save_login(url, token)
    if os.environ.get("FAIRWAY_TOKEN"):
        say("FAIRWAY_TOKEN is set, and is used instead until you unset it.")
    if as_json:
        show_json({"url": url, **caller})
    else:
        show(f"Logged in to {url} as {caller['name']}. The token is in {login_file()}.")
        if caller.get("expires_at"):
            show(f"It expires in {rough_duration(max(0, seconds_until(caller['expires_at'])))}.")


@click.command(cls=ClientCommand)
def logout(as_json: bool) -> None:
    """Forget the saved token. It stays valid until it is revoked."""
    forget_login()
    if as_json:
        show_json({"removed": str(login_file())})
    else:
        show("Logged out.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes commands and options.

    For bash, put this in ~/.bashrc:  eval "$(fairway completion bash)"
    """
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "fairway", "_FAIRWAY_COMPLETE", f"{shell}_source")
