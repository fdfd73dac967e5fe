"""Tables at the width of a phone."""

import json

import pytest

from tests.support.browser import inspection
from tests.support.world import PLATFORM

PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module", autouse=True)
def _platform(running):
    running.portal.admin("apply", "-", stdin=json.dumps(PLATFORM))


def test_the_queue_shows_owner_and_reason_and_a_refresh_keeps_the_place(site):
    admin = site.sign_in("admin", viewport=PHONE)
    for number in range(12):
        admin.submit(f"a-name-that-is-much-too-long-for-a-phone-{number}", tenant="vision", gpus=8, tier="experiment")
    admin.page.goto("/teams/vision/queue/")
    admin.reload_until("Running")
    assert admin.page.locator("#queue td[data-label=Owner]", has_text="admin").first.is_visible()
    assert admin.page.locator("#queue .why").first.is_visible()
    assert inspection.layout_faults(admin.page) == []

    admin.page.set_viewport_size(PHONE)
    admin.page.goto("/jobs/?state=waiting")
    bottom = admin.page.evaluate("() => { scrollTo(0, document.body.scrollHeight); return scrollY }")
    admin.page.evaluate("""async () => {
        window.isWatched = true;
        await htmx.ajax("GET", location.href, { source: "#live", target: "#live", swap: "morph" });
    }""")
    assert admin.page.locator(".stacked td[data-label=Tier]").count() == 8
    assert admin.page.evaluate("() => scrollY") > bottom * 0.8  # a reason may have grown or shrunk by a line


@pytest.mark.slow
def test_without_scripts_a_table_scrolls_under_a_shadow_with_all_its_columns(site):
    admin = site.sign_in("admin", viewport=PHONE, scripts=False)
    admin.page.goto("/admin/fleet/")
    pools = admin.page.locator(".scroll", has_text="Guaranteed")
    assert pools.get_by_role("columnheader", name="Unavailable").is_visible()
    assert "linear-gradient" in pools.evaluate("(box) => getComputedStyle(box).backgroundImage")
