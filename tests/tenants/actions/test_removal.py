import pytest

from scheduling.actions.tenants.lifecycle import remove_tenant, restore_tenant
from tenants.access import actor_for_token
from tenants.actions.access.members import set_member
from tenants.actions.access.tokens import create_token
from tenants.actions.platform_file import apply_platform, export_platform
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.queries.effective_quotas import get_effective_quotas
from tests.support.world import PLATFORM


def test_a_removed_team_keeps_its_history_and_nothing_else(world, visit):
    vision, lead, admin = world.tenant("vision"), world.actor("lead"), world.actor("admin")
    running, waiting = world.submit(), world.submit(workers=4)
    world.run_for(3)
    asked = {"pool": "h100", "guaranteed": 2, "reason": "More"}
    approve_request(request_quota(vision, asked | {"starts_at": "2099-01-01T00:00Z"}, actor=lead), {}, actor=admin)
    pending, secret = request_quota(vision, asked, actor=lead), create_token(vision, {"name": "ci"}, actor=lead)[1]

    assert "Removed vision" in visit("admin").confirm("/teams/vision/remove/").text
    world.run_for(3)
    for row in (running, waiting, pending):
        row.refresh_from_db()
    assert (running.state, waiting.state, pending.state) == ("cancelled", "cancelled", "withdrawn")
    assert (actor_for_token(secret), world.actor("lead").roles) == (None, {})
    assert not any(key[0] == vision.pk for key in get_effective_quotas(world.clock.now.replace(year=2100, day=1)))
    assert "vision" not in [tenant["name"] for tenant in export_platform(actor=admin)["tenants"]]
    assert "Its history stays" in visit("admin").open("/teams/vision/").text
    assert running.attempts.get().held_seconds(world.clock.now) > 0

    with pytest.raises(Conflict, match="has been removed"):
        set_quota(vision, world.pool(), {"guaranteed": 1}, actor=admin)
    with pytest.raises(Conflict, match="has been removed"):
        set_member(vision, {"username": "lead", "role": "lead"}, actor=admin)
    restore_tenant(vision, actor=admin)
    apply_platform(PLATFORM, actor=COMMAND_LINE)
    assert world.submit().tenant == vision


def test_a_department_is_removed_only_after_its_teams(world):
    with pytest.raises(Conflict, match="still holds speech"):
        remove_tenant(world.tenant("research"), actor=COMMAND_LINE)
    for name in ("vision", "speech", "research", "research"):
        remove_tenant(world.tenant(name), actor=COMMAND_LINE)
    assert export_platform(actor=COMMAND_LINE)["tenants"] == []
