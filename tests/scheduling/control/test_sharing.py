"""The sharing rules that an admin sets, from the platform file to what runs."""

import pytest

from scheduling.actions.jobs.rules import NeverFits
from scheduling.control.tenants.tenancy import load_desired_tenancy
from scheduling.queries.queue.dry_run import dry_run
from tenants.errors import Invalid
from tests.support.pages.reading import Visitor
from tests.support.scenario import SAVES, VOLUME

HOUR = 60


def test_spare_gpus_go_to_the_team_that_has_used_less_lately(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(0, 8))
    scenario.submit("A1", "1x8", minutes=24 * HOUR)
    scenario.submit("A2", "1x8")
    scenario.skip_to(10).submit("B1", "1x8")

    scenario.skip_to(24 * HOUR)

    assert scenario.quota_usage("a").consumption.past_use == 4  # half of 8 GPUs, after one half-life
    assert (scenario.job("B1").state, scenario.job("A2").state) == ("running", "waiting")


def test_work_lost_to_a_preemption_does_not_count_in_its_teams_past_use(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8), b=(0, 8))
    scenario.submit("B1", "1x8", **VOLUME)
    scenario.skip_to(HOUR).report("B1", "/ckpt/1")
    scenario.skip_to(3 * HOUR).submit("A1", "1x8")

    assert scenario.at(3 * HOUR + 4).quota_usage("b").consumption.spent_hours == 8


@pytest.mark.parametrize("amount", [{"budget_hours": 32}, {"budget_percent": 20}])
def test_past_a_soft_budget_a_team_keeps_its_guarantee_and_cannot_borrow_until_the_window_rolls_on(
    make_scenario, amount
):
    scenario = make_scenario(nodes=2, a={"guaranteed": 4, "budget_window": "10h", **amount})
    scenario.submit("A1", "2x8", minutes=2 * HOUR)
    scenario.skip_to(2 * HOUR).submit("A2", "1x4", minutes=1)
    scenario.submit("A3", "1x8")
    assert (scenario.job("A2").state, scenario.wait("A3").code) == ("running", "budget")

    assert scenario.skip_to(10 * HOUR).job("A3").state == "waiting"
    assert scenario.skip_to(10 * HOUR + 2).job("A3").state == "running"


def test_past_a_hard_budget_nothing_starts_and_the_team_is_told(make_scenario, client):
    scenario = make_scenario(nodes=2, a={"guaranteed": 16, "budget_hours": 8, "budget_hard": True})
    scenario.submit("A1", "1x8")
    scenario.skip_to(HOUR).submit("A2", "1x1")

    assert (scenario.job("A1").state, scenario.wait("A2").code) == ("running", "budget")
    client.force_login(scenario.world.user("a-member"))
    assert "has spent its budget in h100, so it cannot start jobs" in Visitor(client).open("/").text
    assert "8 of 8 GPU-hours in h100, over the last 7 d" in Visitor(client).open("/teams/a/").part("budget-h100")


def test_past_a_hard_budget_running_jobs_give_way_and_lost_work_does_not_bring_it_back(make_scenario, client):
    scenario = make_scenario(nodes=1, a={"guaranteed": 8, "budget_hours": 8, "budget_hard": True}, b=(0, 8))
    scenario.submit("A1", "1x8", "critical")
    scenario.skip_to(2 * HOUR)
    client.force_login(scenario.world.user("a-member"))
    page = Visitor(client).open("/teams/a/")
    assert "a has no guarantee in h100 for now, because it has spent its hard budget" in page.part("over-budget-h100")
    assert "A1" in page.part("exposed")

    scenario.submit("B1", "1x8")
    assert scenario.at(2 * HOUR + 10, step_s=60).notices() == [(2 * HOUR, "A1", "budget")]
    assert (scenario.job("B1").state, scenario.wait("A1").code) == ("running", "budget")
    assert scenario.attempts("A1")[0].lost_s > 3600
    assert scenario.quota_usage("a").consumption.spent_hours >= 16
    assert (
        "past a hard budget its team has no guarantee" in Visitor(client).open(f"/jobs/{scenario.job('A1').pk}/").text
    )


def test_the_cluster_lends_the_gpus_of_a_team_that_is_past_a_hard_budget(make_scenario):
    scenario = make_scenario(nodes=1, a={"guaranteed": 8, "lend_limit": 0, "budget_hours": 8, "budget_hard": True})
    scenario.submit("A1", "1x8")

    def lend_limit():
        (team,) = load_desired_tenancy(scenario.world.pool().cluster, scenario.clock.now).tenants
        return team.shares["h100"].lend_limit

    assert lend_limit() == 0
    scenario.skip_to(2 * HOUR)
    assert lend_limit() is None


def test_a_person_goes_ahead_of_a_teammates_backlog(make_scenario, client):
    scenario = make_scenario(nodes=1, a=(8, 8))
    for number in range(4):
        scenario.submit(f"A{number}", "1x8", minutes=5 * HOUR)
    scenario.skip_to(4.5 * HOUR).submit("A-lead", "1x8", by="lead", minutes=10)

    assert (scenario.wait("A-lead").position, scenario.wait("A1").position) == (1, 2)
    assert scenario.skip_to(5 * HOUR + 1).job("A-lead").state == "running"
    client.force_login(scenario.world.user("a-member"))
    assert "Past use" in Visitor(client).open("/teams/a/").part("people")
    past_use = scenario.quota_usage("a").consumption.by_person
    assert past_use == {"a-member": pytest.approx(8 * (1 - 0.5 ** (5 / 24)), rel=0.01)}


def test_a_departments_budget_binds_all_its_teams(make_scenario):
    scenario = make_scenario(nodes=2, a=(0, 16), b=(0, 16))
    scenario.change("lab", {"budget_hours": 8}, kind="department")
    for team in "ab":
        scenario.change(team, parent="lab")
    scenario.submit("A1", "1x8", minutes=HOUR)
    scenario.skip_to(HOUR).submit("B1", "1x1")

    assert scenario.wait("B1").text.startswith("lab has spent its GPU-hour budget")


@pytest.mark.parametrize(
    ("quota", "field"),
    [
        ({"budget_hours": 1, "budget_percent": 1}, "budget_percent"),
        ({"budget_percent": 101}, "budget_percent"),
        ({"budget_hours": "nan"}, "budget_hours"),
        ({"budget_hours": -1}, "budget_hours"),
        ({"budget_window": "5m"}, "budget_window"),
    ],
)
def test_an_invalid_budget_is_refused(make_scenario, quota, field):
    with pytest.raises(Invalid) as refusal:
        make_scenario(nodes=1, a=quota)
    assert list(refusal.value.problems) == [f"tenants.0.quotas.h100.{field}"]


def test_one_person_cannot_take_more_than_the_cap(make_scenario):
    scenario = make_scenario(nodes=3, a=(24, 24))
    scenario.change("a", person_limit=8)
    scenario.submit("A1", "1x8")
    scenario.submit("A2", "1x1")
    scenario.submit("A3", "1x8", by="lead")

    assert (scenario.wait("A2").code, scenario.job("A3").state) == ("person_limit", "running")
    with pytest.raises(NeverFits, match="the cap per person in a is 8"):
        scenario.submit("A4", "2x8")


@pytest.mark.parametrize(("resource", "cap", "each"), [("cpu", 40, 32), ("memory", "300Gi", "256Gi")])
def test_cpu_and_memory_caps_hold_as_gpu_limits_do(make_scenario, resource, cap, each):
    scenario = make_scenario(nodes=2, a=(16, 16))
    scenario.change("a", **{f"{resource}_limit": cap})
    scenario.submit("A1", "1x1", minutes=5, **{resource: each})
    scenario.submit("A2", "1x1", **{resource: each})

    assert scenario.wait("A2").code == f"{resource}_limit"
    assert scenario.skip_to(5).job("A2").state == "running"


@pytest.mark.parametrize(("switched_on", "stops"), [(False, []), (True, [(10, "A2", "fair_share")])])
def test_fair_share_preempts_a_borrower_only_where_an_admin_has_allowed_it(make_scenario, switched_on, stops):
    scenario = make_scenario(nodes=1, pool={"fair_share_preemption": switched_on}, a=(0, 8), b=(0, 8))
    scenario.submit("A1", "1x4", **SAVES)
    scenario.at(1).submit("A2", "1x4", **SAVES)
    scenario.skip_to(10).submit("B1", "1x4")
    scenario.submit("B2", "1x4")

    assert scenario.at(30, step_s=60).notices() == stops


def two_half_full_nodes(make_scenario, **pool):
    scenario = make_scenario(nodes=2, pool=pool, a=(8, 16), b=(8, 16))
    scenario.submit("B1", "1x4", **SAVES)
    scenario.submit("B2", "1x4", minutes=5)
    scenario.submit("B3", "1x4")
    return scenario.skip_to(10)


def test_a_job_is_moved_to_open_a_node_and_loses_nothing(make_scenario):
    scenario = two_half_full_nodes(make_scenario)
    forecast = dry_run(scenario.values("A1", "1x8"), actor=scenario.world.actor("a-member"))
    scenario.submit("A1", "1x8")

    assert scenario.at(11).notices() == [(10, "B1", "move")]
    assert (scenario.runs("B1")[1], scenario.runs("A1")) == ((10.25, None, [2]), [(10.25, None, [1])])
    assert (scenario.attempts("B1")[0].lost_s, scenario.attempts("B1")[1].resumed_from.step) == (0, 600)
    assert [(stop.reason, stop.job.team, stop.job.gpus, stop.job.name) for stop in forecast.stops] == [
        ("move", "b", 4, None)
    ]


def test_an_admin_can_turn_moves_off(make_scenario):
    scenario = two_half_full_nodes(make_scenario, moves=False)
    scenario.submit("A1", "1x8")

    assert scenario.at(12).notices() == []
    assert scenario.wait("A1").text.startswith("8 GPUs are free, but at most 4 on one node.")


def test_guarantees_shrink_while_nodes_are_down_and_an_admin_is_told(make_scenario, client):
    scenario = make_scenario(nodes=4, a=(16, 32), b=(16, 32))
    scenario.submit("A1", "1x8")
    scenario.at(1).submit("A2", "1x8")
    scenario.cluster.down |= {"node-003", "node-004"}
    scenario.at(2).submit("B1", "1x8")
    scenario.submit("B2", "1x8")

    assert scenario.at(10).notices() == [(2, "A2", "reclaim")]
    client.force_login(scenario.world.user("admin"))
    assert "it has only 16. Every guarantee there is cut to 50%" in Visitor(client).open("/").part("short-h100")


def test_a_waiting_job_has_a_reason_a_position_and_an_estimate(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8))
    for name in ("A1", "A2", "A3"):
        scenario.submit(name, "1x8", time_limit="28m")

    waits = [scenario.wait(name) for name in ("A2", "A3")]

    assert [(wait.code, wait.position, scenario.minute(wait.estimated_start)) for wait in waits] == [
        ("limit", 1, 30),
        ("limit", 2, 60),
    ]
    later = dry_run(scenario.values("A4", "1x8"), actor=scenario.world.actor("a-member"))
    assert (later.verdict, scenario.minute(later.estimated_start)) == ("later", 90)


def test_with_no_time_limits_ahead_the_estimate_is_said_to_be_a_guess(make_scenario, client):
    scenario = make_scenario(nodes=1, a=(0, 8))
    scenario.submit("A1", "1x8")
    scenario.skip_to(40).submit("A2", "1x8")

    wait = scenario.wait("A2")

    assert (scenario.minute(wait.estimated_start), wait.estimate_is_rough) == (80, True)
    client.force_login(scenario.job("A2").owner)
    assert "That is a guess" in Visitor(client).open(f"/jobs/{scenario.job('A2').pk}/").text
