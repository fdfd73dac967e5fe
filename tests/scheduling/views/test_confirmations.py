"""A write that stops work, takes access away or replaces something first shows what it will hit, and asks."""

import pytest
from django.db import transaction

from scheduling.models import Job, JobTemplate, LayoutChange, Node
from tenants.actions.access.members import set_member
from tenants.actions.access.people import issue_password
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Membership, PersonCap, Quota
from tests.support.api_client import Api
from tests.support.pages.forms import every_form, route_of
from tests.support.pages.reading import Page
from tests.support.routes import create_route_objects

# What adds something, or gives more, and takes nothing away. An action with any other verb counts as harm.
HARMLESS = {
    "create",
    "add",
    "submit",
    "request",
    "allow_host",
    "test",
    "test_mail",
    "check",
    "plan",
    "exempt",
    "rerun",
    "ask",
}
# Routes that do not ask again, and why.
UNASKED = {
    "accounts/password/": "Its whole point is to replace one's own password, and it takes the old one.",
    "tokens/<int:pk>/rotate/": "Its page is the question: it says how long the old token works on.",
    "jobs/<int:pk>/spread/": "It only starts the job sooner, and the slowdown stands beside the button.",
    "requests/<int:pk>/": "A decision is what the page is for, and it shows the what-if beside the buttons.",
    "requests/teams/<int:pk>/": "A decision is what the page is for.",
    "teams/<slug:name>/people/<int:pk>/leave/": "Its page is the question: it names their jobs and tokens.",
    "admin/map/<slug:cluster>/cordon/": "Its page is the question: it lists the jobs on those nodes.",
    "admin/cordons/<int:pk>/lift/": "Its whole point is to lift the one cordon whose reason stands beside it.",
    "admin/quota-moves/new/": "It asks if a job is exposed. Else it only does what its two names say.",
}
# Values that name what exists, for the forms that take a name.
AIMED = {
    "teams/<slug:name>/members/": {"username": "lead", "role": "viewer"},
    "admin/people/password/": {"username": "outsider"},
    "jobs/new/": {"concurrency_group": "main"},
}
MEMBERS, PASSWORD, QUOTA = "/teams/vision/members/", "/admin/people/password/", "/teams/vision/quotas/h100/"


def entries_after(pk):
    return list(AuditEntry.objects.filter(pk__gt=pk).values_list("action", flat=True))


def role_of(username):
    return Membership.objects.filter(user__username=username).values_list("role", flat=True).first()


def test_no_page_does_harm_without_asking(world, visit):
    _, password = issue_password({"username": "admin"}, actor=COMMAND_LINE)
    passwords = {"old_password": password, "new_password1": "a long new one", "new_password2": "a long new one"}
    ids, admin, unasked, asked = create_route_objects(world), visit("admin"), {}, set()
    for form, sound in every_form(admin.client, ids):
        values = form.fields | sound | (AIMED | {"accounts/password/": passwords}).get(form.route, {})
        values.pop("form_key", None)
        with transaction.atomic():
            for _ in range(2):  # the second meets what the first has made
                last = AuditEntry.objects.first().pk
                page = Page(visit("admin").client.post(form.action, values))
                harm = [action for action in entries_after(last) if action.split(".")[1] not in HARMLESS]
                if page.asks:
                    assert entries_after(last) == [], f"{form.action} wrote before it asked"
                    assert not admin.agree(page).asks, form.action
                    asked.add(form.route)
                    break
                # A form that edits shows the old values, and tests/scheduling/views/test_stale_forms.py walks those.
                if harm and not (
                    "seen" in form.fields and harm[0].endswith(("update", "set", "extend", "notifications"))
                ):
                    unasked[form.route] = harm
            transaction.set_rollback(True)

    assert {route: harm for route, harm in unasked.items() if route not in UNASKED} == {}
    assert set(unasked) == set(UNASKED), "these need no excuse"
    assert {*AIMED, route_of("/jobs/templates/save/")} <= asked


def test_adding_a_person_who_exists_keeps_their_password_until_the_admin_agrees(world, visit):
    _, old = issue_password({"username": "lead"}, actor=COMMAND_LINE)
    admin = visit("admin")
    page = admin.fill(PASSWORD, {"username": "lead", "admin": "on"})
    assert "Their password stops working" in page.part("effects")
    assert "They become an admin. Their roles: lead in vision." in page.part("effects")

    back = admin.press(PASSWORD, page.confirmation_data | {"go_back": "yes"})
    assert (back.fields["username"], back.fields["admin"], back.asks) == (["lead"], ["on"], False)
    assert admin.press(PASSWORD, page.fields | {"confirmed": "yes"}).asks
    assert (world.user("lead").check_password(old), world.user("lead").is_superuser) == (True, False)

    new = admin.agree(page).part("secret")
    assert world.user("lead").check_password(new)


def test_a_confirmation_counts_only_for_the_effects_that_were_shown(world, visit):
    admin = visit("admin")
    page = admin.fill(MEMBERS, {"username": "member", "role": "viewer"})
    set_member(world.tenant("vision"), {"username": "member", "role": "lead"}, actor=COMMAND_LINE)

    again = admin.agree(page)
    assert again.part("asked-again")
    assert ("member is a lead in vision now" in again.part("effects"), role_of("member")) == (True, "lead")
    admin.agree(again)
    assert role_of("member") == "viewer"


def test_only_an_admin_who_is_warned_leaves_a_team_without_a_lead(world, visit):
    lead, admin, api = visit("lead"), visit("admin"), Api(world.token("lead"))
    leave = f"/teams/vision/people/{Membership.objects.get(user__username='lead').pk}/leave/"
    demotion = {"username": "lead", "role": "member"}

    for page in (lead.fill(leave, {}), lead.fill(MEMBERS, demotion)):
        assert "lead is the last lead of vision. Make someone else a lead first." in page.text
    assert api.post("tenants/vision/members/", demotion).problem[:2] == (409, "last_lead")
    assert api.call("DELETE", "tenants/vision/members/lead/").problem[:2] == (409, "last_lead")
    for url, values in ((leave, {}), (MEMBERS, demotion), (f"/admin/people/{world.user('lead').pk}/", {})):
        assert "They are the last lead of vision." in admin.fill(url, values).part("effects")
    assert role_of("lead") == "lead"

    set_member(world.tenant("research"), {"username": "outsider", "role": "lead"}, actor=COMMAND_LINE)
    lead.fill(leave, {})
    assert role_of("lead") is None


def test_a_template_is_replaced_only_when_asked_and_the_typing_survives_either_answer(world, visit):
    member, url = visit("member"), "/jobs/templates/save/"
    job = member.open("/jobs/new/").fields | {"name": "base", "image": "a:1", "env": 'A=<1>\nB="2"', "for_team": ""}
    assert not member.press(url, job).asks
    page = member.press(url, job | {"image": "a:2"})
    assert ("member saved it" in page.part("effects"), JobTemplate.objects.get().spec["image"]) == (True, "a:1")

    back = member.press(url, page.fields | {"go_back": "yes"})
    assert (back.fields["image"], back.fields["env"]) == (["a:2"], [job["env"]])
    member.agree(page)
    saved = JobTemplate.objects.get()
    assert (saved.shared, saved.spec["image"], saved.spec["env"]) == (True, "a:2", {"A": "<1>", "B": '"2"'})


@pytest.mark.parametrize(
    ("budget", "told", "asks"),
    [
        (
            {"budget_hours": 10, "budget_hard": "on"},
            "spent 16 of this hard budget of 10 GPU-hours in h100, so none",
            True,
        ),
        ({"budget_hours": 10}, "so it could not borrow there", True),
        ({"budget_hours": 10, "budget_hard": "on", "budget_window": "1h"}, "spent 8 of this hard budget of 10", False),
    ],
)
def test_a_budget_is_previewed_against_what_is_spent_in_its_window(world, visit, budget, told, asks):
    world.submit(env={"SIMULATED_RUNTIME": "30d"})
    world.run_for(5)
    world.clock.advance(hours=2)
    world.cycle()
    admin = visit("admin")
    values = admin.open(QUOTA).fields | budget

    assert told in admin.press(f"{QUOTA}preview/", values).part("budget")
    [change] = Api(world.token("admin")).post("tenants/vision/quotas/h100/preview/", budget).json["budgets"]
    assert (change["is_spent"], admin.press(QUOTA, values).asks) == (asks, asks)
    assert Quota.objects.filter(budget_hours=10).exists() != asks


@pytest.mark.parametrize(
    ("terms", "told"),
    [
        ({"budget_hours": 10, "budget_hard": True}, "product has spent 16 of this hard budget of 10 GPU-hours"),
        ({"limit": 24}, "It would start nothing until it is back under its limit."),
    ],
)
def test_a_move_under_a_department_that_would_bar_the_teams_jobs_is_asked_about(world, visit, terms, told):
    product = {"name": "product", "kind": "department", "quotas": {"h100": {"guaranteed": 24}}}
    apply_platform({"tenants": [product, {"name": "speech", "parent": "product"}]}, actor=COMMAND_LINE)
    world.submit("neighbour", gpus=8, env={"SIMULATED_RUNTIME": "30d"})
    world.run_for(5)
    world.clock.advance(hours=2)
    world.submit(gpus=8, workers=3, env={"SIMULATED_RUNTIME": "30d"})
    apply_platform({"tenants": [product | {"quotas": {"h100": {"guaranteed": 24, **terms}}}]}, actor=COMMAND_LINE)
    world.cycle()
    admin = visit("admin")

    asked = admin.press("/teams/vision/edit/", admin.open("/teams/vision/edit/").fields | {"parent": "product"})

    assert (asked.asks, told in asked.text) == (True, True)


def test_a_department_whose_last_team_leaves_is_not_said_to_get_a_limit(world, visit):
    apply_platform({"tenants": [{"name": "speech", "parent": None}]}, actor=COMMAND_LINE)
    admin = visit("admin")

    shown = admin.press("/teams/vision/edit/preview/", admin.open("/teams/vision/edit/").fields | {"parent": ""})

    assert "research h100 8 → 0 none 0" in shown.part("quota-changes")


def test_settings_that_hit_running_jobs_list_them_first(world, visit):
    world.submit(name="precious", gpus=8, workers=2, env={"SIMULATED_RUNTIME": "30d"})
    world.run_for(5)
    admin = visit("admin")
    node = Node.objects.get(name=Job.objects.get().attempts.get().nodes[0])
    for url, change in (
        ("/admin/tiers/training/edit/", {"idle_timeout": "10m"}),
        ("/admin/pools/h100/edit/", {"selector": "kubernetes.io/os=linux"}),
        ("/admin/clusters/lab/edit/", {"fleet.nodes": ["3", ""]}),
        (f"/admin/layouts/nodes/{node.pk}/", {"kind": "time", "node": node.name, "preempt": "on"}),
        ("/teams/vision/remove/", None),
    ):
        last = AuditEntry.objects.first().pk
        page = admin.fill(url, change) if change else admin.press(url)
        assert ("precious" in page.part("jobs-hit"), entries_after(last)) == (True, []), (url, page.text)
    assert not LayoutChange.objects.exists()
    assert not admin.fill("/admin/tiers/training/edit/", {"priority": 3}).asks


def test_a_cap_that_the_form_did_not_show_is_not_replaced_unasked(world, visit):
    lead, url = visit("lead"), "/teams/vision/people/cap/"
    lead.fill(url, {"username": "member", "gpus": 4})
    assert "It is 4 now, and would be 8." in lead.fill(url, {"username": "Member", "gpus": 8}).part("effects")
    assert PersonCap.objects.get().gpus == 4
