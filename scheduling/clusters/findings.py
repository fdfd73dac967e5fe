"""What the doctor says of a cluster."""

from collections.abc import Iterable
from dataclasses import dataclass

OK, WARNING, PROBLEM = "ok", "warning", "problem"
LEVELS = (PROBLEM, WARNING, OK)  # in the order shown. Only a problem stands in the way of managing.
MAX_NAMED = 10


@dataclass(frozen=True)
class Finding:
    code: str  # stable, for programs
    level: str
    found: str
    mend: str = ""
    snippet: str = ""  # commands or settings to copy, which go with `mend`


def ok(code: str, found: str) -> Finding:
    return Finding(code, OK, make_printable(found))


def warning(code: str, found: str, fix: str, snippet: str = "") -> Finding:
    return Finding(code, WARNING, *map(make_printable, (found, fix, snippet)))


def problem(code: str, found: str, fix: str, snippet: str = "") -> Finding:
    return Finding(code, PROBLEM, *map(make_printable, (found, fix, snippet)))


def findings_or(findings: Iterable[Finding], all_clear: Finding) -> list[Finding]:
    return list(findings) or [all_clear]


def make_printable(text: str) -> str:
    """A cluster's words must not steer a terminal, and PostgreSQL stores no NUL."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def join_names(names: Iterable[str], most: int = MAX_NAMED) -> str:
    """Such as `a, b and 3 more`."""
    ordered = sorted(set(names))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
