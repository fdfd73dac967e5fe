import pytest

from tenants.access import actor_for_token
from tenants.actions.access.members import set_member
from tenants.actions.access.people import issue_password
from tenants.actions.access.tokens import create_token
from tenants.actions.team_requests import request_team
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import Cluster, TeamRequest, User
from tests.support.api_client import JOB, Api

ROBOTS = {"name": "robots", "description": "Arms.", "reason": "Six of us."}


def team_token(world):
    return create_token(world.tenant("vision"), {"name": "nightly"}, actor=world.actor("lead"))[1]


def test_removing_a_person_ends_their_access_at_once_and_can_be_repeated_for_what_was_kept(world, visit):
    lead, admin, url = visit("lead"), visit("admin"), f"/admin/people/{world.user('lead').pk}/"
    job, anothers = world.submit("lead", name="theirs"), world.submit("member")
    own, made, asked = world.token("lead"), team_token(world), request_team(ROBOTS, actor=world.actor("lead"))

    page = admin.agree(admin.fill(url, {"keep_jobs": "on", "keep_team_tokens": "on"}))
    assert (lead.open("/").status, actor_for_token(own)) == (302, None)
    assert "theirs Waiting" in page.part("jobs")
    assert "nightly" in page.part("team-tokens")
    assert actor_for_token(made).sponsor == "admin"
    assert "has been removed" in admin.fill("/teams/vision/members/", {"username": "lead"}).problem("username")
    assert "has been removed" in admin.fill("/admin/people/password/", {"username": "lead"}).problem("username")

    admin.agree(admin.fill(url, {}))
    admin.press(f"{url}restore/")
    for row in (job, anothers, asked):
        row.refresh_from_db()
    assert (job.state, anothers.state, asked.state) == ("cancelled", "waiting", "withdrawn")
    assert (actor_for_token(own), actor_for_token(made), world.actor("lead").roles) == (None, None, {})


def test_a_job_that_cannot_be_cancelled_does_not_hold_up_a_removal(world):
    job, made, admin = world.submit("lead"), team_token(world), Api(world.token("admin"))
    world.run_for(3)
    Cluster.objects.update(mode="observe")
    assert admin.get("people/lead/holdings/").json["team_tokens"][0]["tenant"] == "vision"
    assert admin.post("people/lead/remove/").json["active"] is False
    assert admin.get("people/lead/holdings/").json == {"job_count": 1, "jobs": [job.pk], "team_tokens": []}
    assert actor_for_token(made) is None
    assert [person["username"] for person in admin.get("people/?active=false").results] == ["lead"]


def test_the_last_admin_stays(world):
    admin = Api(world.token("admin"))
    assert admin.post("people/admin/remove/").problem == (409, "last_admin", None)
    assert admin.call("PATCH", "people/admin/", {"admin": False}).problem == (409, "last_admin", None)
    assert admin.call("PATCH", "people/lead/", {"admin": True}).json["admin"]
    assert admin.post("people/admin/remove/").status == 200
    assert admin.get("me/").status == 401


def test_people_set_and_clear_their_address(world, visit):
    member = visit("member")
    assert member.fill("/accounts/email/", {"email": "a@example.com\nBcc: b@example.com"}).problem("email")
    assert "a@example.com" in member.fill("/accounts/email/", {"email": "a@example.com"}).text
    assert Api(world.token("member")).get("me/email/").json == {"email": "a@example.com"}
    member.fill("/accounts/email/", {"email": ""})
    assert world.user("member").email == ""


def test_anyone_asks_for_a_team_and_leads_it_once_an_admin_approves(world, visit):
    asker, admin = visit("outsider"), visit("admin")
    assert asker.fill("/requests/teams/new/", ROBOTS | {"name": "Robots!"}).problem("name")
    assert "waiting for an admin" in asker.fill("/requests/teams/new/", ROBOTS | {"name": "speech"}).text
    url = f"/requests/teams/{TeamRequest.objects.get().pk}/"
    assert "speech Pending" in admin.open("/requests/").part("team-requests")
    assert "speech" not in visit("lead").open("/requests/").part("team-requests")

    assert "Choose another name" in admin.fill(url, {"decision": "approve"}).problem("name")
    assert admin.fill(url, {"decision": "refuse"}).problem("note") == "Say why."
    admin.fill(url, {"decision": "approve", "name": "robots", "parent": "research"})
    team = world.tenant("robots")
    assert (team.parent.name, team.description, world.actor("outsider").roles) == (
        "research",
        "Arms.",
        {team.pk: "lead"},
    )
    assert "robots was created with outsider as its lead" in asker.open(url).part("decision")


def test_nobody_approves_their_own_team_or_floods_the_inbox(world):
    admin = Api(world.token("admin"))
    pk = admin.post("team-requests/", ROBOTS).json["id"]
    assert admin.post(f"team-requests/{pk}/approve/").problem == (403, "own_request", None)
    assert admin.post("team-requests/", ROBOTS).problem == (409, "already_asked", "name")
    assert [admin.post("team-requests/", ROBOTS | {"name": f"t{n}"}).status for n in range(5)] == [201] * 4 + [409]
    assert Api(team_token(world)).post("team-requests/", ROBOTS).status == 403


def test_the_command_line_cannot_demote_the_last_admin(world):
    with pytest.raises(Conflict, match="last admin"):
        issue_password({"username": "admin", "admin": False}, actor=COMMAND_LINE)


def test_the_last_admin_cannot_disconnect_the_identity_that_makes_them_one(world, settings):
    settings.FAIRWAY_OIDC_ISSUER = issuer = "https://id.example.com"
    User.objects.filter(username="admin").update(admin_by_group=True, sso_issuer=issuer, sso_subject="s1")
    answer = Api(world.token("admin")).call("PATCH", "people/admin/", {"sso_subject": ""})
    assert answer.problem == (409, "last_admin", None)


def test_removing_a_departments_lead_revokes_the_tokens_that_they_made_in_its_teams(world, visit):
    head = set_member(world.tenant("research"), {"username": "outsider", "role": "lead"}, actor=COMMAND_LINE)
    secret = create_token(world.tenant("vision"), {"name": "nightly"}, actor=world.actor("outsider"))[1]
    admin, url = visit("admin"), f"/teams/research/people/{head.pk}/leave/"
    assert "nightly" in admin.open(url).text
    admin.agree(admin.fill(url, {"revoke_tokens": "on"}))
    assert actor_for_token(secret) is None


def test_a_sweep_is_not_rerun_in_the_name_of_someone_who_has_gone(world):
    world.cycle()
    admin, sweep = Api(world.token("admin")), {"job": JOB, "grid": {"A": [1, 2]}, "max_running": 1}
    pk = Api(world.token("member")).post("sweeps/", sweep).json["id"]
    admin.post("people/member/remove/")
    assert admin.post(f"sweeps/{pk}/rerun/").problem == (409, "owner_gone", None)
    assert admin.get("people/member/holdings/").json["job_count"] == 0
