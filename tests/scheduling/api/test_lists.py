"""Pagination, filters and query counts of the API's lists."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.quota_requests import approve, ask


def follow(api, page):
    return api.get(page.json["next"].partition("/api/v1/")[2])


def test_pages_neither_skip_nor_repeat_while_rows_arrive(api, world):
    ids = [ask(world, 1).pk for _ in range(5)]
    pages = [api("lead").get("quota-requests/?page_size=2&state=pending")]
    while pages[-1].json["next"]:
        ask(world, 1)
        pages.append(follow(api("lead"), pages[-1]))

    assert [[row["id"] for row in page.results] for page in pages] == [ids[:2:-1], ids[2:0:-1], ids[:1]]


def test_named_things_are_paged_by_name(api):
    first = api("admin").get("tenants/?page_size=2")
    rows = first.results + follow(api("admin"), first).results
    assert [row["name"] for row in rows] == ["research", "speech", "vision"]


@pytest.mark.parametrize(
    ("path", "field", "found"),
    [
        ("tenants/?kind=team&parent=research", "name", ["speech", "vision"]),
        ("tenants/?kind=team&kind=department", "name", ["research", "speech", "vision"]),
        ("quotas/?tenant=research&pool=h100", "guaranteed", [24]),
        ("audit/?tenant=speech&action=quota.create", "target", ["speech in h100"]),
        ("audit/?until=2001-01-01", "id", []),
    ],
)
def test_lists_are_filtered(api, path, field, found):
    assert [row[field] for row in api("admin").get(path).results] == found


@pytest.mark.parametrize("path", ["jobs/", "quota-requests/", "audit/", "quotas/"])
def test_more_rows_cost_no_more_queries(api, world, path):
    def queries_after_adding(count):
        for _ in range(count):
            world.submit()
            approve(world, ask(world, 1))
        with CaptureQueriesContext(connection) as queries:
            assert api("admin").get(path).results
        return len(queries)

    world.cycle()
    api("admin").get("me/")
    assert queries_after_adding(1) == queries_after_adding(4)
