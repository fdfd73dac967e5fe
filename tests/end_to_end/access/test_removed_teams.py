"""A removed team's name and history go to no new team, and come back only when an admin restores it."""

import pytest
from click.testing import CliRunner

from portal.cli.main import main
from portal.notifications.models import Webhook
from scheduling.actions.jobs.templates import save_template
from scheduling.actions.tenants.lifecycle import remove_tenant
from tenants.actions.team_requests import request_team
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Membership, Tenant, Token
from tests.support.api_client import JOB, Api
from tests.support.notifications import read_inbox
from tests.support.sso_user import sign_in_with_groups, team_token


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")  # so that it is put back afterwards
    return lambda *args, stdin=None: CliRunner().invoke(main, ["admin", *args], stdin, catch_exceptions=False)


@pytest.fixture(autouse=True)
def vision(world, ada, receiver):
    world.submit(), team_token(world), receiver.hook(world)
    save_template({"job": JOB, "shared": True}, actor=world.actor("member"))
    remove_tenant(world.tenant("vision"), actor=world.actor("admin"))
    return world.tenant("vision")


def is_removed():
    return Tenant.objects.removed().filter(name="vision").exists()


def test_removing_a_team_notifies_its_members(world):
    heard = {name: read_inbox(world, name) for name in ("ada", "lead", "viewer", "neighbour", "admin")}
    assert heard == {name: ["vision was removed"] for name in ("ada", "lead", "viewer")} | {
        "neighbour": [],
        "admin": [],
    }


def test_no_other_team_can_take_a_removed_teams_name_or_namespace(world, vision, visit, command):
    api, admin = Api(world.token("admin")), visit("admin")
    asked = request_team({"name": "vision", "reason": "A new one."}, actor=world.actor("outsider"))
    refusals = [
        command("apply", "-", stdin="tenants:\n- {name: vision, members: {outsider: lead}}\n").stderr,
        api.post("tenants/", {"name": "vision"}).json["detail"],
        api.post(f"team-requests/{asked.pk}/approve/").json["detail"],
        admin.fill("/admin/tenants/new/", {"name": "vision"}).problem("name"),
    ]
    assert [text for text in refusals if "fairway admin restore-tenant vision" not in text] == []
    assert api.post("tenants/", {"name": "eyes", "namespace": vision.namespace}).problem == (
        400,
        "invalid",
        "namespace",
    )
    assert api.patch("tenants/vision/", {"description": "New."}).status == 404
    admin.press("/teams/vision/edit/", {"description": "New."})
    reverts = {
        api.post(f"audit/{pk}/revert/").status
        for pk in AuditEntry.objects.filter(tenant=vision).values_list("pk", flat=True)
    }
    sign_in_with_groups("leads")
    assert (reverts, is_removed(), Membership.objects.filter(tenant=vision).count()) == ({409}, True, 0)


def check_restored(world, shown):
    for part in ("its 1 old job", "its 1 shared template", "namespace team-vision", "group leads becomes a lead"):
        assert part in shown
        assert part in AuditEntry.objects.get(action="tenant.restore").note
    vision = world.tenant("vision")
    assert (is_removed(), vision.memberships.count(), vision.quotas.count()) == (False, 0, 0)
    assert (Webhook.objects.count(), Token.objects.live(world.clock.now).filter(tenant=vision).count()) == (0, 0)


def test_a_removed_team_is_listed_and_restored_in_the_pages(world, visit):
    admin = visit("admin")
    assert "vision Team research" in admin.open("/admin/tenants/removed/").part("removed")
    question = admin.press("/teams/vision/restore/")
    assert is_removed()
    admin.agree(question)
    check_restored(world, question.part("effects"))


def test_a_removed_team_is_listed_and_restored_in_the_api(world):
    api = Api(world.token("admin"))
    assert [tenant["name"] for tenant in api.get("removed-tenants/").results] == ["vision"]
    effects = api.get("tenants/vision/restore/").json["effects"]
    assert is_removed()
    assert api.post("tenants/vision/restore/").json["effects"] == effects
    check_restored(world, " ".join(effects))


def test_a_removed_team_is_listed_and_restored_on_the_command_line(world, command):
    assert command("removed-tenants").stdout.splitlines()[1].split()[:4] == [
        "vision",
        "team",
        "research",
        "team-vision",
    ]
    assert (command("restore-tenant", "vision", stdin="n\n").exit_code, is_removed()) == (1, True)
    check_restored(world, command("restore-tenant", "vision", "--yes").stdout)


def test_a_teams_removed_department_must_be_restored_first(world):
    save_tenant(world.tenant("speech"), {"parent": None}, actor=COMMAND_LINE)
    remove_tenant(world.tenant("research"), actor=COMMAND_LINE)
    api = Api(world.token("admin"))
    assert api.post("tenants/vision/restore/").problem == (409, "tenant_removed", None)
    assert "the history of vision" in " ".join(api.post("tenants/research/restore/").json["effects"])
    assert (is_removed(), api.post("tenants/vision/restore/").status) == (True, 200)
