"""Prints results to standard output and progress to standard error, with users' control characters escaped."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from tenants.formats.units import rough_duration

MAX_CELL_WIDTH = 100
COLOUR_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Returns the text as one line, with escape codes, line breaks and direction marks written as escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    """Prints a line of progress to standard error."""
    click.echo(escape_controls(text), err=True)


def show(text: str) -> None:
    """Prints a line of the result to standard output."""
    click.echo(escape_controls(text))


def show_json(value: Any, *, indent: int | None = 2) -> None:
    click.echo(json.dumps(value, indent=indent))


def show_log(text: str, *, err: bool = False) -> None:
    """Prints part of a job's log. A file or a pipe gets it unchanged, and a terminal no control codes but colours."""
    if (sys.stderr if err else sys.stdout).isatty():
        text = COLOUR_OR_CONTROL.sub(lambda found: found[1] or escape_controls(found[0]), text)
        text += "\x1b[0m" * ("\x1b" in text)
    click.echo(text, nl=False, err=err, color=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str) -> None:
    """Prints a table, or else `empty`. Each row is one line whatever the terminal's width, so that grep works."""
    from rich.cells import cell_len

    if not (values := list(rows)):
        say(empty)
        return
    lines = [[heading.upper() for heading in headings], *([_cell(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(isinstance(value, int | float) for value in column) for column in zip(*values, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)]
        click.secho("  ".join(cells).rstrip(), bold=line is lines[0])


def seconds_until(moment: str) -> float:
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()


def ago(moment: str) -> str:
    return f"{rough_duration(max(0, -seconds_until(moment)))} ago"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}".removesuffix(".00")
    text = "-" if value in (None, "") else escape_controls(str(value))
    return text if len(text) <= MAX_CELL_WIDTH else text[: MAX_CELL_WIDTH - 1] + "…"
