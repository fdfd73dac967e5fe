"""The usage and queue-wait pages, and their API."""

import pytest

from tests.support.usage_records import at


@pytest.fixture
def busy(records):
    records.ran(1, 3, gpus=12, job=records.job(0), outcome="preempted", lost_s=1800)
    records.ran(0, 1, gpus=16, team="speech")
    records.job(1)
    records.clock.now = at(4)
    return records


@pytest.fixture
def page(client, records):
    def get(url, reader="admin", **headers):
        client.force_login(records.user(reader))
        return client.get(url, headers=headers)

    return get


@pytest.fixture
def api(client, records):
    def get(path, reader="admin"):
        return client.get(f"/api/v1/{path}", headers={"Authorization": f"Bearer {records.token(reader)}"})

    return get


def test_the_usage_page_gives_the_totals_and_charts_them(busy, page):
    text = page("/usage/?period=24h").text
    assert "<dd>40<small>34 billed</small>" in text
    assert "vision · GPU-hours\nGuaranteed: 16\nBorrowed: 8" in text


def test_the_waits_page_counts_the_job_that_still_waits(busy, page):
    assert "vision · Wait to start\nMedian: 1 h\n95th percentile: 3 h" in page("/waits/").text


@pytest.mark.parametrize("url", ["/usage/", "/waits/"])
class TestEachPage:
    def test_it_names_no_other_team(self, busy, page, url):
        text = page(url, "viewer").text
        assert "vision" in text
        assert "speech" not in text

    def test_htmx_gets_only_the_filtered_figures(self, busy, page, url):
        text = page(f"{url}?period=7d&pool=&tenant=speech", hx_request="true").text
        assert text.strip().startswith('<dl class="stats">')
        assert "vision" not in text

    def test_with_nothing_to_show_it_says_what_to_do(self, page, url):
        assert "submit a job" in page(url, "member").text
        assert "Ask a team’s lead" in page(url, "outsider").text

    def test_a_bad_filter_is_explained(self, page, url):
        response = page(f"{url}?period=soon")
        assert response.status_code == 400
        assert "is not a duration" in response.text
        assert "is not a duration" in page(f"{url}?period=soon", hx_request="true").text


def test_the_api_gives_usage_by_team_and_hour(busy, api):
    usage = api("usage/?period=24h&pool=h100", "member").json()
    assert (usage["step"], usage["pool"], len(usage["over_time"])) == ("hour", "h100", 24)
    assert usage["total"] == {
        "gpu_hours": 24,
        "guaranteed_gpu_hours": 16,
        "borrowed_gpu_hours": 8,
        "lost_gpu_hours": 6,
        "billed_gpu_hours": 18,
    }
    [vision] = usage["tenants"]
    assert [(hour["start"], hour["billed_gpu_hours"]) for hour in vision["over_time"]] == [
        ("2026-03-02T01:00:00Z", 12),
        ("2026-03-02T02:00:00Z", 6),
    ]


def test_the_api_gives_waits_to_start_and_to_resume(busy, api):
    waits = api("waits/").json()
    assert [(row["tenant"], row["to_start"]["p95_s"]) for row in waits["tenants"]] == [("vision", 10800), ("speech", 0)]
    assert (waits["to_resume"]["still_waiting"], waits["to_resume"]["median_s"]) == (1, 3600)


@pytest.mark.parametrize("path", ["usage/", "waits/"])
def test_the_api_refuses_another_team_as_it_does_an_unknown_one(api, path):
    other, unknown = (api(f"{path}?tenant={name}", "member") for name in ("speech", "nobody"))
    assert (other.status_code, other.json()["field"]) == (400, "tenant")
    assert other.text.replace("speech", "nobody") == unknown.text
