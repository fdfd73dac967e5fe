from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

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


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def summed_up(found: list[Concern], key: str, noun: str, url: str) -> list[Concern]:
    """So that one cause with a hundred symptoms does not bury the rest. `noun` follows their number."""
    if len(found) <= MOST_OF_A_KIND + 1:
        return found
    ranked = sorted(found, key=lambda concern: -concern.gpus)
    rest = ranked[MOST_OF_A_KIND:]
    return [*ranked[:MOST_OF_A_KIND], Concern(key, rest[0].urgency, f"{len(rest):,} more {noun}.", "", url)]
