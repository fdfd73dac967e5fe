"""Values and lists as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenants.formats.time_zones import local_minute, written_moment


def written(value: Any) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{name}={written(inner)}" for name, inner in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(map(written, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and (moment := written_moment(value)):
        return local_minute(moment)
    return "none" if value in (None, "") else str(value)


def some_of(names: Sequence[object], most: int = 20) -> str:
    """Returns the first names of a list, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
