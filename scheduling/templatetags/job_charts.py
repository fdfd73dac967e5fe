"""Tags that draw a job's timeline and a sweep's progress."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone

from scheduling.charts import scales
from scheduling.charts.frame import Markup, Series, as_percent
from scheduling.charts.gantt import Interval, Marker, gantt
from scheduling.models import Checkpoint, Job
from scheduling.queries.jobs.sweeps import SweepProgress
from scheduling.templatetags.meters import Part
from scheduling.views.jobs.attempts import AttemptSummary
from tenants.formats.units import rough_duration

register = template.Library()

MAX_ATTEMPTS, MAX_LANES, MAX_SAVES = 50, 6, 100  # past MAX_LANES, attempts share one
HELD = Series("Held by its sweep", (), "series-plain", marked=True)
WAITING = Series("Waiting", (), "series-plain")
CHANGING = Series("Starting or stopping", (), "series-3")
RUNNING = Series("Running", (), "series-0")
LOST = Series("Work lost", (), "series-4", marked=True)
SAVED = Series("Checkpoint", (), "series-1")

Span = tuple[str, Series, datetime | None, datetime | None]


@register.simple_tag
def job_timeline(job: Job, summaries: Sequence[AttemptSummary]) -> Markup:
    attempts = [summary.attempt for summary in summaries[:MAX_ATTEMPTS]][::-1]
    is_whole, end = len(attempts) == len(summaries), job.finished_at or timezone.now()
    zero = job.submitted_at if is_whole else attempts[0].started_at

    def lane(number: int) -> str:
        return f"Attempt {number}" if len(attempts) <= MAX_LANES else "Attempts"

    queued_at = (end if job.throttled else job.eligible_at) if is_whole else zero
    spans: list[Span] = [("Queue", HELD, zero, queued_at)]
    for summary in summaries[:MAX_ATTEMPTS][::-1]:
        attempt = summary.attempt
        spans += [("Queue", WAITING, queued_at, attempt.started_at), *_spans(summary, lane(attempt.number), end)]
        queued_at = attempt.ended_at or end
    spans.append(("Queue", WAITING, queued_at, end))
    intervals = []
    for name, kind, since, until in spans:
        if since and until and since < until:
            start_s, end_s = (since - zero).total_seconds(), (until - zero).total_seconds()
            intervals.append(Interval(name, kind, start_s, end_s, f"{kind.name}: {rough_duration(end_s - start_s)}"))
    saves = Checkpoint.objects.filter(attempt__in=attempts, completed_at__range=(zero, end)).reverse()[:MAX_SAVES]
    moments = [
        Marker(lane(number), (at - zero).total_seconds(), f"Saved {path}")
        for number, at, path in saves.values_list("attempt__number", "completed_at", "path")
        if at
    ]
    unit = scales.duration("Since submission" if is_whole else f"Since attempt {attempts[0].number}")
    intervals = intervals or [Interval("Queue", WAITING, 0, 0, WAITING.name)]
    return gantt("The job's waits, attempts and checkpoints", intervals, moments, SAVED, unit)


def _spans(summary: AttemptSummary, lane: str, end: datetime) -> Iterator[Span]:
    attempt = summary.attempt
    left_at = attempt.ended_at or end
    stopped_at = min(attempt.notice_at or left_at, left_at)
    yield lane, CHANGING, attempt.started_at, attempt.running_at or stopped_at
    yield lane, RUNNING, attempt.running_at, stopped_at
    yield lane, CHANGING, stopped_at, left_at
    if summary.lost_s >= 1 and attempt.running_at:
        yield lane, LOST, max(attempt.running_at, left_at - timedelta(seconds=summary.lost_s)), left_at


@register.inclusion_tag("components/meter.html")
def sweep_meter(progress: SweepProgress, tall: bool = False) -> dict[str, Any]:
    parts, start = [], 0
    for stage, count in progress.counts.items():
        if count:
            x, width = as_percent(start / progress.total), as_percent(count / progress.total)
            parts.append(Part(f"stage-{stage}", f"{count:,} {stage}", x, width))
            start += count
    return {"parts": parts, "tall": tall}
