"""Formats audit entries, and the jobs that a change exposes to reclaim, as lines of output."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scheduling.queries.quotas.exposure import Exposure
    from tenants.models import AuditEntry


def describe_change(change: "AuditEntry") -> str:
    """Returns an audit entry as one line, such as `quota.update vision in h100: guaranteed 8 -> 16`."""
    values = [
        f"{field} {_format_value(change.old[field])} -> {_format_value(value)}"
        if field in change.old
        else f"{field} {_format_value(value)}"
        for field, value in change.new.items()
        if field in change.old or (field != "name" and value not in (None, "", []))
    ]
    return f"{change.action} {change.target}" + (f": {', '.join(values)}" if values else "")


def describe_exposure(exposure: "Exposure") -> str:
    job, risk = exposure.job, "likely" if exposure.likely else "possible"
    return f"exposes {job} of {job.tenant} to reclaim: {job.size} in {exposure.pool}, {risk}"


def _format_value(value: Any) -> str:
    return value if value and isinstance(value, str) else json.dumps(value)
