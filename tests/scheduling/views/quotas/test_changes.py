"""Previewing, moving and reverting changes to quotas."""

from tenants.actions.platform_file import apply_platform
from tenants.actions.tenants import set_quota
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry, Tier
from tests.support.api_client import Api
from tests.support.quota_requests import MOVE, approve, ask, latest_audit_id, quota_at, quotas
from tests.support.scenario import SAVES


def full(make_scenario):
    scenario = make_scenario(nodes=3, a=(16, 16), b=(8, 8))
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "1x8", **SAVES)
    return scenario.skip_to(30)


def test_an_edit_and_a_removal_preview_the_jobs_that_they_expose_and_change_nothing(make_scenario, visit):
    scenario, admin, url = full(make_scenario), visit("admin"), "/teams/a/quotas/h100/"
    fields, entries = admin.open(url).fields, AuditEntry.objects.count()

    page = admin.press(f"{url}preview/", fields | {"guaranteed": "8"})
    assert "2 running jobs could be reclaimed." in page.part("exposure")
    assert "A2 a 8 – Likely A1 a 8" in page.part("exposed")
    assert "exposes no running job" in admin.press(f"{url}preview/", fields | {"limit": "24"}).text
    assert "but it has 24" in admin.press(f"{url}preview/", fields | {"guaranteed": "17", "limit": "17"}).text
    assert "16 → 0" in admin.press(f"{url}remove/").part("quota-changes")
    exposed = Api(scenario.world.token("admin")).post("tenants/a/quotas/h100/preview-removal/").json["exposed"]
    assert [(job["name"], job["likely"]) for job in exposed] == [("A2", True), ("A1", True)]
    assert (quotas()["a"], AuditEntry.objects.count()) == ([16, 16], entries + 1)  # the token


def test_a_move_that_waits_stops_nothing_until_the_taker_reclaims_and_that_is_recorded(make_scenario, visit):
    scenario = full(make_scenario)
    admin = visit("admin")
    admin.agree(admin.fill("/admin/quota-moves/new/", MOVE | {"note": "For the launch."}))
    scenario.settle()
    assert (quotas(), scenario.notices()) == ({"a": [8, 8], "b": [16, 16]}, [])
    assert "8 moved from a to b. For the launch." in visit("a-lead").open("/audit/").text

    scenario.submit("B1", "2x8")
    scenario.change("a", {"guaranteed": 1})
    url = f"/jobs/{scenario.job('A2').pk}/"
    ours, theirs = (
        "a held 16 GPUs with 8 guaranteed and a limit of 8",
        "b, which claimed, held 0 GPUs with 16 guaranteed",
    )
    assert [text in visit("admin").open(url).text for text in (ours, theirs)] == [True, True]
    assert [text in visit("a-member").open(url).text for text in (ours, theirs)] == [True, False]
    grounds = Api(scenario.world.token("a-member")).get(url[1:]).json["attempts"][0]["grounds"]
    assert grounds == [{"side": "victim", "tenant": "a", "used": 16, "guaranteed": 8, "limit": 8}]


def test_a_move_that_drains_gives_notice_to_the_cheapest_jobs_that_cover_it(make_scenario):
    scenario = full(make_scenario)
    api, drain = Api(scenario.world.token("admin")), MOVE | {"running_jobs": "drain"}
    assert api.post("quota-moves/?dry_run=true", drain).json["drained"] == [scenario.job("A2").pk]
    assert (quotas()["a"], scenario.notices()) == ([16, 16], [])
    assert api.post("quota-moves/", drain | {"gpus": 17}).problem == (409, "not_enough_quota", "gpus")
    assert api.post("quota-moves/", drain | {"taker": "a"}).problem == (400, "invalid", "taker")

    api.post("quota-moves/", drain)
    scenario.report("A2", "/ckpt/1")
    scenario.skip_to(32).skip_to(33)
    assert scenario.notices() == [(30, "A2", "drained")]
    assert (scenario.job("A2").state, scenario.job("A2").failures, scenario.attempts("A2")[0].lost_s) == (
        "waiting",
        0,
        0,
    )


def test_a_move_carries_departments_along_and_is_reverted_whole(world):
    department = {"name": "research", "quotas": {"h100": {"guaranteed": 24}}}
    apply_platform({"tenants": [department, {"name": "robots"}]}, actor=COMMAND_LINE)
    api, before = Api(world.token("admin")), quotas()
    api.post("quota-moves/", MOVE | {"giver": "speech", "taker": "robots"})
    assert quotas() == before | {"research": [16, None], "speech": [8, 24], "robots": [8, 8]}
    assert api.post(f"audit/{latest_audit_id('quota.move')}/revert/").status == 200
    assert quotas() == before


def test_a_revert_is_previewed_made_once_and_refused_if_the_value_has_changed_since(world, visit):
    admin = visit("admin")

    def edit(**values):
        set_quota(world.tenant("vision"), world.pool(), values, actor=COMMAND_LINE)
        return f"/audit/{latest_audit_id('quota.update')}/revert/"

    first, second = edit(guaranteed=10), edit(guaranteed=12)
    edit(limit=20)
    assert admin.press(first).part("refusal").endswith("changed since: guaranteed is 12, not 10.")
    assert "12 → 10" in admin.press(second).part("quota-changes")
    assert quotas()["vision"] == [12, 20]
    assert "Reverted" in admin.confirm(second).part(f"entry-{second.split('/')[2]}")
    assert quotas()["vision"] == [10, 20]
    edit(guaranteed=12)
    assert "admin has reverted this already" in admin.press(second).part("refusal")

    lowered = edit(guaranteed=0)
    approve(world, ask(world, 16))
    assert "but it has 32" in admin.press(lowered).part("refusal")


def test_each_kind_of_change_is_reverted_or_refused_with_its_cause(world):
    api = Api(world.token("admin"))

    def revert(action):
        return api.post(f"audit/{latest_audit_id(action)}/revert/")

    approve(world, ask(world, 4))
    assert revert("request.approve").json["quotas"][-1]["new"]["guaranteed"] == 8
    assert quota_at(world) == (8, 32)
    approve(world, ask(world, 4, start=60))
    revert("request.approve")
    assert quota_at(world, 90) == (8, 32)
    approve(world, ask(world, 4, end=1))
    world.clock.advance(minutes=2)
    assert revert("request.approve").problem == (409, "grant_ended", None)

    api.patch("tiers/training/", {"grace": "9m"})
    api.delete("tenants/vision/quotas/h100/")
    api.delete("tenants/vision/members/viewer/")
    api.patch("tenants/speech/", {"parent": None, "memory_limit": "1Ti"})
    assert {revert(action).status for action in ("tier.update", "quota.remove", "member.remove", "tenant.update")} == {
        200
    }
    assert (Tier.objects.get(name="training").grace_s, quotas()["vision"]) == (300, [8, 32])
    assert world.actor("viewer").tenant_ids() == [world.tenant("vision").pk]
    assert (world.tenant("speech").parent.name, world.tenant("speech").memory_limit_bytes) == ("research", None)
    assert {revert(action).problem[1] for action in ("token.create", "audit.revert", "tenant.create")} == {
        "irreversible"
    }


def test_the_audit_log_filters_by_day_and_can_leave_out_jobs(world, visit):
    world.submit()
    admin, today = visit("admin"), world.clock.now.date()
    assert "job.submit" in admin.open(f"/audit/?from={today}&until={today}").text
    assert "job.submit" not in admin.open("/audit/?subject=all+but+jobs").text
    assert not any("job.submit" in admin.open(f"/audit/?{q}").text for q in ("from=9999-12-31", "until=0001-01-01"))
