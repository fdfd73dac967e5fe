"""Inspects every page of the demo for accessibility and layout.

Pages are found by following links, and the route matrix shows that none is missed.
"""

import re
import socket
from urllib.parse import urlsplit

import pytest
from django.urls import resolve

from tests.support.browser import inspection
from tests.support.external import ROOT

LISTED = ROOT / "tests/support/route_matrix/pages.txt"
NOT_PAGES = ("/healthz", "/readyz", "/metrics", "/usage/export/", "/waits/export/", "/requests/1/what-if/")
FLAWED = """<html lang="en"><title>Flawed</title>
<style>@media (prefers-color-scheme: dark) { p { color: #eee } } a:focus { outline: none }</style>
<main><p style="width: 500px">Faint and wide</p><input><a href="#">Unringed</a><button tabindex="-1">Skipped</button>"""
CUT = """<style>@media (max-width: 400px) { .owner { display: none } }</style><main><div style="overflow-x: auto">
<table style="width: 900px; text-align: right"><tr><td class="owner">ada</td><td>174</td></tr></table></div>"""
LINKS = "(links) => links.filter((link) => link.origin === location.origin).map((link) => link.href)"


@pytest.fixture(scope="module")
def serve_options():
    return ["--demo"]


@pytest.fixture
def webhook_host():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def route(url):
    return resolve(urlsplit(url).path).route


def listed_routes():
    rows = [re.sub(r"{\w+}", "1", line).split() for line in LISTED.read_text().splitlines()]
    return {route(path) for method, path, *cells in rows if method == "GET" and cells[6] == "200"}


def add_what_the_demo_lacks(admin, webhook_host):
    """Creates the kinds of object that the demo has none of, and returns the pages that no link leads to."""
    admin.go("Deliveries")
    admin.fill({"Host": webhook_host}, "Allow")
    admin.page.goto("/notifications/webhooks/new/")
    admin.fill({"Name": "chat", "URL": f"{webhook_host}/chat"}, "Save webhook")
    admin.page.goto("/teams/vision/tokens/new/")
    admin.fill({"Name": "nightly"}, "Create token")
    admin.go("Layouts")
    admin.press(re.compile("^Apply"))
    long_name = "a-name-that-is-much-too-long-for-a-phone-" * 2
    admin.submit(long_name, tenant="vision", workers=20, gpus=8, tier="experiment")
    job = admin.submit(long_name, tenant="speech", time_limit="2h")
    admin.open(job)
    admin.reload_until("Let it sit idle")
    return [job]


@pytest.mark.slow
def test_every_page_is_linked_and_passes_inspection(site, webhook_host):
    stranger = site.window()
    stranger.page.goto("/")
    stranger.inspect()
    admin = site.sign_in("admin")
    urls = [*add_what_the_demo_lacks(admin, webhook_host), "/", "/teams/vision/", "/teams/vision/queue/"]
    urls += ["/teams/vision/people/", "/teams/vision/grants/", "/requests/?state=approved"]
    urls += ["/jobs/needs-you/", "/admin/attention/requests/", "/jobs/templates/save/"]  # no link here shows them
    found = {route(url) for url in (*urls, *NOT_PAGES, stranger.page.url)}
    for url in urls:  # grows by the first link to each other route
        assert admin.page.goto(url).ok, url
        admin.inspect()
        for link in admin.page.locator("a[href]").evaluate_all(LINKS):
            if route(link) not in found:
                found.add(route(link))
                urls.append(link)
        for fault in inspection.layout_faults(admin.page):
            admin.record_error(fault)
    assert listed_routes() - found == set(), "no link leads to these pages"


def test_inspection_finds_a_cut_number_and_a_hidden_column(browser):
    with browser.new_page() as page:
        page.set_content(CUT)
        found = inspection.layout_faults(page)
    assert {fault.split(",")[0] for fault in found if "clipped: “174”" in fault} == {"390 px", "768 px"}
    assert {fault.split(",")[0] for fault in found if "hidden: " in fault} == {"390 px"}


def test_inspection_finds_each_kind_of_fault(browser):
    with browser.new_page() as page:
        page.set_content(FLAWED)
        found = inspection.faults(page, navigation_checked=False)
    kinds = ["390 px: the page is", "dark: color-contrast", "light: label", "keyboard: Tab does", "keyboard: the focus"]
    assert [fault[: len(kind)] for fault, kind in zip(found, kinds, strict=True)] == kinds
