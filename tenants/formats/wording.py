"""Formats values and lists for messages and pages."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenants.formats.time_zones import format_local_minute, parse_aware_time


def format_value(value: Any) -> str:
    """Formats a JSON value, such as one in the audit log, as one line for people."""
    if isinstance(value, Mapping):
        return " ".join(f"{name}={format_value(inner)}" for name, inner in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(map(format_value, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and (moment := parse_aware_time(value)):
        return format_local_minute(moment)
    return "none" if value in (None, "") else str(value)


def join_truncated(names: Sequence[object], limit: int = 20) -> str:
    """Returns the first names of a list, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more
