"""Whatever is sent, an error is a problem document."""

import base64

import pytest
from django.test import Client

from tenants.models import Tier

MIB = 2**20


def test_every_field_at_fault_is_listed(api):
    answer = api("admin").post("tiers/", {"name": "ci", "priority": -1, "grace": "soon"})

    assert answer.problem == (400, "invalid", "priority")
    assert [error["field"] for error in answer.json["errors"]] == ["priority", "grace"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (b'{"name": ', (400, "unreadable", None)),
        (b'{"name": "\xff"}', (400, "unreadable", None)),
        (b'{"name": "a", "name": "b"}', (400, "unreadable", None)),
        (b'{"priority": 1' + b"0" * 5000 + b"}", (400, "unreadable", None)),
        (b'{"priority": NaN}', (400, "invalid", "priority")),
        (b'{"priority": 1e999}', (400, "invalid", "priority")),
        (rb'{"name": "a\u0000"}', (400, "invalid", "name")),
        (rb'{"env": {"\ud800": "a"}}', (400, "invalid", "env")),
        (b"[]", (400, "invalid", None)),
        (b"null", (400, "invalid", None)),
        (b'{"a":' * 33 + b"1" + b"}" * 33, (400, "too_deep", None)),
        (b"[" * 500_000, (400, "too_deep", None)),
        (b'{"name": "' + b"a" * MIB + b'"}', (413, "too_large", None)),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_body_that_cannot_be_used_is_refused(api, body, problem):
    assert api("admin").post("tiers/", body).problem == problem


@pytest.mark.parametrize("media_type", ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain", ""])
def test_only_json_is_taken(api, media_type):
    answer = api("admin").post("tiers/", b"name=ci&priority=1", headers={"Content-Type": media_type})
    assert answer.problem == (415, "unsupported_media_type", None)


@pytest.mark.parametrize(
    "path",
    ["", "nothing/", f"quota-requests/{2**70}/", "quota-requests/-1/", "tenants/a%00/", "tenants/vision/members/a%00/"],
)
def test_what_is_not_there_is_not_found(api, path):
    assert api("admin").get(path).problem == (404, "not_found", None)


def test_a_post_without_its_trailing_slash_is_told_so_and_not_redirected(api):
    answer = api("admin").post("tiers", {})
    assert answer.problem == (404, "not_found", None)
    assert "Did you mean /api/v1/tiers/?" in answer.json["detail"]


@pytest.mark.parametrize("method", ["DELETE", "PUT", "OPTIONS"])
def test_a_wrong_method_is_told_the_right_ones(api, method):
    answer = api("admin").call(method, "tiers/")
    assert answer.problem == (405, "method_not_allowed", None)
    assert "POST" in answer.headers["Allow"]


def test_a_request_that_does_not_accept_json_is_refused(api):
    assert api("admin").get("me/", headers={"Accept": "text/csv"}).problem == (406, "not_acceptable", None)


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("tennant=vision", "tennant"),
        ("tenant=", "tenant"),
        ("tenant=a&tenant=b", "tenant"),
        ("tenant=a%00", "tenant"),
        ("since=yesterday", "since"),
        ("since=0001-01-01T00:00:00%2B23:00", "since"),
        ("cursor=nonsense", "cursor"),
        (f"cursor={base64.b64encode(b'p=nonsense').decode()}", "cursor"),
        ("a&" * 1001, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_query_is_refused_rather_than_ignored(api, query, field):
    assert api("admin").get(f"audit/?{query}").problem == (400, "invalid", field)


def test_dry_run_on_a_route_without_one_is_refused_and_changes_nothing(api):
    answer = api("admin").post("tiers/?dry_run=true", {"name": "ci", "priority": 1})

    assert answer.problem == (400, "invalid", "dry_run")
    assert not Tier.objects.filter(name="ci").exists()


def test_a_server_error_is_a_problem_document_that_reveals_nothing(world, monkeypatch):
    monkeypatch.setattr("tenants.api.auth.actor_for_token", lambda secret: 1 / 0)
    response = Client(raise_request_exception=False).get("/api/v1/me/", headers={"Authorization": "Bearer any"})

    assert (response.status_code, response["Content-Type"]) == (500, "application/problem+json")
    assert b"division" not in response.content


def test_an_error_in_a_nested_field_reads_as_a_sentence(api):
    answer = api("member").post("jobs/", {"name": "a", "image": "a", "gpus": 1, "checkpoint": {"path": "/ckpt"}})

    assert answer.problem == (400, "invalid", "checkpoint.path")
    assert answer.json["detail"].startswith("/ckpt is on none of the job's volumes")
