"""A form that was left open does not undo what has been saved since."""

from django.db import transaction

from scheduling.actions.fleet.layouts import request_layout
from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.models import LayoutChange, Node
from tenants.actions.access.members import remove_member
from tenants.actions.access.people import issue_password
from tenants.actions.quotas.requests import refuse_request
from tenants.actions.tenants import remove_quota, set_quota
from tenants.actor import COMMAND_LINE
from tenants.forms.edits import CHANGED
from tenants.hardware.mig_layouts import Layout
from tenants.models import AuditEntry, Grant, Membership, Pool, Quota
from tests.support.pages.forms import form_at, route_of, shown_forms
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects

QUOTA = "/teams/vision/quotas/h100/"
# For each form: a field, the value that someone else saves, and the value that is typed into the stale form.
EDITS = {
    "/accounts/email/": ("email", "a@example.com", "b@example.com"),
    "/admin/clusters/lab/edit/": ("fleet.nodes", ["5", ""], ["6", ""]),
    "/admin/people/{person}/edit/": ("email", "a@example.com", "b@example.com"),
    "/admin/pools/h100/edit/": ("size", "30", "31"),
    "/admin/tiers/training/edit/": ("grace", "7m", "8m"),
    "/jobs/{limited}/extend/": ("time_limit", "3h", "4h"),
    "/jobs/{limited}/reorder/": ("tier", "experiment", "critical"),
    "/notifications/settings/": ("email-failures", [], None),  # a box has no third value
    "/notifications/webhooks/{webhook}/": ("name", "theirs", "mine"),
    "/sweeps/{sweep}/cap/": ("max_running", "2", "3"),
    "/teams/vision/edit/": ("description", "Theirs.", "Mine."),
    "/teams/vision/members/?username=viewer": ("role", "member", "lead"),
    "/teams/vision/people/cap/": ("gpus", "4", "8"),
    QUOTA: ("guaranteed", "9", "10"),
}


def latest():
    return AuditEntry.objects.first()


def test_every_edit_form_shows_a_newer_change_keeps_the_typing_and_then_saves(world, visit):
    ids, admin = create_route_objects(world), visit("admin")
    edits = {url.format(**ids): edit for url, edit in EDITS.items()}
    editing = {
        form.route for form in shown_forms(admin.client, ids) if "seen" in form.fields and form.page == form.action
    }
    with_own_test = {route_of(f"/admin/layouts/nodes/{ids['cut_node']}/")}
    assert {route for route in editing if not route.endswith("new/")} - with_own_test <= set(map(route_of, edits))

    for url, (name, theirs, mine) in edits.items():
        with transaction.atomic():
            fresh, untouched, stale = (form_at(admin.client, url) for _ in range(3))
            assert fresh.send(admin.client, {name: theirs}).status_code == 302, url
            newer = latest()

            page = Page(untouched.send(admin.client))
            assert (CHANGED in page.text, "by admin" in page.part("newer"), latest()) == (True, True, newer), url
            if mine:
                page = Page(stale.send(admin.client, {name: mine}))
                shown = [value if isinstance(value, str) else value[0] for value in (theirs, mine)]
                assert (all(value in page.part("newer") for value in shown), latest()) == (True, newer), url
                assert page.fields[name][0] == shown[1], url
                assert stale.send(admin.client, {name: mine, "seen": page.fields["seen"][0]}).status_code == 302, url
                assert latest() != newer, url
            transaction.set_rollback(True)


def test_a_field_that_was_not_touched_keeps_the_newer_value_through_a_mistake_and_another_change(world, visit):
    issue_password({"username": "grace", "admin": True}, actor=COMMAND_LINE)
    admin = visit("admin")
    stale = admin.open(QUOTA).fields | {"limit": "30"}
    visit("grace").fill(QUOTA, {"guaranteed": 12})
    assert CHANGED in admin.press(f"{QUOTA}preview/", stale).text

    page = admin.press(QUOTA, stale | {"weight": "heavy"})
    assert "Guaranteed GPUs by grace" in page.part("newer")
    page = admin.press(QUOTA, page.fields)
    assert page.problem("weight")
    set_quota(world.tenant("vision"), world.pool(), {"guaranteed": 13}, actor=COMMAND_LINE)
    page = admin.press(QUOTA, page.fields | {"weight": "2"})
    assert "13 Not touched" in page.part("newer")
    admin.press(QUOTA, page.fields)
    assert Quota.objects.values_list("guaranteed", "limit", "weight").get(tenant__name="vision") == (13, 30, 2)


def test_a_value_that_its_control_cannot_hold_survives_an_edit_of_another(world, visit):
    pod = {"metadata": {"annotations": {"note": "a\r\nb "}}}
    Pool.objects.update(pod=pod)
    visit("admin").fill("/admin/pools/h100/edit/", {"size": 30})
    assert (latest().new, world.pool().pod) == ({"size": 30}, pod)


def test_what_was_removed_does_not_come_back_unnoticed(world, visit):
    admin, vision = visit("admin"), world.tenant("vision")
    urls = (QUOTA, "/teams/vision/members/?username=viewer", "/teams/vision/edit/")
    quota, role, team = (admin.open(url).fields for url in urls)
    remove_quota(vision, world.pool(), actor=COMMAND_LINE)
    remove_member(vision, "viewer", actor=world.actor("lead"))

    assert "lead removed viewer in vision after you opened the form" in admin.press(urls[1], role).text
    page = admin.press(QUOTA, quota | {"limit": "30"})
    assert "command line removed vision in h100 after you opened the form" in page.text
    assert (vision.quotas.exists(), Membership.objects.filter(user__username="viewer").exists()) == (False, False)
    admin.press(QUOTA, page.fields)
    assert vision.quotas.values_list("guaranteed", "limit").get() == (8, 30)

    remove_tenant(vision, actor=COMMAND_LINE)
    page = admin.press(urls[2], team | {"description": "Mine."})
    assert ("vision has been removed" in page.text, page.fields["description"]) == (True, ["Mine."])
    assert "removed" in admin.press(urls[2], page.fields).text
    assert "removed" in admin.press(QUOTA, quota).text
    assert (world.tenant("vision").removed_at is not None, vision.quotas.exists()) == (True, False)


def test_a_request_that_was_decided_meanwhile_says_by_whom_and_keeps_the_note(world, visit, pending_request):
    admin, url = visit("admin"), f"/requests/{pending_request.pk}/"
    stale = admin.open(url).fields | {"decision": "approve", "note": "Go on."}
    refuse_request(pending_request, {"note": "No."}, actor=COMMAND_LINE)
    page = admin.press(url, stale)
    assert ("already refused by command line" in page.text, page.fields["note"]) == (True, ["Go on."])
    assert not Grant.objects.exists()


def test_a_layout_that_was_changed_meanwhile_is_replaced_only_on_the_second_try(world, visit):
    world.cycle()
    admin, node = visit("admin"), Node.objects.first()
    url = f"/admin/layouts/nodes/{node.pk}/"
    mine = {"kind": "time", "replicas": "3", "node": node.name}
    stale = admin.open(url).fields | mine
    request_layout([node], Layout.time_sliced(8, 2), actor=COMMAND_LINE)
    world.run_for(600, step=200)

    page = admin.press(url, stale)
    assert (CHANGED in page.text, "as command line asked" in page.text, page.fields["replicas"]) == (True, True, ["3"])
    assert LayoutChange.objects.count() == 1
    admin.press(url, page.fields | mine)
    assert LayoutChange.objects.count() == 2
