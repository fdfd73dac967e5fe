import pytest

from tenants.actions.access.members import remove_member, set_member
from tenants.actions.access.people import issue_password
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.errors import Forbidden, NotFound
from tenants.models import Quota, Tenant


def give(world, username, role, tenant):
    set_member(world.tenant(tenant), {"username": username, "role": role}, actor=COMMAND_LINE)


def roles(world, username):
    return {Tenant.objects.get(pk=pk).name: role for pk, role in world.actor(username).roles.items()}


def test_a_role_in_a_department_holds_all_the_way_down(world):
    save_tenant(None, {"name": "company", "kind": "department"}, actor=COMMAND_LINE)
    save_tenant(world.tenant("research"), {"parent": "company"}, actor=COMMAND_LINE)
    give(world, "head", "lead", "company")

    assert roles(world, "head") == dict.fromkeys(["company", "research", "vision", "speech"], "lead")


def test_a_role_in_a_team_reaches_neither_up_nor_across(world):
    assert roles(world, "lead") == {"vision": "lead"}


def test_the_higher_of_an_own_and_an_inherited_role_holds(world):
    give(world, "lead", "member", "research")
    give(world, "viewer", "member", "research")

    assert roles(world, "lead") == {"research": "member", "vision": "lead", "speech": "member"}
    assert roles(world, "viewer")["vision"] == "member"


def test_a_team_that_moves_away_leaves_its_departments_roles_behind(world):
    give(world, "head", "lead", "research")
    save_tenant(world.tenant("vision"), {"parent": None}, actor=COMMAND_LINE)
    assert "vision" not in roles(world, "head")


@pytest.mark.parametrize(("who", "seen"), [("outsider", []), ("viewer", ["vision"]), ("admin", ["speech", "vision"])])
def test_rows_are_visible_to_their_tenants_people_and_to_admins(world, who, seen):
    assert sorted(quota.tenant.name for quota in Quota.objects.visible_to(world.actor(who))) == seen


@pytest.mark.parametrize(("who", "refusal"), [("member", Forbidden), ("neighbour", NotFound)])
def test_only_a_lead_changes_members(world, who, refusal):
    with pytest.raises(refusal):
        set_member(world.tenant("vision"), {"username": who, "role": "lead"}, actor=world.actor(who))
    with pytest.raises(refusal):
        remove_member(world.tenant("vision"), "viewer", actor=world.actor(who))


def test_a_new_member_cannot_sign_in_until_an_admin_issues_a_password(world):
    give(world, "ann", "member", "vision")
    assert not world.user("ann").has_usable_password()
    with pytest.raises(Forbidden):
        issue_password({"username": "ann"}, actor=world.actor("lead"))

    _, password = issue_password({"username": "ann"}, actor=world.actor("admin"))
    assert world.user("ann").check_password(password)
    assert not world.actor("ann").is_admin


def test_an_admin_keeps_their_rights_through_a_new_password_and_cannot_drop_them(world):
    issue_password({"username": "admin"}, actor=COMMAND_LINE)
    with pytest.raises(Forbidden):
        issue_password({"username": "admin", "admin": False}, actor=world.actor("admin"))
    assert world.actor("admin").is_admin
