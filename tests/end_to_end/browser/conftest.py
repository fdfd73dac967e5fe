"""Fixtures that drive a real `fairway serve` with the system's headless Chromium."""

import os
from importlib.util import find_spec

import pytest

from tests.support import external
from tests.support.browser.site import Clock, Site
from tests.support.migrated import migrated
from tests.support.serving import serve
from tests.support.waiting import TIMEOUT_S

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Chromium, closed after each module: while Playwright's event loop runs, Django's ORM refuses to work in this
    thread.
    """
    chromium = os.environ.get("FAIRWAY_TEST_CHROMIUM") or external.program(
        "chromium", "chromium-browser", "google-chrome"
    )
    if not find_spec("playwright"):
        external.missing("playwright is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync", "--no-first-run"])


@pytest.fixture(scope="module")
def serve_options():
    return ()


@pytest.fixture(scope="module")
def running(browser, serve_options, tmp_path_factory):
    """One served portal for all of a module's tests."""
    folder = tmp_path_factory.mktemp("portal")
    clock = Clock(folder / "clock")
    with serve(migrated(folder / "data"), *serve_options, env=clock.settings) as portal:
        yield Site(browser, portal, clock)


@pytest.fixture
def site(running):
    """The module's portal. A console error, CSP violation or inspection fault in any of the test's windows fails it."""
    yield running
    errors = running.close_windows()
    assert not errors, "\n".join(errors)
