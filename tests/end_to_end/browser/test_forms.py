"""Forms under double clicks, reloads and expired sessions, with and without JavaScript."""

import json

import pytest

from tests.support.browser.person import IMAGE
from tests.support.world import PLATFORM

pytestmark = pytest.mark.slow
JOB = {"Name": "kept", "Team": "vision", "Image": IMAGE, "Environment": "A=1\nB=2"}


@pytest.fixture(scope="module", autouse=True)
def _platform(running):
    running.portal.admin("apply", "-", stdin=json.dumps(PLATFORM))


def value(person, label):
    return person.page.get_by_label(label, exact=True).first.input_value()


def test_a_second_click_sends_nothing_and_a_reload_makes_no_second_token(site):
    admin, posts = site.sign_in("admin"), []
    admin.open("/accounts/tokens/new/")
    admin.fill({"Name": "laptop"})
    admin.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    with admin.page.expect_navigation():
        button = admin.page.get_by_role("button", name="Create token")
        prevented = button.evaluate("""(button) => {
            const seen = [];
            addEventListener("submit", (event) => seen.push(event.defaultPrevented));
            button.click(), button.click();
            return seen;
        }""")
    secret = admin.read("#secret")
    admin.page.reload()
    assert (prevented, len(posts), admin.read("#secret")) == ([False, True], 2, secret)
    admin.open("/accounts/")
    assert admin.page.get_by_role("row").filter(has_text="laptop").count() == 1


@pytest.mark.parametrize("scripts", [True, False])
def test_the_job_form_keeps_its_values_when_the_session_expires(site, scripts):
    admin = site.sign_in("admin", scripts=scripts)
    admin.open("/jobs/new/")
    admin.page.context.clear_cookies(name="sessionid")
    admin.fill(JOB)
    if scripts:
        admin.page.locator("#signed-out").wait_for()
    admin.press("Submit job")
    admin.fill({"Username": "admin", "Password": site.passwords["admin"]}, "Sign in")
    assert "This form has not been sent" in admin.read("main")
    assert {label: value(admin, label) for label in JOB} == JOB
    with admin.page.expect_navigation():
        admin.page.get_by_label("Name", exact=True).first.press("Enter")
    assert admin.read("h1").startswith("kept")
    admin.errors[:] = [each for each in admin.errors if "403" not in each]  # the dry run's


def test_a_form_carries_on_after_signing_in_in_another_tab(site):
    admin = site.sign_in("admin")
    admin.open("/jobs/new/")
    admin.page.context.clear_cookies(name="sessionid")
    admin.fill(JOB)
    with admin.page.context.expect_page() as opened:
        admin.page.get_by_role("link", name="Sign in in another tab").click()
    type(admin)(opened.value).fill({"Username": "admin", "Password": site.passwords["admin"]}, "Sign in")
    admin.page.bring_to_front()
    admin.fill({"Workers": 1})
    admin.page.locator("#signed-out").wait_for(state="hidden")
    admin.press("Submit job")
    assert admin.read("h1").startswith("kept")
    admin.errors[:] = [each for each in admin.errors if "403" not in each]


def test_a_reload_keeps_a_layout_draft(site):
    admin = site.sign_in("admin")
    admin.open("/admin/layouts/")
    admin.reload_until("node-001")
    admin.open("/admin/layouts/nodes/1/")
    admin.page.locator("#card-1").get_by_role("button", name="Add 3g.40gb").click()
    admin.sees("3g.40gb", "#draft")
    admin.fill({"Reason": "Small"})
    admin.page.wait_for_url("**reason=Small*")
    admin.page.reload()
    assert ("3g.40gb" in admin.read("#draft"), value(admin, "Reason")) == (True, "Small")
