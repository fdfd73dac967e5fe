import re

from tests.support.api_client import JOB, Api


def issue(api, **values):
    made = api("lead").post("tenants/vision/tokens/", {"name": "ci", **values}).json
    return made["id"], Api(made["secret"])


def test_scopes_narrow_a_role(world, api):
    job = world.submit("lead", lease="1h")
    calls = {
        "read": lambda caller: caller.get("usage/"),
        "submit": lambda caller: caller.post(f"jobs/{job.pk}/renew/"),
        "cancel": lambda caller: caller.post(f"jobs/{job.pk}/cancel/"),
        "manage": lambda caller: caller.post("tenants/vision/members/", {"username": "ada", "role": "viewer"}),
    }
    for scope in calls:
        _, caller = issue(api, role="lead", scopes=[scope])
        refusals = {name: call(caller).json.get("code") for name, call in calls.items()}
        assert refusals == dict.fromkeys(calls, "missing_scope") | {scope: None}
        assert caller.get("me/").json["scopes"] == [scope]

    assert issue(api, role="viewer", scopes=["submit"])[1].post("jobs/", JOB).problem[:2] == (403, "forbidden")
    narrow = Api(api("lead").post("me/tokens/", {"name": "a", "scopes": ["manage"]}).json["secret"])
    assert narrow.post("me/tokens/", {"name": "b"}).problem[:2] == (403, "forbidden")
    brief = api("lead").post("me/tokens/", {"name": "a", "expires_in": "1h"}).json
    assert Api(brief["secret"]).post("me/tokens/", {"name": "b"}).json["expires_at"] == brief["expires_at"]


def test_a_tokens_highest_tier_applies_to_every_way_of_setting_a_tier(world, api):
    _, ci = issue(api, role="lead", highest_tier="experiment")
    high, grid = JOB | {"tier": "training", "time_limit": "1h"}, {"grid": {"A": ["1", "2"]}, "max_running": 1}
    own, theirs = ci.post("jobs/", JOB).json, api("lead").post("jobs/", high).json
    live, over = (api("lead").post("sweeps/", {"job": high, **grid}).json["id"] for _ in range(2))
    ci.post(f"sweeps/{over}/cancel/")

    assert own["spec"]["tier"] == "experiment"
    answers = [
        ci.post("jobs/", high),
        ci.post("jobs/?dry_run=true", high),
        ci.post("jobs/bulk/", {"jobs": [JOB, high]}),
        ci.post("sweeps/", {"job": high, **grid}),
        ci.post(f"sweeps/{over}/rerun/"),
        ci.patch(f"sweeps/{live}/", {"max_running": 2}),
        ci.post(f"jobs/{own['id']}/reorder/", {"tier": "training"}),
        ci.post(f"jobs/{theirs['id']}/reorder/", {"front": True}),
        ci.post(f"jobs/{theirs['id']}/extend/", {"time_limit": "2h"}),
    ]
    assert [answer.problem[:2] for answer in answers] == [(403, "tier_too_high")] * len(answers)


def test_both_tokens_work_during_the_overlap_and_then_only_the_new(world, api):
    number, old = issue(api, role="lead", scopes=["read", "manage"], highest_tier="experiment", expires_in="90d")
    path = f"tenants/vision/tokens/{number}/rotate/"
    assert old.post(path).problem[:2] == (403, "forbidden")
    world.clock.advance(days=80)
    before = old.get("me/").json
    new = Api(api("lead").post(path, {"overlap": "1h"}).json["secret"])

    assert new.get("me/").json | {"expires_at": None} == before | {"expires_at": None}
    assert api("lead").post(path).problem[:2] == (409, "already_rotated")
    for span, statuses in (({"minutes": 59}, [200, 200]), ({"days": 89}, [401, 200]), ({"days": 1}, [401, 401])):
        world.clock.advance(**span)
        assert [caller.get("jobs/").status for caller in (old, new)] == statuses


def test_a_lead_creates_and_rotates_a_token_in_the_pages(world, client):
    def shown(response):
        return Api(re.search(r"fw_\w+_\w+", response.text)[0])

    client.force_login(world.user("lead"))
    form = {"name": "ci", "role": "member", "scopes": "submit, read", "highest_tier": "experiment", "expires_in": ""}
    old = shown(client.post("/teams/vision/tokens/new/", form))
    people = client.get("/teams/vision/people/").text
    assert "Read, submit; up to tier experiment" in people

    new = shown(client.post(re.search(r"/tokens/\d+/rotate/", people)[0], {"overlap": "0s", "expires_in": ""}))
    assert (old.get("me/").status, new.get("me/").json["scopes"]) == (401, ["read", "submit"])


def test_a_token_past_its_rate_limit_gets_retry_after(world, api, settings):
    assert settings.FAIRWAY_REQUESTS_A_MINUTE == 6000
    settings.FAIRWAY_REQUESTS_A_MINUTE = 3
    world.clock.now = world.clock.now.replace(second=45)
    member = api("member")
    assert [member.get("me/").status for _ in range(3)] == [200] * 3

    refused = member.get("usage/", headers={"Authorization": f"bearer  {member.token}"})
    assert (refused.problem, refused.headers["Retry-After"]) == ((429, "throttled", None), "15")
    assert api("lead").get("me/").status == 200
    world.clock.advance(seconds=15)
    assert member.get("me/").status == 200
