"""Paging and searching lists that are too long to count."""

import pytest
from django.core.paginator import Paginator

from tenants.models import AuditEntry
from tenants.views import paging


@pytest.fixture
def entries(world, monkeypatch):
    monkeypatch.setattr(paging, "COUNTED_AHEAD", 100)
    AuditEntry.objects.bulk_create(AuditEntry(actor="ada", action="job.submit", target=n) for n in range(230))
    return AuditEntry.objects.filter(actor="ada")


def test_every_page_holds_what_an_exact_count_would_put_there(entries):
    for rows in (entries, entries.none(), entries.order_by("target")):
        for number in (None, "", "x", "1.5", "0", "-3", "1", "2", "4", "5", "6", "9" * 30):
            page, exact = (kind(rows, 50).get_page(number) for kind in (paging.LongPaginator, Paginator))
            for shown in (list, type(page).start_index, type(page).end_index, type(page).has_next):
                assert shown(page) == shown(exact), number


def test_a_long_list_is_counted_only_so_far_ahead(entries, visit):
    admin = visit("admin")
    assert "1–50 of more than 100" in admin.open("/audit/?actor=ada").text
    assert "101–150 of more than 200" in admin.open("/audit/?actor=ada&page=3").text
    assert "151–200 of 230" in admin.open("/audit/?actor=ada&page=4").text


@pytest.mark.parametrize("common_from", [1, 1000])
def test_a_search_finds_the_same_whether_it_is_taken_for_common_or_rare(entries, monkeypatch, common_from):
    monkeypatch.setattr(paging, "MIN_COMMON_MATCHES", common_from)
    found = paging.search_results(entries.filter(target__icontains="22"))
    page = paging.LongPaginator(found, 5).get_page(3)
    assert [entry.target for entry in page] == ["122", "22"]
