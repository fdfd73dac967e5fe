"""The results of the doctor's checks, and helpers for wording them."""

from collections.abc import Iterable
from dataclasses import dataclass

OK, WARNING, PROBLEM = "ok", "warning", "problem"
LEVELS = (PROBLEM, WARNING, OK)  # in the order shown; only a problem keeps Fairway from managing the cluster
MAX_NAMED = 10


@dataclass(frozen=True)
class Finding:
    """The result of one check. The fields are stored, and the API and the CLI show them under these names."""

    code: str  # stable, for programs
    level: str
    found: str
    mend: str = ""  # how to fix it
    snippet: str = ""  # commands or settings to copy, as part of the fix


def ok(code: str, found: str) -> Finding:
    return Finding(code, OK, make_printable(found))


def warning(code: str, found: str, fix: str, snippet: str = "") -> Finding:
    return Finding(code, WARNING, *map(make_printable, (found, fix, snippet)))


def problem(code: str, found: str, fix: str, snippet: str = "") -> Finding:
    return Finding(code, PROBLEM, *map(make_printable, (found, fix, snippet)))


def findings_or(findings: Iterable[Finding], all_clear: Finding) -> list[Finding]:
    """Returns the findings, or just `all_clear` if there are none."""
    return list(findings) or [all_clear]


def make_printable(text: str) -> str:
    """Replaces control characters, since a cluster's text must not steer a terminal and PostgreSQL stores no NUL."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def join_names(names: Iterable[str], most: int = MAX_NAMED) -> str:
    """Returns sorted names as text, such as `a, b and 3 more`."""
    ordered = sorted(set(names))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


def format_count(count: int, noun: str) -> str:
    """Returns a count with its noun, such as `1 node` or `1,200 nodes`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
