from tests.support.api_client import Api

MEMBERS, TOKENS = "tenants/vision/members/", "tenants/vision/tokens/"


def test_a_lead_adds_promotes_and_removes_a_member(api):
    lead = api("lead")
    for role in ("viewer", "lead"):
        member = {"username": "ann.lee@example.com", "role": role}
        assert (
            lead.post(MEMBERS, member).json
            == lead.get(f"{MEMBERS}ann.lee@example.com/").json
            == member | {"lapsed": False}
        )

    assert lead.delete(f"{MEMBERS}ann.lee@example.com/").status == 204
    assert [member["username"] for member in lead.get(MEMBERS).results] == ["lead", "member", "viewer"]


def test_a_token_is_shown_once_and_works_until_it_is_revoked(api):
    made = api("lead").post(TOKENS, {"name": "ci", "expires_in": "30d"})
    ci = Api(made.json["secret"])

    assert (made.status, made.headers["Cache-Control"]) == (201, "no-store")
    assert ci.get("me/").json.items() >= {"name": "ci (token)", "admin": False, "roles": {"vision": "member"}}.items()
    assert ci.token.encode() not in api("lead").get(TOKENS).body

    assert api("lead").delete(f"{TOKENS}{made.json['id']}/").status == 204
    assert ci.get("me/").status == 401
    assert api("lead").get(TOKENS).results[0]["revoked_at"]


def test_a_teams_tokens_are_for_its_leads(api):
    assert api("member").get(TOKENS).problem == (403, "forbidden", None)


def test_a_token_is_not_reached_through_another_tenants_path(api):
    theirs = api("admin").post("tenants/speech/tokens/", {"name": "ci"}).json
    assert api("lead").delete(f"{TOKENS}{theirs['id']}/").problem == (404, "not_found", None)
