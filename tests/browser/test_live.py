"""What the script does for a page that is left open."""

import json

import pytest

from tests.world import PLATFORM

PHONE = {"width": 390, "height": 800}


@pytest.fixture
def admin(portal, sign_in, tmp_path):
    (tmp_path / "platform.json").write_text(json.dumps(PLATFORM))
    portal.admin("apply", tmp_path / "platform.json")
    return sign_in("admin", portal.admin("user", "admin", "--admin"), viewport=PHONE)


def submit(person, name):
    person.go("Jobs", "Submit a job")
    person.fill({"Name": name, "Image": "train:1"}, "Submit job")


def test_a_list_filters_and_refreshes_without_losing_its_place(portal, admin, sign_in):
    member = sign_in("member", portal.admin("user", "member"))
    submit(member, "sweep-a")
    submit(member, "other")
    admin.go("Jobs")
    admin.fill({"Search": "sweep"})
    admin.page.wait_for_url("**/jobs/?q=sweep")
    admin.page.get_by_role("link", name="sweep-a").focus()
    submit(member, "sweep-b")
    admin.sees("sweep-b")
    assert "sweep-a" in admin.read(":focus")
    assert "other" not in admin.read("#live")

    admin.page.context.clear_cookies()
    admin.page.wait_for_url("**/accounts/login/?next=/jobs/*")


def test_pages_fit_a_phone_and_rows_can_be_added(admin):
    submit(admin, "a-name-that-is-much-too-long-for-a-phone-" * 2)
    job_page = admin.page.url
    wide = "/ /jobs/ /jobs/new/ /teams/ /teams/vision/ /requests/ /usage/ /waits/ /audit/ /admin/fleet/ /admin/people/"
    wide += " /admin/gpu-use/"
    for url in (job_page, *wide.split(), "/admin/clusters/lab/edit/"):
        admin.page.goto(url)
        assert admin.page.evaluate("() => document.documentElement.scrollWidth") == PHONE["width"], url

    admin.page.get_by_role("button", name="Add a row").first.click()
    for key in ("L", "4", "Tab", "2"):
        admin.page.keyboard.press(key)
    admin.press("Save")
    admin.sees("L4 in lab", "#pools")
