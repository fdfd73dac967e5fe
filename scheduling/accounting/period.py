"""A stretch of time, cut into the hours or days of the current time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

from django.utils import timezone


class Step(StrEnum):
    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1) if self is Step.HOUR else timedelta(days=1)

    def boundary_after(self, moment: datetime) -> datetime:
        local = timezone.localtime(moment).replace(minute=0, second=0, microsecond=0)
        # Days go by the wall clock and hours by UTC, so both stay right when the clocks change.
        floor = local.replace(hour=0) if self is Step.DAY else local.astimezone(UTC)
        return (floor + self.length).astimezone(UTC)


@dataclass(frozen=True)
class Period:
    """From `start` up to `end`, which is never in the future."""

    start: datetime
    end: datetime
    step: Step

    @cached_property
    def edges(self) -> list[datetime]:
        """The start, each boundary of an hour or a day inside, and the end."""
        edges = [self.start]
        while (boundary := self.step.boundary_after(edges[-1])) < self.end:
            edges.append(boundary)
        return [*edges, self.end]

    @property
    def buckets(self) -> list[tuple[datetime, datetime]]:
        return list(pairwise(self.edges))
