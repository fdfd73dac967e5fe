"""Finds, checks and saves the portal's URL and the token. The environment takes precedence over the login file."""

import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from portal.cli.client.exits import Exit, Problem
from tenants.formats.urls import is_http_url


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "fairway" / "login.json"


def find_login() -> tuple[str, str]:
    """Returns the portal's URL and the token. A saved token is only ever paired with the URL that it was saved for."""
    url, token = (os.environ.get(name, "").strip() for name in ("FAIRWAY_URL", "FAIRWAY_TOKEN"))
    saved_url, saved_token = ("", "") if url and token else _saved_login()
    if not (url or saved_url):
        raise _not_logged_in("No portal is set. Run `fairway login URL`, or set FAIRWAY_URL and FAIRWAY_TOKEN.")
    url = clean_url(url or saved_url)
    if not token and url != saved_url:
        raise _not_logged_in(f"There is no token for {url}. Run `fairway login`, or set FAIRWAY_TOKEN.")
    return url, clean_token(token or saved_token)


def clean_url(text: str) -> str:
    """Checks a URL and returns the portal's root, also when the API's root is given."""
    url = text.strip().rstrip("/").removesuffix("/api/v1")
    with suppress(ValueError):  # a label of the host that is empty or too long
        is_plain = re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#]", url)
        if is_plain and is_http_url(url) and (urlsplit(url).hostname or "").encode("idna"):
            return url
    raise _not_logged_in("The portal's URL must look like https://fairway.example.com, with no password or query.")


def clean_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise _not_logged_in("A token is one word of ASCII. Copy it again, and nothing around it.")
    return token


def save_login(url: str, token: str) -> None:
    """Writes the login file, by way of a temporary file that is private from its first byte."""
    path = login_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump({"url": url, "token": token}, draft)
        Path(draft.name).replace(path)
    except OSError as error:
        raise _not_logged_in(f"{path} cannot be written: {error.strerror}.") from None


def forget_login() -> None:
    try:
        login_file().unlink(missing_ok=True)
    except OSError as error:
        raise _not_logged_in(f"{login_file()} cannot be removed: {error.strerror}.") from None


def _saved_login() -> tuple[str, str]:
    path = login_file()
    try:
        if path.stat().st_mode & 0o077:
            raise _not_logged_in(f"Others can open {path}. Run `chmod 600` on it, or log in again with a new token.")
        saved = json.loads(path.read_bytes())
        return str(saved["url"]), str(saved["token"])
    except FileNotFoundError:
        return "", ""
    except (OSError, ValueError, KeyError, TypeError):
        raise _not_logged_in(f"{path} cannot be read. Run `fairway login` again.") from None


def _not_logged_in(detail: str) -> Problem:
    return Problem(Exit.NOT_LOGGED_IN, "not_logged_in", detail)
