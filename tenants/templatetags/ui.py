"""The tags and filters that look the same on every page: icons, badges, times, amounts and audit changes."""

import re
import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime

import yaml
from django import forms, template
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from tenants.actions.reverts import why_irreversible
from tenants.formats import units
from tenants.formats.time_zones import format_local_minute, local_time
from tenants.formats.wording import format_value
from tenants.models import AuditEntry, Tenant

register = template.Library()

TENANT_COLOURS = 12
# A state's tone and icon. The icon and the word tell states apart where colour cannot.
BADGE_STYLES = {
    state: look
    for look, states in {
        ("good", "play"): ("running",),
        ("good", "check"): ("approved", "applied", "active", "healthy"),
        ("info", "check"): ("succeeded",),
        ("info", "start"): ("starting",),
        ("info", "less"): ("reduced",),
        ("warn", "clock"): ("waiting", "pending", "scheduled"),
        ("warn", "pause"): ("stopping", "preempted", "resized", "drained", "idle"),
        ("quiet", "barred"): ("cancelled", "abandoned", "withdrawn", "reverted", "unknown"),
        ("bad", "cross"): ("failed", "refused"),
    }.items()
    for state in states
}

register.filter("duration", units.rough_duration)
register.filter("shell_line", shlex.join)
register.filter("bytes", units.readable_bytes)
register.filter("cpus", units.format_cpu)


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("icons.svg"), name)


@register.simple_tag
def badge(state: str, label: str = "") -> str:
    tone, shape = BADGE_STYLES.get(state, ("bad", "alert"))
    return format_html('<span class="badge {}">{}{}</span>', tone, icon(shape), label or state.capitalize())


@register.filter
def colour(tenant: Tenant) -> str:
    return f"tenant-{tenant.pk % TENANT_COLOURS}"


@register.simple_tag
def tenant_link(tenant: Tenant) -> str:
    url = reverse("tenant", args=[tenant.name])
    return format_html('<a class="tenant {}" href="{}">{}</a>', colour(tenant), url, tenant.name)


@register.filter
def relative(moment: datetime) -> str:
    """Renders a time like `3 min ago` or `in 2 h 5 min`, with the exact time on hover."""
    seconds = (timezone.now() - moment).total_seconds()
    span = units.rough_duration(abs(seconds) if abs(seconds) < 60 else abs(seconds) // 60 * 60)
    return _time(moment, "just now" if abs(seconds) < 1 else f"{span} ago" if seconds > 0 else f"in {span}")


@register.filter
def stamp(moment: datetime) -> str:
    local = local_time(moment)
    year = "" if local.year == timezone.localtime().year else f" {local.year}"
    return _time(moment, f"{local.day} {local:%b}{year} {local:%H:%M:%S}")


@register.filter
def minute(moment: datetime) -> str:
    return _time(moment, format_local_minute(moment))


def _time(moment: datetime, text: str) -> str:
    exact = f"{local_time(moment):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(timespec="seconds"), exact, text)


@register.filter
def sections(form: forms.BaseForm) -> Iterable[tuple[str, list[forms.BoundField]]]:
    return list(form.sections()) if hasattr(form, "sections") else [("", list(form))]


@register.filter
def changes(entry: AuditEntry) -> list[tuple[str, str | None, str | None]]:
    """Returns each field of an audit entry with its old and its new value, or None where it has none."""
    before, after = (_by_tenant(side) if entry.action == "quota.move" else side for side in (entry.old, entry.new))
    names = [name for name in after | before if name in before or after[name] not in ("", [], None)]
    old, new = ({name: format_value(value) for name, value in side.items()} for side in (before, after))
    return [(name, old.get(name), new.get(name)) for name in names]


def _by_tenant(quotas: dict[str, dict[str, object] | None]) -> dict[str, object]:
    return {f"{tenant} {name}": value for tenant, quota in quotas.items() for name, value in (quota or {}).items()}


@register.filter
def can_be_reverted(entry: AuditEntry) -> bool:
    return not why_irreversible(entry)


@register.filter
def terminal(output: str) -> str:
    """Returns a log as a terminal would show it: with no colour codes, and only a progress bar's last state."""
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


@register.filter
def as_yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


@register.filter
def distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


@register.filter
def pairs(mapping: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    """Returns a mapping's items. In a template, `mapping.items` would first find a key that a user named `items`."""
    return mapping.items()


@register.filter
def or_dash(count: float) -> str:
    """Formats a count, with a muted dash for zero so that the other figures in a column stand out."""
    return f"{count:,}" if count else format_html('<span class="muted">{}</span>', "–")
