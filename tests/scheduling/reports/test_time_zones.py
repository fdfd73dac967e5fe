"""Reports, pages and the API in the reader's time zone."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from scheduling.reports.period import Period, Step
from scheduling.reports.scope import read_scope
from tenants.models import QuotaRequest
from tests.support.pages.reading import Page
from tests.support.usage_records import at


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # it has no midnight
        ("America/Havana", "2026-11-01", 25),  # it has two
        ("Australia/Lord_Howe", "2026-04-05", 24.5),
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
        ("Asia/Kathmandu", "2026-06-01", 24),
    ],
)
def test_days_and_hours_follow_the_local_clock(zone, day, hours):
    zone = ZoneInfo(zone)
    start = datetime.fromisoformat(day).replace(tzinfo=zone).astimezone(UTC)
    end = start + timedelta(hours=hours)
    assert Period(start - timedelta(hours=1), end + timedelta(hours=1), Step.DAY, zone).edges[1:-1] == [start, end]
    buckets = Period(start, end, Step.HOUR, zone).buckets
    assert len(buckets) == -(-hours // 1)
    assert sum(first.astimezone(zone).minute != 0 for first, _ in buckets) == (hours % 1 != 0)


def test_a_week_is_seven_local_days_across_a_change_of_the_clocks(records):
    just_past_midnight = datetime(2026, 3, 10, 4, 30, tzinfo=UTC)
    asked = {"period": "7d", "time_zone": "America/New_York"}
    assert len(read_scope(asked, records.actor("admin"), just_past_midnight).period.buckets) == 7


def test_the_api_is_in_utc_unless_it_is_given_a_zone(records, client):
    records.ran(18, 19, gpus=2)  # across midnight in India
    records.clock.now = at(40)
    client.cookies["time_zone"] = "Asia/Tokyo"

    def get(more=""):
        headers = {"Authorization": f"Bearer {records.token('admin')}"}
        return client.get(f"/api/v1/usage/?start=2026-03-02&step=day{more}", headers=headers).json()

    assert [(day["start"], day["gpu_hours"]) for day in get()["over_time"]] == [
        ("2026-03-02T00:00:00Z", 2),
        ("2026-03-03T00:00:00Z", 0),
    ]
    assert [(day["start"], day["gpu_hours"]) for day in get("&time_zone=Asia/Kolkata")["over_time"]] == [
        ("2026-03-02T00:00:00+05:30", 1),
        ("2026-03-03T00:00:00+05:30", 1),
    ]
    assert get("&time_zone=Mars/Olympus")["field"] == "time_zone"


def test_pages_show_and_read_times_in_the_browsers_zone_until_another_is_chosen(records, client):
    job = records.job(0)
    records.clock.now = at(1)
    client.force_login(records.user("lead"))

    def shows(text):
        return text in client.get(f"/waits/jobs/?person={job.submitted_by}").text

    client.cookies["browser_time_zone"] = "Nowhere"
    assert shows("2026-03-02 00:00:00 UTC")
    client.cookies["browser_time_zone"] = "Asia/Kolkata"
    assert shows("2026-03-02 05:30:00 IST")

    assert "not one of" in Page(client.post("/accounts/time-zone/", {"time_zone": "Nowhere"})).problem("time_zone")
    assert client.post("/accounts/time-zone/?next=/usage/", {"time_zone": "America/St_Johns"}).url == "/usage/"
    assert shows("2026-03-01 20:30:00 NST")
    form = Page(client.get("/teams/vision/requests/new/"))
    assert "Until (America/St_Johns)" in form.text
    asked = {"pool": "h100", "guaranteed": 1, "reason": "A deadline.", "ends_at": "2026-03-05T12:00"}
    client.post("/teams/vision/requests/new/", asked)
    assert QuotaRequest.objects.get().ends_at == datetime(2026, 3, 5, 15, 30, tzinfo=UTC)

    assert client.post("/accounts/time-zone/?next=//elsewhere.example/", {"time_zone": ""}).url == "/accounts/"
    assert shows("05:30:00 IST")
