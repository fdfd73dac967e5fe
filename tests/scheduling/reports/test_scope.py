"""A report's period and parameters."""

import pytest
from django.utils import timezone

from scheduling.reports.period import Period, Step
from scheduling.reports.scope import read_scope
from tenants.errors import Invalid
from tests.support.usage_records import at


@pytest.mark.parametrize(
    ("period", "start", "buckets"), [("24h", -13, 24), ("7d", -6 * 24, 7), ("", -13 * 24, 14), ("15m", 10.25, 1)]
)
def test_a_recent_period_is_whole_hours_or_days_and_the_present_one(records, period, start, buckets):
    found = read_scope({"period": period}, records.actor("admin"), at(10.5)).period
    assert (found.start, found.end, len(found.buckets)) == (at(start), at(10.5), buckets)


def test_a_day_follows_the_clocks_when_they_change():
    start, end = at(5 * 24 + 5), at(7 * 24 + 4)  # New York's 7 and 8 March
    with timezone.override("America/New_York"):
        days, hours = Period(start, end, Step.DAY).buckets, Period(start, end, Step.HOUR).buckets
    assert [(last - first).total_seconds() / 3600 for first, last in days] == [24, 23]
    assert len(hours) == 47


@pytest.mark.parametrize(
    ("parameters", "field"),
    [
        ({"period": "soon"}, "period"),
        ({"period": "0"}, "period"),
        ({"period": "90d", "step": "hour"}, "period"),
        ({"period": "7d", "start": "2026-03-01"}, "period"),
        ({"start": "2026-03-01", "end": "2026-02-01"}, "start"),
        ({"start": "2999-01-01"}, "start"),
        ({"start": "1980-01-01"}, "start"),
        ({"end": "0001-01-02"}, "end"),
        ({"step": "week"}, "step"),
        ({"pool": "tpu"}, "pool"),
        ({"tenant": "speech"}, "tenant"),
        ({"tenant": "\0"}, "tenant"),
        ({"tennant": "vision"}, "tennant"),
    ],
)
def test_a_bad_parameter_is_named(records, parameters, field):
    with pytest.raises(Invalid) as refusal:
        read_scope(parameters, records.actor("member"), at(0))
    assert refusal.value.field == field
