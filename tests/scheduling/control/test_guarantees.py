"""Oversized jobs on a live portal, and what admins are shown of jobs that wait inside their guarantee."""

import pytest

from scheduling.queries.alerts.work import overdue_job_alerts
from scheduling.queries.queue.dry_run import dry_run
from tenants.actor import COMMAND_LINE
from tests.support.api_client import Api

BORROWED = "The rest counts as borrowed"


@pytest.mark.parametrize("asks", [{"memory": "1000Gi"}, {"cpu": 126}])
def test_a_guaranteed_job_reclaims_from_a_critical_job_that_takes_a_whole_node(make_scenario, asks):
    scenario = make_scenario(nodes=2, a=(14, 16), b=(2, 16))
    scenario.submit("b1", "1x1", "critical", **asks)
    scenario.at(0.5).submit("b2", "1x1", "critical", **asks)
    scenario.at(1).submit("a1", "1x1")
    scenario.at(6.5)
    assert scenario.notices() == [(1, "b2", "reclaim")]
    assert (scenario.job("a1").state, scenario.attempts("b1")[0].charged_gpus) == ("running", 1)
    assert "more than its GPUs’ share" in scenario.attempts("b2")[0].message
    assert "It has to borrow: with it, b would hold more CPU or memory" in scenario.wait("b2").text


def test_the_owner_of_an_oversized_job_is_told_before_and_while_it_runs(make_scenario, visit):
    scenario = make_scenario(nodes=1, a=(8, 8))
    values = scenario.values("a1", "1x1", memory="500Gi")
    answer = Api(scenario.world.token("a-member")).post("jobs/", values).json["waiting"]["text"]
    assert f"asks for 500 Gi of memory, but the share of its 1 GPU is at most 128 Gi of memory. {BORROWED}" in answer
    assert BORROWED in dry_run(values, actor=scenario.world.actor("a-member")).text
    scenario.at(1).submit("a2", "1x1")
    assert "where the share of its 1 GPU is 128 Gi" in page_of(scenario, visit, "a1").part("oversized")
    assert not page_of(scenario, visit, "a2").part("oversized")
    exposed = visit("a-member").open("/teams/a/").part("exposed")
    assert ("a1" in exposed, "oversized" in exposed, "a2" in exposed) == (True, True, False)


def page_of(scenario, visit, name):
    return visit("a-member").open(f"/jobs/{scenario.job(name).pk}/")


def overdue(scenario):
    return [alert.title for alert in overdue_job_alerts(COMMAND_LINE, scenario.clock.now)]


@pytest.fixture
def fragmented(make_scenario):
    """Team b is inside its guarantee with an immovable job on each of two nodes, so no whole node can be had."""
    scenario = make_scenario(nodes=2, a=(8, 32), b=(8, 16))
    scenario.submit("a0", "1x7", minutes=1)
    scenario.submit("b1", "1x4", "critical")
    scenario.submit("b2", "1x1", "critical")
    return scenario.at(3)


def test_a_job_that_waits_inside_its_guarantee_is_shown_with_its_cause(fragmented, client, visit):
    scenario = fragmented
    scenario.submit("a1", "1x8")
    scenario.submit("a2", "1x8")  # which is beyond the guarantee
    assert overdue(scenario.at(4)) == []
    assert overdue(scenario.at(13, step_s=60)) == ["a1 of a has waited 10 min inside its guarantee in h100."]
    cause = "11 GPUs are free, but at most 7 on one node."
    assert cause in visit("admin").open("/").part("attention")
    assert any(cause in alert["detail"] for alert in Api(scenario.world.token("admin")).get("attention/").json)
    for person, is_shown in (("a-member", True), ("b-member", False)):
        scraped = client.get("/metrics", headers={"Authorization": f"Bearer {scenario.world.token(person)}"}).text
        assert ('fairway_tenant_overdue_jobs{pool="h100",tenant="a"} 1.0' in scraped) == is_shown


def test_one_teams_overdue_jobs_share_a_line_and_hide_no_other_teams(make_scenario, visit):
    scenario = make_scenario(nodes=4, a=(16, 32), b=(4, 32), c=(8, 32))
    scenario.submit("a0", "4x7", minutes=1)
    scenario.submit("b1", "4x1", "critical")
    scenario.skip_to(2).skip_to(3)
    for name in ("a1", "a2", "c1"):
        scenario.submit(name, "1x8")
    assert overdue(scenario.skip_to(4).skip_to(13)) == [
        "Several jobs of a have waited up to 10 min inside its guarantee in h100.",
        "c1 of c has waited 10 min inside its guarantee in h100.",
    ]
    listed = visit("admin").open(next(overdue_job_alerts(COMMAND_LINE, scenario.clock.now)).url).part("attention")
    assert "a1 of a has waited" in listed
    assert "a2 of a has waited" in listed


def test_the_wait_counts_from_when_the_guarantee_came_to_cover_the_job(fragmented):
    scenario = fragmented
    scenario.submit("a1", "1x1", minutes=20)
    scenario.submit("a2", "1x8")
    assert overdue(scenario.at(25, step_s=60)) == []
    assert len(overdue(scenario.at(30, step_s=60))) == 1


def test_a_reclaim_that_takes_one_grace_period_is_no_alert(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8), b=(0, 8))
    scenario.submit("b1", "1x8")
    scenario.at(1).submit("a1", "1x8")
    assert not any(overdue(scenario.at(minute)) for minute in range(2, 7))
    assert scenario.job("a1").state == "running"
