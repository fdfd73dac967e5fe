from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum

from django.urls import reverse

from tenants.hardware.accelerators import tidy

MOST_OF_A_KIND = 3  # more are summed up in one line


class Urgency(IntEnum):
    BROKEN = 0  # work is held up until somebody acts
    WAITING = 1  # somebody is waiting for an admin, or is getting less than they were promised
    WASTEFUL = 2
    ADVICE = 3


@dataclass(frozen=True)
class Concern:
    key: str  # stays the same for as long as the cause does
    urgency: Urgency
    title: str
    detail: str
    url: str  # of the page that shows the cause
    gpus: float = 0  # at stake
    since: datetime | None = None
    members: Sequence["Concern"] = ()  # those that it sums up, which its page lists


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def grouped(members: Sequence[Concern], key: str, title: str, detail: str = "") -> Concern:
    """Returns one concern that stands for these, and leads to a list of exactly them."""
    since = min((member.since for member in members if member.since), default=None)
    url, gpus = reverse("attention-group", args=[key]), tidy(sum(member.gpus for member in members))
    return Concern(key, members[0].urgency, title, detail, url, gpus, since, members)


def summed_up(found: list[Concern], key: str, noun: str) -> list[Concern]:
    """So that one cause with a hundred symptoms does not bury the rest. `noun` follows their number."""
    if len(found) <= MOST_OF_A_KIND + 1:
        return found
    ranked = sorted(found, key=lambda concern: -concern.gpus)
    rest = ranked[MOST_OF_A_KIND:]
    # With no GPUs at stake, it is ranked after the few that are shown.
    return [*ranked[:MOST_OF_A_KIND], replace(grouped(rest, key, f"{len(rest):,} more {noun}."), gpus=0)]
