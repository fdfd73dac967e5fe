from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum

from django.urls import reverse

from tenants.hardware.accelerators import round_gpus

MAX_PER_KIND = 3  # more are summed up in one line


class Urgency(IntEnum):
    BROKEN = 0  # work is held up until somebody acts
    WAITING = 1  # somebody is waiting for an admin, or is getting less than they were promised
    WASTEFUL = 2
    ADVICE = 3


@dataclass(frozen=True)
class Alert:
    key: str  # stays the same for as long as the cause does
    urgency: Urgency
    title: str
    detail: str
    url: str  # of the page that shows the cause
    gpus: float = 0  # at stake
    since: datetime | None = None
    members: Sequence["Alert"] = ()  # those that it sums up, which its page lists


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def group_alerts(members: Sequence[Alert], key: str, title: str, detail: str = "") -> Alert:
    """Returns one concern that stands for these, and leads to a list of exactly them."""
    since = min((member.since for member in members if member.since), default=None)
    url, gpus = reverse("attention-group", args=[key]), round_gpus(sum(member.gpus for member in members))
    return Alert(key, members[0].urgency, title, detail, url, gpus, since, members)


def collapse_alerts(found: list[Alert], key: str, noun: str) -> list[Alert]:
    """So that one cause with a hundred symptoms does not bury the rest. `noun` follows their number."""
    if len(found) <= MAX_PER_KIND + 1:
        return found
    ranked = sorted(found, key=lambda alert: -alert.gpus)
    rest = ranked[MAX_PER_KIND:]
    # With no GPUs at stake, it is ranked after the few that are shown.
    return [*ranked[:MAX_PER_KIND], replace(group_alerts(rest, key, f"{len(rest):,} more {noun}."), gpus=0)]
