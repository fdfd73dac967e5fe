"""The preview of the jobs that a maintenance window or a drain will stop."""

from datetime import timedelta

import pytest

from scheduling.models import Cordon, Maintenance, Node
from scheduling.queries.fleet.maintenance import measure_downtime
from tenants.models import Cluster
from tests.support.api_client import Api
from tests.support.scenario import SAVES

FORM = "/admin/maintenance/new/"


def window(scenario, start_h=None, **more):
    def after(hours):
        return (scenario.clock.now + timedelta(hours=hours)).isoformat()

    start = {} if start_h is None else {"starts_at": after(start_h)}
    return {"cluster": "lab", "ends_at": after(48), "reason": "Power", **start, **more}


@pytest.fixture
def busy(make_scenario):
    scenario = make_scenario(nodes=3, per_rack=3, a=(24, 24))
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "1x8", **SAVES)
    scenario.submit("A3", "1x8", time_limit="2h")
    return scenario.at(1).skip_to(60)


def test_the_form_shows_the_jobs_with_the_work_at_risk_and_asks(busy, visit):
    admin = visit("admin")
    asked = admin.press(FORM, window(busy))
    assert asked.asks
    assert asked.part("at-risk").startswith("3 jobs get notice at once. About 1")
    assert "A1 a training 8 GPUs Starts again from nothing" in asked.text
    assert "2 jobs get notice before the start" in admin.press(FORM, window(busy, 3)).part("at-risk")
    assert not Maintenance.objects.exists()
    assert "Maintenance has begun" in admin.agree(asked).text
    assert "GPU-hours of unsaved work" in admin.open("/admin/map/lab/cordon/?at=block-01").part("at-risk")


def test_the_api_previews_the_same_jobs_and_a_dry_run_changes_nothing(busy):
    api = Api(busy.world.token("admin"))

    def lost(answer):
        return {stop["name"]: stop["lost_gpu_hours"] for stop in answer.json["stops"]}

    now = api.post("maintenance/?dry_run=true", window(busy))
    drain = api.post("cordons/?dry_run=true", {"cluster": "lab", "nodes": ["h100"], "reason": "Fan", "drain": True})
    assert lost(now) == lost(drain) == pytest.approx({"A1": 8, "A2": 0, "A3": 8}, abs=0.2)
    assert (now.status, drain.status, Maintenance.objects.count(), Cordon.objects.count()) == (200, 200, 0, 0)
    later = api.post("maintenance/", window(busy, 3))
    assert (later.status, later.json["state"]) == (201, "scheduled")
    assert lost(later) == pytest.approx({"A1": 8 * (4 - busy.job("A1").tier.grace_s / 3600), "A2": 0}, abs=0.2)


def test_in_an_observed_cluster_a_window_is_only_a_notice(busy, visit):
    Cluster.objects.update(mode="observe")
    admin, member = visit("admin"), visit("a-member")
    assert "get notice" not in admin.open(FORM).text
    assert "stops no job and closes no node" in admin.press(FORM, window(busy)).text
    pages = [admin.open(url) for url in ("/", "/admin/fleet/", "/admin/map/lab/", "/admin/map/lab/nodes/node-001/")]
    pages += [member.open(url) for url in ("/", "/maintenance/", f"/jobs/{busy.job('A1').pk}/")]
    for page in pages:
        assert page.status == 200
        for claim in ("has begun", "Under way", "out of service", "node-001 In maintenance", "it gets notice"):
            assert claim not in page.text
    assert Api(busy.world.token("a-member")).get("maintenance/").json["results"][0]["state"] == "notice_only"
    busy.skip_to(50 * 60)
    assert measure_downtime(busy.clock.now).gpu_hours == 0


def test_a_member_lists_every_window_and_can_change_none(make_scenario, visit):
    scenario = make_scenario(nodes=1, a=(8, 8))
    api = Api(scenario.world.token("admin"))
    for day in range(10, 15):
        api.post("maintenance/", window(scenario, 24 * day, ends_at="2999-01-01", reason=f"Day {day}"))
    listed = visit("a-member").open("/maintenance/").part("maintenance")
    assert [day for day in range(10, 15) if f"Day {day} Scheduled" not in listed] == []
    assert "Call off" not in listed


def test_past_downtime_stays_when_the_nodes_have_gone(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 8))
    Api(scenario.world.token("admin")).post("maintenance/", window(scenario))
    scenario.skip_to(60)
    Node.objects.all().delete()
    assert measure_downtime(scenario.time(60)).by_pool == {"h100": pytest.approx(16)}
