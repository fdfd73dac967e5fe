"""A role that a group gives never turns into one that outlives the group."""

import pytest

from tenants.actions.access.groups import apply_groups
from tenants.actions.access.members import set_member
from tenants.actions.tenants import save_tenant
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.api_client import Api


@pytest.fixture
def join(world):
    """Puts `viewer`, who is a viewer of vision by hand, in these groups."""
    for name in ("vision", "research"):
        save_tenant(world.tenant(name), {"sso_groups": [{"group": name, "role": "lead"}]}, actor=COMMAND_LINE)

    def groups(*names):
        user = world.user("viewer")
        user.sso_groups = list(names)
        user.save()
        apply_groups(user, actor=COMMAND_LINE)

    return groups


def roles(world):
    return {each.tenant.name: (each.hand_role, each.group_role) for each in world.user("viewer").memberships.all()}


def test_a_lead_by_group_cannot_give_themselves_the_role_by_hand(world, join):
    api = Api(world.token("viewer"))
    for group in ("vision", "research"):
        join(group)
        assert api.post("tenants/vision/members/", {"username": "viewer", "role": "lead"}).status == 403
        assert api.post("tenants/speech/members/", {"username": "viewer", "role": "viewer"}).status in (403, 404)
        assert api.post("tenants/vision/members/", {"username": "outsider", "role": "lead"}).status < 300
    join()
    assert roles(world) == {"vision": ("viewer", "")}


def test_a_revert_restores_only_what_was_given_by_hand(world, join):
    api = Api(world.token("admin"))

    def revert():
        return api.post(f"audit/{AuditEntry.objects.filter(action__startswith='member.').first().pk}/revert/")

    join("vision")
    join()
    assert revert().problem == (409, "irreversible", None)

    join("vision")
    api.delete("tenants/vision/members/viewer/")
    assert (revert().status, roles(world)) == (200, {"vision": ("viewer", "")})

    join("research")
    set_member(world.tenant("research"), {"username": "viewer", "role": "member"}, actor=COMMAND_LINE)
    assert (revert().status, roles(world)["research"]) == (200, ("", "lead"))
    api.delete("tenants/research/members/viewer/")
    assert revert().problem == (409, "irreversible", None)
