"""Rights from single sign-on lapse, personal tokens expire, and people are warned of both."""

from datetime import timedelta

from tenants.actions.access.members import set_member
from tenants.actions.access.people import issue_password
from tenants.actor import COMMAND_LINE
from tenants.models import Token
from tests.support.api_client import Api
from tests.support.notifications import read_inbox
from tests.support.sso_user import LONG, own_token, sign_in_with_groups, team_token


def test_tokens_are_suspended_when_sso_rights_lapse_and_resume_after_a_sign_in(world, ada, receiver):
    own, team = Api(own_token(world)), Api(team_token(world)[1])
    receiver.hook(world, "ada")
    assert "Fairway-Warning" not in own.get("me/").headers

    world.clock.advance(days=23)
    assert read_inbox(world, "ada")[0] == "Sign in within 7 d to keep your access"
    assert read_inbox(world, "lead") == ["2 reminders of tokens and webhooks that will stop"]
    assert "stops working in 7 d, unless ada signs in" in team.get("me/").headers["Fairway-Warning"]

    world.clock.advance(days=7, seconds=-1)
    assert (own.get("jobs/").status, team.get("jobs/").status) == (200, 200)
    world.clock.advance(seconds=1)
    assert own.get("jobs/").problem == team.get("jobs/").problem == (401, "token_suspended", None)
    assert "Sign in to the portal" in own.get("jobs/").json["detail"]
    assert "its sponsor, ada, has not signed in lately" in team.get("jobs/").json["detail"]
    assert read_inbox(world, "lead") == ["2 tokens and webhooks need a new sponsor"]

    members = Api(world.token("lead")).get("tenants/vision/members/").results
    assert [member["username"] for member in members if member["lapsed"]] == ["ada"]

    sign_in_with_groups("leads")
    assert own.get("me/").json["roles"] == team.get("me/").json["roles"] == {"vision": "lead"}
    assert own.get("webhooks/").results[0]["suspended"] is False


def test_a_manually_assigned_role_outlasts_sso_rights_only_with_a_password(world, ada):
    set_member(world.tenant("speech"), {"username": "ada", "role": "member"}, actor=COMMAND_LINE)
    own = Api(own_token(world))
    world.clock.advance(days=400)
    assert own.get("me/").status == 401
    issue_password({"username": "ada"}, actor=COMMAND_LINE)
    assert own.get("me/").json["roles"] == {"speech": "member"}


def test_an_admin_by_sso_group_cannot_grant_themselves_lasting_access(world, ada):
    sign_in_with_groups("ops")
    own = Api(own_token(world))
    refused = [
        own.post("tenants/speech/members/", {"username": "ada", "role": "lead"}),
        own.post("people/", {"username": "spare", "admin": True}),
        own.post("people/", {"username": "admin"}),
        own.post("people/", {"username": "ada"}),
        own.patch("people/outsider/", {"admin": True}),
        own.patch("people/admin/", {"sso_subject": "s2"}),
    ]
    assert [answer.status for answer in refused] == [403] * len(refused)
    assert own.patch("people/ada/", {"admin": True}).json["admin_by_group"]
    assert own.post("people/", {"username": "newcomer"}).status < 300

    world.clock.advance(days=30)
    assert not world.actor("ada").is_admin
    assert Api(world.token("admin")).post("people/admin/remove/").problem == (409, "last_admin", None)
    issue_password({"username": "ada", "admin": True}, actor=COMMAND_LINE)
    assert world.actor("ada").is_admin


def test_a_personal_token_expires_unless_asked_otherwise_and_warns_first(world, visit):
    member = Api(world.token("member"))
    visit("member").fill("/accounts/tokens/new/", {"name": "page"})
    world.clock.advance(days=1)
    member.post("me/tokens/", {"name": "child", **LONG})
    ends = set(Token.objects.values_list("expires_at", flat=True))
    assert (Token.objects.count(), ends) == (3, {world.clock.now + timedelta(days=89)})

    world.clock.advance(days=82)
    assert read_inbox(world, "member") == ["3 reminders of tokens that expire soon"]
    assert member.get("me/").headers["Fairway-Warning"].startswith("This token expires in 7 d.")
    world.clock.advance(days=7)
    assert member.get("me/").status == 401
