import pytest

from tenants.access import actor_for_token
from tenants.actions.access.members import remove_member
from tenants.actions.access.tokens import create_token, revoke_token
from tenants.actor import Role
from tenants.errors import Forbidden, NotFound
from tenants.models import AuditEntry, Token, User


def team_token(world, by="lead", **values):
    return create_token(world.tenant("vision"), {"name": "ci", **values}, actor=world.actor(by))


def test_a_teams_token_has_one_role_in_one_team_whoever_made_it(world):
    actor = actor_for_token(team_token(world, by="admin")[1])
    assert (actor.is_admin, actor.user_id, actor.roles) == (False, None, {world.tenant("vision").pk: Role.MEMBER})


def test_a_personal_token_follows_its_owners_present_roles(world):
    secret = world.token("member")
    assert actor_for_token(secret) == world.actor("member")

    remove_member(world.tenant("vision"), "member", actor=world.actor("lead"))
    assert actor_for_token(secret).roles == {}

    User.objects.filter(username="member").update(is_active=False)
    assert actor_for_token(secret) is None


def test_the_secret_is_stored_nowhere(world):
    _, secret = team_token(world)
    stored = str([*Token.objects.values(), *AuditEntry.objects.values()])
    assert secret.rpartition("_")[2] not in stored


def test_only_the_exact_secret_authenticates(world):
    token, secret = team_token(world)
    for wrong in ("", "fw_", f"fw_{token.key}_", secret[:-1], secret + "0", secret.upper(), "fw_\0", "fw_\ud800"):
        assert actor_for_token(wrong) is None


def test_a_token_expires(world):
    _, secret = team_token(world, expires_in="1h")
    world.clock.advance(minutes=59)
    assert actor_for_token(secret)
    world.clock.advance(minutes=1)
    assert actor_for_token(secret) is None


def test_only_a_lead_revokes_a_token_and_revoking_is_idempotent(world):
    token, secret = team_token(world)
    with pytest.raises(NotFound):
        revoke_token(token, actor=world.actor("member"))
    assert actor_for_token(secret)

    for _ in range(2):
        revoke_token(token, actor=world.actor("lead"))
    assert actor_for_token(secret) is None
    assert AuditEntry.objects.filter(action="token.revoke").count() == 1


def test_last_use_is_written_once_a_minute_at_most(world):
    _, secret = team_token(world)
    first = world.clock.now
    for seconds, expected in ((0, 0), (30, 0), (31, 61)):
        world.clock.advance(seconds=seconds)
        actor_for_token(secret)
        assert (Token.objects.get().last_used_at - first).seconds == expected


def test_no_token_is_made_by_a_member_by_a_teams_token_or_for_someone_else(world):
    lead_token = actor_for_token(team_token(world, role="lead")[1])
    for owner, actor in (
        (world.tenant("vision"), world.actor("member")),
        (world.tenant("vision"), lead_token),
        (world.user("member"), world.actor("lead")),
        (world.user("member"), world.actor("admin")),
    ):
        with pytest.raises(Forbidden):
            create_token(owner, {"name": "more"}, actor=actor)
