"""The type of an admin's alerts, and the functions that collapse many of one kind into one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum

from django.urls import reverse

from tenants.hardware.accelerators import round_gpus

MAX_PER_KIND = 3  # any more are collapsed into one alert


class Urgency(IntEnum):
    BROKEN = 0  # work is held up until somebody acts
    WAITING = 1  # somebody is waiting for an admin, or is getting less than they were promised
    WASTEFUL = 2
    ADVICE = 3


@dataclass(frozen=True)
class Alert:
    """One problem that needs an admin's attention."""

    key: str  # stays the same for as long as the cause does
    urgency: Urgency
    title: str
    detail: str
    url: str  # of the page that shows the cause
    gpus: float = 0  # how many are at stake
    since: datetime | None = None
    members: Sequence["Alert"] = ()  # the alerts that this one stands for


def format_count(number: float, noun: str) -> str:
    """Formats a number with its noun, as in `1 GPU` or `1,024 GPUs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def group_alerts(members: Sequence[Alert], key: str, title: str, detail: str = "") -> Alert:
    """Returns one alert that stands for these, and links to a page that lists them."""
    since = min((member.since for member in members if member.since), default=None)
    url, gpus = reverse("attention-group", args=[key]), round_gpus(sum(member.gpus for member in members))
    return Alert(key, members[0].urgency, title, detail, url, gpus, since, members)


def collapse_alerts(found: list[Alert], key: str, noun: str) -> list[Alert]:
    """Returns the largest few alerts and one that stands for the rest, so that one cause cannot flood the list.

    `noun` completes that alert's title, as in `12 more nodes are quarantined`.
    """
    if len(found) <= MAX_PER_KIND + 1:
        return found
    ranked = sorted(found, key=lambda alert: -alert.gpus)
    rest = ranked[MAX_PER_KIND:]
    # The collapsed alert has no GPUs at stake, so that it ranks after the ones that are shown.
    return [*ranked[:MAX_PER_KIND], replace(group_alerts(rest, key, f"{len(rest):,} more {noun}."), gpus=0)]
