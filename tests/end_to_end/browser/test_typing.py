"""Date fields and filters, typed key by key."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.world import PLATFORM

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _platform(running):
    running.portal.admin("apply", "-", stdin=json.dumps(PLATFORM))


def type_in(person, label, text):
    control = person.page.get_by_label(label).first
    control.press("ControlOrMeta+a")
    control.press_sequentially(text)
    return control


def query_of(person):
    return dict(parse_qsl(urlsplit(person.page.url).query))


@pytest.mark.parametrize("scripts", [True, False])
def test_a_date_without_a_time_means_the_whole_day_and_a_partial_one_is_kept_with_its_error(site, scripts):
    admin, day = site.sign_in("admin", scripts=scripts), datetime.now(UTC) + timedelta(days=7)
    admin.open("/teams/vision/requests/new/")
    admin.fill({"More guaranteed GPUs": 1, "Reason": "A deadline"})
    type_in(admin, "From", f"{day:%Y-%m-%d}")
    type_in(admin, "Until", f"{day:%Y-%m-%d} 1")
    admin.press("Send request")
    assert "Write a date like" in admin.read("#id_ends_at_error")
    assert admin.page.get_by_label("Until").input_value() == f"{day:%Y-%m-%d} 1"
    assert admin.page.get_by_role("button", name="Open a calendar").count() == 2 * scripts

    type_in(admin, "Until", f"{day:%Y-%m-%d}")
    admin.press("Send request")

    for edge in (day, day + timedelta(days=1)):
        assert f"{edge.day} {edge:%b %Y} 00:00" in admin.read("#request-details").replace(",", "")


def test_the_calendar_replaces_the_date_and_keeps_the_time(site):
    admin = site.sign_in("admin")
    admin.open("/audit/")
    control = type_in(admin, "From", "2020-01-0")
    admin.sees("Write a date like", ".filters")
    control.press_sequentially("1 14:30")
    admin.sees("tenant.create", "#live")

    admin.page.get_by_role("button", name="Open a calendar").first.click()
    admin.page.locator("input[type=date]").fill("2020-02-03")

    admin.page.wait_for_url("**from=2020-02-03*")
    assert control.input_value() == query_of(admin)["from"] == "2020-02-03 14:30"


def test_the_usage_page_keeps_filters_that_were_chosen_after_it_loaded(site):
    admin = site.sign_in("admin")
    admin.open("/usage/jobs/")
    chosen = {"period": "30d", "pool": "h100"}
    for label, value in (("Period", "30d"), ("Pool", "h100")):
        admin.filter_by(label, value)
        admin.page.locator(f".crumb[href*='{value}']").wait_for()
    admin.follow("Times in UTC", within="nav[aria-label=Main]")
    admin.fill({"Time zone": "Asia/Tokyo"}, "Use this zone")
    assert query_of(admin) == chosen

    admin.press("Choose dates")
    start = datetime.fromisoformat(query_of(admin)["start"])
    assert 28 <= (datetime.now(UTC) - start.replace(tzinfo=UTC)).days <= 30
    type_in(admin, "Until", "2020-0").press("Enter")
    admin.sees("Write a date like", ".filters")
    type_in(admin, "Until", f"{start:%Y-%m-%d}").press("Enter")
    admin.page.locator(".filters .problem").wait_for(state="detached")
    admin.filter_by("Team or department", "vision")
    admin.page.locator(".crumb[href*=vision]").wait_for()
    admin.follow("Usage")
    assert query_of(admin)["end"] == f"{start:%Y-%m-%d}"
    admin.follow("Recent days")
    assert query_of(admin) == chosen | {"tenant": "vision"}
