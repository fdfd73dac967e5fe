"""Headless Chromium, the system's own, against a real `fairway serve`."""

import os
from importlib.util import find_spec

import pytest

from tests import outside
from tests.browser.person import Person
from tests.serving import PATIENCE_S, serve

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Closed with each module: while Playwright's event loop runs, Django's ORM refuses to work in this thread."""
    chromium = os.environ.get("FAIRWAY_TEST_CHROMIUM") or outside.program(
        "chromium", "chromium-browser", "google-chrome"
    )
    if not find_spec("playwright"):
        outside.missing("playwright is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync", "--no-first-run"])


@pytest.fixture
def portal(browser, tmp_path):
    with serve(tmp_path / "data") as running:
        yield running


@pytest.fixture
def sign_in(browser, portal):
    """Opens a window for a person. Any console error or CSP violation in it fails the test."""
    people = []

    def person(username, password, **window):
        people.append(Person(browser.new_context(base_url=portal.url, **window).new_page()))
        people[-1].sign_in(username, password)
        return people[-1]

    yield person
    for each in people:
        each.page.context.close()
    assert [complaint for each in people for complaint in each.complaints] == []
