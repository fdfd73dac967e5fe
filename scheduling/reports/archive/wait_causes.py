"""Finds why jobs waited, from the causes that the control cycle records for each shape of job."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import reduce
from operator import or_
from typing import NamedTuple

from django.db.models import Q

from scheduling.models import CauseSpan
from scheduling.models.history import TRUSTED_FOR
from scheduling.reports.archive.tables import FOREVER

MAX_SHAPES_PER_CONDITION = 300
MAX_CONDITIONS_PER_QUERY = 50


class ShapeInterval(NamedTuple):
    """A part of a wait during which the job had one shape."""

    wait: int  # the index of the wait's row
    shape: str
    since: datetime
    until: datetime | None


class _RecordedCause(NamedTuple):
    until: datetime  # first, so that these sort by their ends
    since: datetime
    cause: str


def find_causes(intervals: Sequence[ShapeInterval], now: datetime) -> Iterator[tuple[int, str, datetime, datetime]]:
    """Yields a row of the CAUSES table for each part of these intervals that has a recorded cause."""
    by_shape = _load_recorded_causes(intervals, now)
    for interval in intervals:
        recorded = by_shape.get(interval.shape, [])
        since, until = interval.since, interval.until or FOREVER
        for index in range(bisect_right(recorded, since, key=lambda cause: cause.until), len(recorded)):
            start, end = max(since, recorded[index].since), min(until, recorded[index].until)
            if start >= until:
                break
            if start < end:
                yield interval.wait, recorded[index].cause, start, end
                since = end


def _load_recorded_causes(intervals: Sequence[ShapeInterval], now: datetime) -> dict[str, list[_RecordedCause]]:
    """Returns the causes that may overlap these intervals, by shape and in order of time.

    A cause that is still open counts only up to when the cycle last confirmed it, unless that was just now.
    """
    conditions = [Q(until=None), *_build_conditions(intervals, now)] if intervals else []
    by_shape: dict[str, set[_RecordedCause]] = defaultdict(set)
    for first in range(0, len(conditions), MAX_CONDITIONS_PER_QUERY):
        spans = CauseSpan.objects.filter(reduce(or_, conditions[first : first + MAX_CONDITIONS_PER_QUERY]))
        for shape, cause, since, until, confirmed_at in spans.values_list(
            "shape", "cause", "since", "until", "cluster__status__causes_at"
        ):
            still_holds = confirmed_at and now - confirmed_at <= TRUSTED_FOR
            end = until or (FOREVER if still_holds else confirmed_at or since)
            by_shape[shape].add(_RecordedCause(end, since, cause))
    return {shape: sorted(causes) for shape, causes in by_shape.items()}


def _build_conditions(intervals: Sequence[ShapeInterval], now: datetime) -> Iterator[Q]:
    """Yields a filter of CauseSpans for each day on which some of these intervals began.

    With one filter for them all, a job that waited long ago would bring in every span since.
    """
    by_day: dict[date, list[ShapeInterval]] = defaultdict(list)
    for interval in intervals:
        by_day[interval.since.date()].append(interval)
    for of_day in by_day.values():
        shapes = {interval.shape for interval in of_day}
        during = Q(until__gt=min(one.since for one in of_day), since__lt=max(one.until or now for one in of_day))
        yield during & Q(shape__in=shapes) if len(shapes) <= MAX_SHAPES_PER_CONDITION else during
