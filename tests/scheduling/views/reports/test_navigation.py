"""The report pages keep their period and filters along each link and form."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.usage_records import at

FILTERS = {"pool": "h100", "tenant": "vision", "tier": "training", "size": "single"}
QUERY = "&".join(f"{name}={value}" for name, value in FILTERS.items())
PAGES = ("/usage/", "/usage/jobs/", "/waits/", "/waits/jobs/")


@pytest.fixture
def lead(records, client):
    for day in range(3):
        records.ran(24 * day + 1, 24 * day + 3)
    records.clock.now = at(100)
    client.force_login(records.user("lead"))
    return client


def links_in(html):
    found = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', html, re.DOTALL)
    return [(urlsplit(unescape(href)), text) for href, text in found]


@pytest.mark.parametrize("dates", [{}, {"start": "2026-03-02", "end": "2026-03-03"}])
def test_each_link_between_the_pages_keeps_the_period_and_the_filters(lead, dates):
    asked = {"period": "30d", **FILTERS, **dates}
    for page in PAGES:
        html = lead.get(page, asked, headers={"HX-Request": "true", "HX-Target": "content"}).text.partition("<main")[2]
        links = [(url, text) for url, text in links_in(html) if (url.path or page).startswith(("/usage/", "/waits/"))]
        assert len(links) >= 3
        for url, text in links:
            query = dict(parse_qsl(url.query))
            assert query.items() >= ({"period": "30d"} | FILTERS).items(), (page, text)
            if text == "Recent days":
                assert not query.keys() & dates.keys()
            elif dates:
                assert (query["start"], query["end"]) in (
                    ("2026-03-02", "2026-03-03"),
                    ("2026-03-02T00:00:00Z", "2026-03-04T00:00:00Z"),
                )
            assert lead.get(url.path or page, query).status_code == 200


def test_choose_dates_opens_with_the_period_shown_and_remembers_it(lead):
    for page in PAGES:
        [start] = re.findall('name="start" value="([^"]*)">Choose dates', lead.get(f"{page}?period=7d&{QUERY}").text)
        html = lead.get(f"{page}?period=7d&{QUERY}&start={start}").text
        assert start == "2026-02-28 00:00"
        assert f'name="start" value="{start}"' in html
        assert 'name="period" value="7d"' in html


def test_a_last_day_is_included_on_a_page_and_in_its_file_but_not_in_the_api(lead, records):
    query = "?start=2026-03-02&end=2026-03-03"
    headers = {"Authorization": f"Bearer {records.token('lead')}"}

    assert "2 jobs" in lead.get(f"/usage/jobs/{query}").text
    assert len(lead.get(f"/usage/export/{query}&by=job").getvalue().splitlines()) == 3
    assert lead.get(f"/api/v1/usage/{query}", headers=headers).json()["total"]["gpu_hours"] == 2


def test_a_parameter_that_the_api_would_drop_is_refused(lead, records):
    headers = {"Authorization": f"Bearer {records.token('lead')}"}

    for query, field in (("usage/?pool=h100&pool=a100", "pool"), ("jobs/?page_size=ten", "page_size")):
        assert lead.get(f"/api/v1/{query}", headers=headers).json()["field"] == field
