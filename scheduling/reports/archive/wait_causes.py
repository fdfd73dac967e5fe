"""Lays the causes that the cycle recorded for each shape of job over waits."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import reduce
from operator import or_
from typing import NamedTuple

from django.db.models import Q

from scheduling.models import CauseSpan
from scheduling.models.wait_cause import TRUSTED_FOR
from scheduling.reports.archive.table import instant

MOST_SHAPES_NAMED, CONDITIONS_A_QUERY = 300, 50


class Stretch(NamedTuple):
    shape: str
    since: datetime
    until: datetime | None


class _Span(NamedTuple):
    until: float
    since: float
    cause: str


def causes_during(stretches: Sequence[Stretch], now: datetime) -> Iterator[tuple[int, str, float, float]]:
    """Each part of a stretch that has a cause: the stretch's index, the cause, and from when to when."""
    spans = _spans(stretches, now)
    for index, stretch in enumerate(stretches):
        if own := spans.get(stretch.shape):
            since, until = instant(stretch.since), instant(stretch.until)
            for place in range(bisect_right(own, since, key=lambda span: span.until), len(own)):
                start, end = max(since, own[place].since), min(until, own[place].until)
                if start >= until:
                    break
                if start < end:
                    yield index, own[place].cause, start, end
                    since = end


def _spans(stretches: Sequence[Stretch], now: datetime) -> dict[str, list[_Span]]:
    """By shape, in order."""
    conditions = [Q(until=None), *_near(stretches, now)] if stretches else []
    found: dict[str, set[_Span]] = defaultdict(set)
    for first in range(0, len(conditions), CONDITIONS_A_QUERY):
        spans = CauseSpan.objects.filter(reduce(or_, conditions[first : first + CONDITIONS_A_QUERY]))
        for shape, cause, since, until, seen_at in spans.values_list(
            "shape", "cause", "since", "until", "cluster__status__causes_at"
        ):
            still_holds = seen_at and now - seen_at <= TRUSTED_FOR
            end = until or (None if still_holds else seen_at or since)
            found[shape].add(_Span(instant(end), instant(since), cause))
    return {shape: sorted(spans) for shape, spans in found.items()}


def _near(stretches: Sequence[Stretch], now: datetime) -> Iterator[Q]:
    """A day at a time, so that one job that waited long ago does not bring in all the spans since."""
    days: dict[date, list[Stretch]] = defaultdict(list)
    for stretch in stretches:
        days[stretch.since.date()].append(stretch)
    for some in days.values():
        shapes = {stretch.shape for stretch in some}
        during = Q(until__gt=min(one.since for one in some), since__lt=max(one.until or now for one in some))
        yield during & Q(shape__in=shapes) if len(shapes) <= MOST_SHAPES_NAMED else during
