"""Slow, plain ways to compute what the reports do, one attempt or one wait at a time, from the database's rows."""

from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import timedelta

from scheduling.models import Attempt, CauseSpan
from scheduling.models.history import TRUSTED_FOR
from scheduling.reports.scope import UNRECORDED
from tenants.models import Grant, GuaranteeChange, RateChange

HOUR = timedelta(hours=1)


class StepFunction:
    """A value that changes at given times, and is zero before the first."""

    def __init__(self, steps):
        self._times, self._values, self._areas = [], [], []
        for at, value in steps:
            self._areas.append(self._area_until(at))
            self._times.append(at)
            self._values.append(value)

    def integrate(self, start, end):
        """Returns the area under it, in hours."""
        return self._area_until(end) - self._area_until(start)

    def _area_until(self, moment):
        index = bisect_right(self._times, moment) - 1
        return self._areas[index] + self._values[index] * ((moment - self._times[index]) / HOUR) if index >= 0 else 0


def split_by_bucket(period, start, end):
    """Yields the parts of an interval that lie in the period, each with the index of its bucket."""
    for index, (first, last) in enumerate(period.buckets):
        if max(start, first) < min(end, last):
            yield index, max(start, first), min(end, last)


def add_up_usage(period):
    """Returns the held, lost and borrowed GPU-hours of all attempts in the period, and their cost."""
    attempts, total = list(Attempt.objects.all()), Counter()
    borrowed, rates = _borrowed_fractions(attempts, period), _rates()
    for attempt in attempts:
        gpus, ended = attempt.charged_gpus, attempt.ended_at or period.end
        lost = timedelta(seconds=attempt.lost_s if attempt.outcome in Attempt.INTERRUPTIONS else 0)
        for _, start, end in split_by_bucket(period, attempt.started_at, ended):
            billed_until = min(max(ended - lost, start), end)
            total["held"] += gpus * (end - start) / HOUR
            total["lost"] += gpus * (end - billed_until) / HOUR
            total["borrowed"] += gpus * borrowed[attempt.tenant_id, attempt.pool_id].integrate(start, end)
            total["cost"] += gpus * rates[attempt.pool_id].integrate(start, billed_until)
    return total


def _borrowed_fractions(attempts, period):
    """Returns, for each team and pool, the fraction of its GPUs that lay beyond its guarantee at each instant."""
    changes, standing = defaultdict(list), Counter()  # each change is a time, more GPUs held and more guaranteed
    for attempt in attempts:
        changes[attempt.tenant_id, attempt.pool_id] += [
            (attempt.started_at, attempt.charged_gpus, 0),
            (attempt.ended_at or period.end, -attempt.charged_gpus, 0),
        ]
    for change in GuaranteeChange.objects.order_by("at", "pk"):
        key = change.tenant_id, change.pool_id
        changes[key].append((change.at, 0, change.guaranteed - standing[key]))
        standing[key] = change.guaranteed
    for grant in Grant.objects.all():
        changes[grant.tenant_id, grant.pool_id].append((grant.starts_at, 0, grant.guaranteed))
        if grant.ends_at:
            changes[grant.tenant_id, grant.pool_id].append((grant.ends_at, 0, -grant.guaranteed))

    def fractions(own_changes):
        held = guarantee = 0
        for at, more_held, more_guaranteed in sorted(own_changes):
            held, guarantee = held + more_held, guarantee + more_guaranteed
            yield at, max(0, held - guarantee) / held if held > 0 else 0

    return {key: StepFunction(fractions(own)) for key, own in changes.items()}


def _rates():
    history = defaultdict(list)
    for change in RateChange.objects.order_by("at", "pk"):
        history[change.pool_id].append((change.at, change.rate or 0))
    return {pool: StepFunction(rates) for pool, rates in history.items()}


class RecordedCauses:
    """The causes that the control cycle has recorded for each shape of job."""

    def __init__(self, now):
        steps = defaultdict(lambda: defaultdict(list))
        for shape, cause, since, until, confirmed_at in CauseSpan.objects.order_by("since", "pk").values_list(
            "shape", "cause", "since", "until", "cluster__status__causes_at"
        ):
            still_holds = confirmed_at and now - confirmed_at <= TRUSTED_FOR
            end = until or (now if still_holds else confirmed_at or since)
            steps[shape][cause] += [(since, 1), (max(since, end), 0)]
        self._steps = {shape: {cause: StepFunction(on) for cause, on in own.items()} for shape, own in steps.items()}

    def split(self, shape, start, end):
        """Returns the hours of an interval by cause, leaving out the causes that have none."""
        hours = {cause: steps.integrate(start, end) for cause, steps in self._steps.get(shape, {}).items()}
        hours[UNRECORDED] = (end - start) / HOUR - sum(hours.values())
        return {cause: some for cause, some in hours.items() if round(some, 8) > 0}
