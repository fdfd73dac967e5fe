"""Formats changes to the platform, and the jobs that they expose to reclaim, from the API's fields for them."""

import json
from collections.abc import Mapping
from typing import Any


def describe_change(change: Mapping[str, Any]) -> str:
    """Returns an audit entry as one line, such as `quota.update vision in h100: guaranteed 8 -> 16`."""
    old = change["old"]
    values = [
        f"{field} {_format_value(old[field])} -> {_format_value(value)}"
        if field in old
        else f"{field} {_format_value(value)}"
        for field, value in change["new"].items()
        if field in old or (field != "name" and value not in (None, "", []))
    ]
    return f"{change['action']} {change['target']}" + (f": {', '.join(values)}" if values else "")


def describe_exposure(exposure: Mapping[str, Any]) -> str:
    risk = "likely" if exposure["likely"] else "possible"
    return "exposes job {job} ({name}) of {team} to reclaim: {size} in {pool}, {risk}".format(**exposure, risk=risk)


def _format_value(value: Any) -> str:
    return value if value and isinstance(value, str) else json.dumps(value)
