"""Searches ignore case, and use an index."""

import pytest
from django.db import connection
from django.urls import reverse

from scheduling.models import Job
from tenants.actions.access.members import set_member
from tenants.actor import COMMAND_LINE


@pytest.fixture
def jobs(world):
    set_member(world.tenant("vision"), {"username": "Zoë", "role": "member"}, actor=COMMAND_LINE)
    for name in ("Über-ΟΔΟΣ (1.5)", "uber", "Über-οδός"):
        world.submit("Zoë" if name.endswith(")") else "member", name=name)


def test_each_search_box_ignores_case(jobs, visit):
    admin = visit("admin")
    for url in (
        "/jobs/?q=über-οδος",
        "/jobs/?q=ÜBER-οδοσ (1.",
        "/jobs/?q=zoË",
        "/audit/?q=üBER-οδος",
        "/audit/?actor=ZOË",
    ):
        text = admin.open(url).text
        assert ("(1.5)" in text, "uber" in text, "οδός" in text) == (True, False, False), url
    assert "uber" in admin.open("/jobs/?q=MEMBER").text
    assert "Nothing matches" in admin.open("/jobs/?q=ü.er").text
    assert "Zoë" in admin.open(reverse("people") + "?q=OË").text


def test_the_apis_filters_ignore_case(jobs, world, client):
    headers = {"Authorization": f"Bearer {world.token('admin')}"}

    def found(query):
        return len(client.get(f"/api/v1/{query}", headers=headers).json()["results"])

    assert [found(f"jobs/?{each}") for each in ("name=UBER", "name=über-οδος (1.5)", "name=über")] == [1, 1, 0]
    assert [found(f"jobs/?{each}") for each in ("submitted_by=ZOË", "tenant=Vision")] == [1, 3]
    assert (found("people/?search=ZOË"), found("audit/?actor=Member&action=Job.Submit")) == (1, 2)


def test_a_name_in_any_case_is_found_in_an_index(db):
    if connection.vendor == "postgresql":  # which would rather read an empty table
        connection.cursor().execute("SET LOCAL enable_seqscan = off")
    assert "jobs_of_name" in Job.objects.filter(name__iexact="Train").order_by().explain()
