"""What happens to a team's tokens and webhooks when their sponsor leaves, and what a token without one can grant."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.actions.tenants.people import remove_person
from tenants.actions.access.accounts import restore_person
from tenants.actions.access.members import remove_member, set_member
from tenants.actions.access.tokens import revoke_token, rotate_token, take_over_token
from tenants.actions.platform_file import export_platform
from tenants.actor import COMMAND_LINE
from tenants.models import Token
from tests.support.api_client import JOB, Api
from tests.support.notifications import deliver_all, read_inbox
from tests.support.sso_user import own_token, sign_in_with_groups, team_token

MEMBERS = "tenants/vision/members/"


def test_another_lead_takes_over_what_a_leaver_sponsored(world, ada, visit, receiver):
    (token, secret), webhook, lead = team_token(world), receiver.hook(world, "ada"), visit("lead")
    ci = Api(secret)
    sign_in_with_groups()
    assert read_inbox(world, "lead") == ["2 tokens and webhooks need a new sponsor"]
    assert "ci Suspended" in lead.open("/teams/vision/people/").part("tokens")
    assert "Its sponsor, ada, no longer has the role" in lead.open("/teams/vision/webhooks/").part("webhooks")

    assert "ada has seen it" in lead.press(f"/tokens/{token.pk}/take-over/").part("effects")
    assert ci.get("me/").status == 401
    lead.confirm(f"/tokens/{token.pk}/take-over/")
    lead.confirm(f"/notifications/webhooks/{webhook.pk}/take-over/")
    assert ci.post("jobs/", JOB).status == 201
    assert ci.post(f"webhooks/{webhook.pk}/test/").status == 202
    deliver_all()
    assert b"A test from Fairway" in receiver.posts[-1][2]
    assert "ci (token) for lead" in lead.open("/audit/").text
    assert ci.post(MEMBERS, {"username": "ada", "role": "viewer"}).status == 403


def test_a_lead_is_shown_which_tokens_a_removal_stops_and_can_keep_them(world, ada, visit):
    ci, lead = Api(team_token(world)[1]), visit("lead")
    url = f"/teams/vision/people/{ada.memberships.get().pk}/leave/"
    assert "The tokens that would stop: ci." in lead.open(url).text
    lead.fill(url, {"take_over_tokens": "on"})
    assert (world.actor("ada").roles, ci.get("me/").json["roles"]) == ({}, {"vision": "lead"})


def test_removing_a_person_shows_and_can_keep_the_tokens_that_they_took_over(world, ada, visit):
    token, secret = team_token(world, "lead")
    take_over_token(token, actor=world.actor("ada"))
    admin, url = visit("admin"), f"/admin/people/{ada.pk}/"
    assert "stop until a lead takes them over: ci." in admin.fill(url, {}).part("effects")
    admin.agree(admin.fill(url, {"keep_team_tokens": "on"}))
    assert (world.user("ada").is_active, Api(secret).get("me/").status) == (False, 200)


def test_a_sponsor_costs_two_queries_however_long_the_list(world, ada, receiver):
    def queries(api, path):
        api.get(path)  # which notes the token's use
        with CaptureQueriesContext(connection) as made:
            assert api.get(path).status == 200
        return len(made)

    ci, unsponsored = Api(team_token(world)[1]), Api(team_token(world, by="")[1])
    assert queries(ci, "tiers/") == queries(unsponsored, "tiers/") + 2
    counts = []
    for _ in range(2):
        team_token(world), receiver.hook(world, "ada")
        counts.append([queries(ci, path) for path in ("tenants/vision/tokens/", "webhooks/")])
    assert counts[0] == counts[1]


def test_rotating_a_suspended_token_leaves_the_old_secret_useless(world, ada):
    token, old = team_token(world)
    sign_in_with_groups()
    new = Api(world.token("lead")).post(f"tenants/vision/tokens/{token.pk}/rotate/").json
    assert (new["sponsor"], Api(new["secret"]).get("me/").status, Api(old).get("me/").status) == ("lead", 200, 401)


def test_a_token_has_no_higher_role_than_its_sponsor(world, ada):
    ci = Api(team_token(world)[1])
    set_member(world.tenant("vision"), {"username": "ada", "role": "member"}, actor=world.actor("lead"))
    sign_in_with_groups()
    assert (ci.post("jobs/", JOB).status, ci.delete(f"{MEMBERS}viewer/").status) == (201, 403)


def test_admins_are_told_when_no_lead_is_left(world, ada):
    team_token(world)
    remove_member(world.tenant("vision"), "lead", actor=COMMAND_LINE)
    sign_in_with_groups()
    assert read_inbox(world, "admin") == ["Token ci needs a new sponsor"]


def test_a_lead_by_group_gets_no_lasting_role_from_any_token(world, ada):
    own = Api(own_token(world))
    child = Api(own.post("me/tokens/", {"name": "child"}).json["secret"])
    grandchild = Api(child.post("tenants/vision/tokens/", {"name": "ci", "role": "lead"}).json["secret"])
    shared = [Api(team_token(world, by=maker)[1]) for maker in ("lead", "")]
    herself = {"username": "ada", "role": "lead"}
    assert [api.post(MEMBERS, herself).status for api in (own, child, grandchild, *shared)] == [403] * 5
    assert (shared[0].delete(f"{MEMBERS}ada/").status, shared[0].post(MEMBERS, herself).status) == (204, 403)


def test_roles_and_webhooks_from_a_token_with_no_sponsor_end_with_its_last_successor(world, receiver):
    token, secret = team_token(world, by="")
    receiver.hook(world)
    for username in ("outsider", "viewer", "neighbour"):
        assert Api(secret).post(MEMBERS, {"username": username, "role": "lead"}).status == 200
    made = Api(secret).post("webhooks/", {"name": "ci", "url": f"{receiver.origin}/a", "tenant": "vision"}).json
    assert Api(world.token("outsider")).post(MEMBERS, {"username": "outsider", "role": "lead"}).status == 403
    set_member(world.tenant("vision"), {"username": "neighbour", "role": "lead"}, actor=world.actor("lead"))
    exported = next(each for each in export_platform(actor=COMMAND_LINE)["tenants"] if each["name"] == "vision")
    assert ("outsider" in exported["members"], exported["members"]["viewer"]) == (False, "viewer")

    def state():
        roles = [world.actor(name).roles.get(token.tenant_id) for name in ("outsider", "viewer", "neighbour")]
        return *roles, Api(world.token("lead")).get(f"webhooks/{made['id']}/").json["suspended"]

    successor, _ = rotate_token(token, {"overlap": "0s"}, actor=COMMAND_LINE)
    assert state() == ("lead", "lead", "lead", False)
    revoke_token(successor, actor=COMMAND_LINE)
    assert state() == (None, "viewer", "lead", True)


def test_a_restored_person_gets_back_no_token_and_no_webhook(world, ada, receiver):
    own, admin = Api(own_token(world)), world.actor("admin")
    team_token(world), receiver.hook(world, "ada"), receiver.hook(world, "ada", tenant=None)
    restore_person(remove_person(ada, {}, actor=admin), actor=admin)
    sign_in_with_groups("leads")
    assert (own.get("me/").status, Token.objects.live(world.clock.now).count()) == (401, 0)
    webhooks = Api(own_token(world)).get("webhooks/").results
    assert [(webhook["tenant"], webhook["suspended"]) for webhook in webhooks] == [("vision", True)]
