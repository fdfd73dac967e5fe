"""The sharing rules that an admin sets, from the platform file to what runs."""

import pytest

from scheduling.actions.jobs.rules import NeverFits
from scheduling.queries.queue.dry_run import dry_run
from tenants.errors import Invalid
from tests.support.pages.reading import Visitor
from tests.support.rig import SAVES, VOLUME

HOUR = 60


def test_spare_gpus_go_to_the_team_that_has_used_less_lately(make_rig):
    rig = make_rig(nodes=1, a=(0, 8), b=(0, 8))
    rig.submit("A1", "1x8", minutes=24 * HOUR)
    rig.submit("A2", "1x8")
    rig.skip_to(10).submit("B1", "1x8")

    rig.skip_to(24 * HOUR)

    assert rig.standing("a").consumption.past_use == 4  # half of 8 GPUs, after one half-life
    assert (rig.job("B1").state, rig.job("A2").state) == ("running", "waiting")


def test_work_lost_to_a_stop_is_not_held_against_its_team(make_rig):
    rig = make_rig(nodes=1, a=(8, 8), b=(0, 8))
    rig.submit("B1", "1x8", **VOLUME)
    rig.skip_to(HOUR).report("B1", "/ckpt/1")
    rig.skip_to(3 * HOUR).submit("A1", "1x8")

    assert rig.at(3 * HOUR + 4).standing("b").consumption.spent_hours == 8


@pytest.mark.parametrize("amount", [{"budget_hours": 32}, {"budget_percent": 20}])
def test_past_a_soft_budget_a_team_keeps_its_guarantee_and_cannot_borrow_until_the_window_rolls_on(make_rig, amount):
    rig = make_rig(nodes=2, a={"guaranteed": 4, "budget_window": "10h", **amount})
    rig.submit("A1", "2x8", minutes=2 * HOUR)
    rig.skip_to(2 * HOUR).submit("A2", "1x4", minutes=1)
    rig.submit("A3", "1x8")
    assert (rig.job("A2").state, rig.wait("A3").code) == ("running", "budget")

    assert rig.skip_to(10 * HOUR).job("A3").state == "waiting"
    assert rig.skip_to(10 * HOUR + 2).job("A3").state == "running"


def test_past_a_hard_budget_nothing_starts_and_the_team_is_told(make_rig, client):
    rig = make_rig(nodes=2, a={"guaranteed": 16, "budget_hours": 8, "budget_hard": True})
    rig.submit("A1", "1x8")
    rig.skip_to(HOUR).submit("A2", "1x1")

    assert (rig.job("A1").state, rig.wait("A2").code) == ("running", "budget")
    client.force_login(rig.world.user("a-member"))
    assert "has spent its budget in h100, so it cannot start jobs" in Visitor(client).open("/").text
    assert "8 of 8 GPU-hours in h100, over the last 7 d" in Visitor(client).open("/teams/a/").part("budget-h100")


def test_a_departments_budget_binds_all_its_teams(make_rig):
    rig = make_rig(nodes=2, a=(0, 16), b=(0, 16))
    rig.change("lab", {"budget_hours": 8}, kind="department")
    for team in "ab":
        rig.change(team, parent="lab")
    rig.submit("A1", "1x8", minutes=HOUR)
    rig.skip_to(HOUR).submit("B1", "1x1")

    assert rig.wait("B1").text.startswith("lab has spent its GPU-hour budget")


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
def test_a_budget_that_makes_no_sense_is_refused(make_rig, quota, field):
    with pytest.raises(Invalid) as refusal:
        make_rig(nodes=1, a=quota)
    assert list(refusal.value.problems) == [f"tenants.0.quotas.h100.{field}"]


def test_one_person_cannot_take_more_than_the_cap(make_rig):
    rig = make_rig(nodes=3, a=(24, 24))
    rig.change("a", person_limit=8)
    rig.submit("A1", "1x8")
    rig.submit("A2", "1x1")
    rig.submit("A3", "1x8", by="lead")

    assert (rig.wait("A2").code, rig.job("A3").state) == ("person_limit", "running")
    with pytest.raises(NeverFits, match="the cap per person in a is 8"):
        rig.submit("A4", "2x8")


@pytest.mark.parametrize(("resource", "cap", "each"), [("cpu", 40, 32), ("memory", "300Gi", "256Gi")])
def test_cpu_and_memory_caps_hold_as_gpu_limits_do(make_rig, resource, cap, each):
    rig = make_rig(nodes=2, a=(16, 16))
    rig.change("a", **{f"{resource}_limit": cap})
    rig.submit("A1", "1x1", minutes=5, **{resource: each})
    rig.submit("A2", "1x1", **{resource: each})

    assert rig.wait("A2").code == f"{resource}_limit"
    assert rig.skip_to(5).job("A2").state == "running"


@pytest.mark.parametrize(("switched_on", "stops"), [(False, []), (True, [(10, "A2", "fair_share")])])
def test_fair_share_stops_a_borrower_only_where_an_admin_has_allowed_it(make_rig, switched_on, stops):
    rig = make_rig(nodes=1, pool={"fair_share_preemption": switched_on}, a=(0, 8), b=(0, 8))
    rig.submit("A1", "1x4", **SAVES)
    rig.at(1).submit("A2", "1x4", **SAVES)
    rig.skip_to(10).submit("B1", "1x4")
    rig.submit("B2", "1x4")

    assert rig.at(30, step_s=60).notices() == stops


def two_half_full_nodes(make_rig, **pool):
    rig = make_rig(nodes=2, pool=pool, a=(8, 16), b=(8, 16))
    rig.submit("B1", "1x4", **SAVES)
    rig.submit("B2", "1x4", minutes=5)
    rig.submit("B3", "1x4")
    return rig.skip_to(10)


def test_a_job_is_moved_to_open_a_node_and_loses_nothing(make_rig):
    rig = two_half_full_nodes(make_rig)
    forecast = dry_run(rig.values("A1", "1x8"), actor=rig.world.actor("a-member"))
    rig.submit("A1", "1x8")

    assert rig.at(11).notices() == [(10, "B1", "move")]
    assert (rig.runs("B1")[1], rig.runs("A1")) == ((10.25, None, [2]), [(10.25, None, [1])])
    assert (rig.attempts("B1")[0].lost_s, rig.attempts("B1")[1].resumed_from.step) == (0, 600)
    assert [(stop.reason, stop.job.team, stop.job.gpus, stop.job.name) for stop in forecast.stops] == [
        ("move", "b", 4, None)
    ]


def test_an_admin_can_turn_moves_off(make_rig):
    rig = two_half_full_nodes(make_rig, moves=False)
    rig.submit("A1", "1x8")

    assert rig.at(12).notices() == []
    assert rig.wait("A1").text.startswith("8 GPUs are free, but at most 4 on one node.")


def test_guarantees_shrink_while_nodes_are_down_and_an_admin_is_told(make_rig, client):
    rig = make_rig(nodes=4, a=(16, 32), b=(16, 32))
    rig.submit("A1", "1x8")
    rig.at(1).submit("A2", "1x8")
    rig.cluster.down |= {"node-003", "node-004"}
    rig.at(2).submit("B1", "1x8")
    rig.submit("B2", "1x8")

    assert rig.at(10).notices() == [(2, "A2", "reclaim")]
    client.force_login(rig.world.user("admin"))
    assert "it has only 16. Every guarantee there is cut to 50%" in Visitor(client).open("/").part("short-h100")


def test_a_waiting_job_has_a_reason_a_position_and_an_estimate(make_rig):
    rig = make_rig(nodes=1, a=(0, 8))
    for name in ("A1", "A2", "A3"):
        rig.submit(name, "1x8", time_limit="28m")

    waits = [rig.wait(name) for name in ("A2", "A3")]

    assert [(wait.code, wait.position, rig.minute(wait.estimated_start)) for wait in waits] == [
        ("limit", 1, 30),
        ("limit", 2, 60),
    ]
    later = dry_run(rig.values("A4", "1x8"), actor=rig.world.actor("a-member"))
    assert (later.verdict, rig.minute(later.estimated_start)) == ("later", 90)


def test_with_no_time_limits_ahead_the_estimate_is_said_to_be_a_guess(make_rig, client):
    rig = make_rig(nodes=1, a=(0, 8))
    rig.submit("A1", "1x8")
    rig.skip_to(40).submit("A2", "1x8")

    wait = rig.wait("A2")

    assert (rig.minute(wait.estimated_start), wait.estimate_is_rough) == (80, True)
    client.force_login(rig.job("A2").owner)
    assert "That is a guess" in Visitor(client).open(f"/jobs/{rig.job('A2').pk}/").text
