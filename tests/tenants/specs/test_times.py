from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone
from rest_framework.serializers import ValidationError

from scheduling.actions.fleet.maintenance import plan_maintenance
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Invalid
from tenants.forms.times import format_for_input
from tenants.specs.times import End, Time

NOON = datetime(2031, 3, 24, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "day", "start", "hours"),
    [
        ("Asia/Kolkata", "2031-03-24", "2031-03-23T18:30Z", 24),
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00Z", 23),
        ("Europe/Berlin", "2026-10-25", "2026-10-24T22:00Z", 25),
        ("America/Havana", "2024-03-10", "2024-03-10T05:00Z", 23),  # the clocks skip midnight
        ("America/Havana", "2024-11-03", "2024-11-03T04:00Z", 25),  # and pass it twice
    ],
)
def test_a_date_alone_is_that_whole_day_in_the_readers_zone(zone, day, start, hours):
    with timezone.override(zone):
        first, last = Time().run_validation(day), End().run_validation(day)

    assert (first, last - first) == (datetime.fromisoformat(start), timedelta(hours=hours))


def test_a_time_that_the_clocks_skip_or_repeat_is_refused_with_what_to_write():
    with timezone.override("Europe/Berlin"):
        with pytest.raises(ValidationError, match="skip 02:30"):
            Time().run_validation("2026-03-29 02:30")
        with pytest.raises(ValidationError, match=r"Write 2026-10-25 02:30\+02:00 or 2026-10-25 02:30\+01:00"):
            Time().run_validation("2026-10-25 2:30")
        second = Time().run_validation("2026-10-25 02:30+01:00")
        assert (second.hour, format_for_input(second)) == (1, "2026-10-25 02:30+01:00")
        assert Time(first_if_repeated=True).run_validation("2026-10-25T02:30") == second - timedelta(hours=1)


@pytest.mark.parametrize(
    "text", ["2031-02-30", "2031-03-24 25:00", "9999-12-31", "0001-01-01", "14:30", 5, [], "03/04/31"]
)
def test_an_invalid_time_is_refused(text):
    with pytest.raises(ValidationError):
        End().run_validation(text)


def ask(world, start):
    values = {"pool": "h100", "guaranteed": 1, "reason": "A deadline", "starts_at": start, "ends_at": "2031-03-30"}
    return request_quota(world.tenant("vision"), values, actor=world.actor("lead"))


def plan(world, start):
    values = {"cluster": "lab", "reason": "Power", "starts_at": start, "ends_at": "2031-03-30"}
    return plan_maintenance(values, actor=COMMAND_LINE)


@pytest.mark.parametrize("make", [ask, plan])
def test_a_start_in_the_past_is_refused_unless_it_is_only_seconds_old(world, make):
    world.clock.now = NOON
    for start in ("2031-03-23", "2031-03-24 11:58", "2030-03-25T12:00Z"):
        with pytest.raises(Invalid, match="is in the past") as refusal:
            make(world, start)
        assert list(refusal.value.problems) == ["starts_at"]

    assert make(world, "2031-03-24T11:59:30Z").ends_at == datetime(2031, 3, 31, tzinfo=UTC)


def test_today_can_start_a_grant_but_not_maintenance_which_would_stop_jobs_at_once(world):
    world.clock.now = NOON
    with pytest.raises(Invalid, match="none to start now"):
        plan(world, "2031-03-24")

    assert approve_request(ask(world, "2031-03-24"), {}, actor=world.actor("admin")).starts_at == NOON


def test_an_approver_is_told_that_a_requests_start_has_passed(world, visit):
    world.clock.now = NOON
    asked = ask(world, "2031-03-25")
    assert "has passed" not in visit("admin").open(f"/requests/{asked.pk}/").text
    world.clock.advance(days=2)

    assert "This has passed, so it would begin on approval" in visit("admin").open(f"/requests/{asked.pk}/").text
