"""Filters, paging and query counts of the list pages."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tenants.actions.platform_file import apply_platform
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actor import COMMAND_LINE


def grow(world, numbers):
    """Adds for each number a team with a lead, a decided and a pending request, and a running and a waiting job."""
    for name in (f"team{number}" for number in numbers):
        team = {"name": name, "parent": "research", "quotas": {"h100": {"limit": 1}}, "members": {name: "lead"}}
        apply_platform({"tenants": [team]}, actor=COMMAND_LINE)
        values, lead = {"pool": "h100", "limit": 1, "reason": "More"}, world.actor(name)
        approve_request(request_quota(world.tenant(name), values, actor=lead), {}, actor=COMMAND_LINE)
        request_quota(world.tenant(name), values, actor=lead)
        world.submit("admin", tenant=name, gpus=2)
        world.submit("admin", tenant=name, gpus=2)
    world.run_for(5)


@pytest.mark.parametrize(
    "url", ["/", "/jobs/", "/teams/", "/teams/research/", "/requests/", "/audit/", "/admin/people/", "/admin/fleet/"]
)
def test_more_rows_take_no_more_queries(world, visit, url):
    admin = visit("admin")

    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert admin.open(url).status == 200
        return len(captured)

    grow(world, range(1))
    few = queries()
    grow(world, range(1, 6))
    assert queries() <= few


def test_filters_come_from_the_url(world, visit):
    mine, leads = world.submit(name="alpha"), world.submit("lead", name="beta", tier="experiment")
    world.submit("neighbour", name="gamma")

    def found(query):
        text = visit("member").open(f"/jobs/?{query}").text
        return [name for name in ("alpha", "beta", "gamma") if f" {name} Waiting" in text]

    assert found("") == found("state=unfinished") == found("tenant=vision") == ["alpha", "beta"]
    assert found("owner=me") == found("q=ALP") == found(f"q={mine.pk}") == ["alpha"]
    assert found("tier=experiment") == found("q=lead") == found(f"q=%23{leads.pk}") == ["beta"]
    assert found("state=running") == found("tenant=speech") == found("state=nonsense") == []
    assert found("q=%00") == found(f"q={'9' * 40}") == []


def test_jobs_that_were_interrupted_can_be_listed(world, visit):
    world.submit(name="borrower", workers=3)
    world.submit(name="bystander", gpus=1, env={"SIMULATED_RUNTIME": "1s"})
    world.run_for(10, step=2)
    world.submit("neighbour", workers=2)
    world.run_for(20, step=2)
    text = visit("member").open("/jobs/?state=interrupted").text
    assert "borrower" in text
    assert "bystander" not in text


def test_pages_keep_the_filters_and_a_page_past_the_end_is_the_last(world, visit, monkeypatch):
    monkeypatch.setattr("tenants.views.pages.PAGE_SIZE", 2)
    for _ in range(3):
        world.submit()
    assert 'href="?state=waiting&amp;page=2"' in visit("member").open("/jobs/?state=waiting").html
    assert "3–3 of 3" in visit("member").open("/jobs/?page=99").text


def test_htmx_gets_the_rows_without_the_frame(world, visit):
    world.submit(name="alpha")
    part = visit("member").open("/jobs/", hx_request="true")
    assert "alpha" in part.text
    assert "<nav" not in part.html


def test_the_audit_log_keeps_to_the_readers_teams(world, visit):
    text = visit("viewer").open("/audit/").text
    assert "quota.create vision in h100" in text
    assert "speech" not in text
    assert "cluster.create" not in text
    assert "cluster.create" in visit("admin").open("/audit/?subject=cluster&actor=command").text
