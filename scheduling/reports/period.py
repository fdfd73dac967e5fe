"""A report's period, cut into buckets: the hours or days of a time zone."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, tzinfo
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

from django.utils import timezone


class Step(StrEnum):
    """The size of a period's buckets."""

    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1) if self is Step.HOUR else timedelta(days=1)

    def boundary_after(self, moment: datetime, zone: tzinfo | None = None) -> datetime:
        """Returns the start of the next hour or day in this zone, as a time in UTC.

        Days go by the wall clock and hours by elapsed time, so both stay right when the clocks change.
        """
        local = timezone.localtime(moment, zone)
        if self is Step.HOUR:
            past = timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
            return moment.astimezone(UTC) - past + self.length
        midnight = datetime.combine(local.date() + self.length, time(), local.tzinfo)
        first, repeated = (midnight.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
        return first if first > moment else repeated


@dataclass(frozen=True)
class Period:
    """The time from `start` up to `end`, which is never in the future.

    Both are in UTC, where subtracting gives elapsed time.
    """

    start: datetime
    end: datetime
    step: Step
    zone: tzinfo = field(default_factory=timezone.get_current_timezone)

    @cached_property
    def edges(self) -> list[datetime]:
        """The start, each boundary of an hour or a day inside, and the end."""
        edges = [self.start]
        while (boundary := self.step.boundary_after(edges[-1], self.zone)) < self.end:
            edges.append(boundary)
        return [*edges, self.end]

    @property
    def buckets(self) -> list[tuple[datetime, datetime]]:
        return list(pairwise(self.edges))
