"""Failures that other schedulers have had, tested through the real rows, actions and control cycle."""

import pytest

from scheduling.actions.jobs.rules import NeverFits
from scheduling.models import Node
from tenants.actions.access.people import issue_password
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import remove_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import AuditEntry
from tests.support.pages.reading import Visitor
from tests.support.scenario import SAVES, VOLUME

ONE_RACK = {"topology": {"level": "rack", "required": True}}


def test_a_job_that_can_never_fit_is_refused_with_the_cause(make_scenario):
    scenario = make_scenario(nodes=4, per_rack=2, a=(16, 32))

    for shape, fields, cause in (
        ("1x9", {}, "nodes of h100 have 8 at most"),
        ("3x8", ONE_RACK, "the largest rack of h100 holds 2"),
        ("5x8", {}, "the limit of a in h100 is 32"),
    ):
        with pytest.raises(NeverFits, match=cause):
            scenario.submit("A1", shape, **fields)


def test_a_gang_that_loses_a_node_restarts_whole_from_its_checkpoint(make_scenario):
    scenario = make_scenario(nodes=4, per_rack=2, a=(16, 16))
    scenario.submit("A1", "2x8", **ONE_RACK, **VOLUME)
    scenario.skip_to(40).report("A1", "/ckpt/40")
    scenario.skip_to(50).cluster.down.add("node-002")
    scenario.settle()

    scenario.at(55)

    assert scenario.notices() == [(51, "A1", "node_failed")]
    assert scenario.runs("A1") == [(0, 53, [1, 2]), (53, None, [3, 4])]
    first, second = scenario.attempts("A1")
    assert (first.lost_s * first.gpus / 60, second.resumed_from.path) == (160, "/ckpt/40")
    assert (scenario.job("A1").failures, scenario.quota_usage("a").used) == (0, 16)


def test_a_node_that_is_back_within_a_minute_costs_nothing(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16))
    scenario.submit("A1", "2x8")
    scenario.cluster.down.add("node-002")
    scenario.at(0.75).cluster.down.clear()

    assert scenario.at(5).notices() == []


@pytest.mark.slow
def test_a_victim_that_never_exits_has_its_node_quarantined(make_scenario, client):
    scenario = make_scenario(nodes=2, a=(8, 8), b=(0, 16))
    scenario.submit("B2", "1x8")
    scenario.skip_to(5).submit("B1", "1x8")
    scenario.cluster.stuck.add("node-002")
    scenario.skip_to(10).submit("A1", "1x8")

    assert scenario.at(16.75).notices() == [(10, "B1", "reclaim")]

    assert scenario.at(20).notices() == [(10, "B1", "reclaim"), (17, "B2", "reclaim")]
    assert scenario.runs("A1") == [(19, None, [1])]
    client.force_login(scenario.world.user("admin"))
    assert "node-002 in lab is quarantined" in Visitor(client).open("/").text

    scenario.cluster.stuck.clear()
    assert scenario.at(21).runs("B1")[-1][2] == [2]
    assert not Node.objects.exclude(stuck_run="").exists()


def test_a_job_that_the_cluster_rejects_fails_and_frees_its_gpus(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.cluster.rejects["A1"] = "Images must come from the company's registry."
    scenario.submit("A1", "1x8", "high", retries=3)
    scenario.submit("A2", "1x8", minutes=30)

    scenario.at(31, step_s=60)

    assert (scenario.job("A1").state, scenario.job("A1").message) == (
        "failed",
        "Images must come from the company's registry.",
    )
    assert (scenario.job("A2").state, scenario.runs("A2")) == ("succeeded", [(0, 30, [1])])


def test_a_launch_is_retried_after_a_transient_error(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.cluster.fails_to_launch.add("A1")
    scenario.submit("A1", "1x8")
    assert (scenario.at(2).job("A1").state, scenario.attempts("A1")[0].message) == (
        "starting",
        "The API server answered 503.",
    )

    scenario.cluster.fails_to_launch.clear()

    assert (scenario.at(3).job("A1").state, len(scenario.attempts("A1"))) == ("running", 1)


def test_a_launch_that_never_works_gives_its_gpus_to_the_next_job(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.cluster.fails_to_launch.add("A1")
    scenario.submit("A1", "1x8", "high")
    scenario.submit("A2", "1x8")

    scenario.at(21, step_s=60)

    assert scenario.job("A1").message == "It did not start within 20 min. The API server answered 503."
    assert scenario.runs("A2") == [(20, None, [1])]


def test_a_lowered_quota_preempts_nobody_until_the_gpus_are_needed(make_scenario):
    scenario = make_scenario(nodes=3, a=(16, 16), b=(8, 24))
    scenario.submit("A1", "1x8")
    scenario.submit("B1", "1x8")
    scenario.at(1).submit("A2", "1x8")
    scenario.skip_to(10).change("a", {"guaranteed": 8, "limit": 8})
    scenario.change("b", {"guaranteed": 16})
    scenario.at(11).submit("A3", "1x1")
    assert (scenario.notices(), scenario.quota_usage("a").used, scenario.wait("A3").code) == ([], 16, "limit")

    scenario.skip_to(20).submit("B2", "1x8")

    assert scenario.at(23).notices() == [(20, "A2", "reclaim")]
    assert scenario.runs("B2") == [(22, None, [3])]


def test_gpus_still_count_when_their_quota_is_deleted(make_scenario):
    scenario = make_scenario(nodes=3, a=(16, 16), b=(8, 24))
    scenario.submit("A1", "2x8")
    remove_quota(scenario.world.tenant("a"), scenario.world.pool(), actor=COMMAND_LINE)
    scenario.submit("B1", "2x8")

    assert (scenario.at(5).quota_usage("a").used, scenario.wait("B1").figures["free"], scenario.notices()) == (
        16,
        8,
        [],
    )


def test_grants_stack_and_expire_by_the_clock(make_scenario):
    scenario = make_scenario(nodes=4, a=(8, 8))
    issue_password({"username": "second", "admin": True}, actor=COMMAND_LINE)

    def ask(start, end):
        values = {"pool": "h100", "guaranteed": 8, "reason": "A paper", "starts_at": scenario.time(start)}
        return request_quota(
            scenario.world.tenant("a"), values | {"ends_at": scenario.time(end)}, actor=scenario.world.actor("a-lead")
        )

    first, second, _undecided_renewal = ask(100, 200), ask(150, 300), ask(200, 400)
    approve_request(first, {}, actor=scenario.world.actor("admin"))
    with pytest.raises(Conflict):
        approve_request(first, {}, actor=scenario.world.actor("second"))
    approve_request(second, {}, actor=scenario.world.actor("admin"))
    for name in ("A1", "A2", "A3"):
        scenario.submit(name, "1x8")

    timeline = [
        (scenario.skip_to(t).quota_usage("a").quota.guaranteed, scenario.quota_usage("a").used)
        for t in (99, 100, 150, 200, 300)
    ]

    assert timeline == [(8, 8), (16, 16), (24, 24), (16, 24), (8, 24)]
    assert AuditEntry.objects.filter(action="request.approve", target=str(first)).count() == 1


def two_borrowers_and_their_checkpoints(make_scenario, **first):
    scenario = make_scenario(nodes=2, a=(8, 8), b=(0, 16))
    scenario.submit("B1", "1x8", **(first or VOLUME))
    scenario.submit("B2", "1x8", **VOLUME)
    scenario.skip_to(20).report("B2", "/ckpt/20")
    scenario.skip_to(55).report("B1", "/ckpt/55")
    scenario.skip_to(58).report("B2", "/ckpt/58", complete=False)
    scenario.skip_to(60).submit("A1", "1x8", minutes=5)
    return scenario


def test_an_unfinished_checkpoint_is_not_trusted(make_scenario):
    scenario = two_borrowers_and_their_checkpoints(make_scenario)
    scenario.report("B1", "/ckpt/60", complete=False)

    assert scenario.at(63).notices() == [(60, "B1", "reclaim")]
    assert scenario.attempts("B1")[0].lost_s / 60 == 7
    with pytest.raises(Conflict, match="too late"):
        scenario.report("B1", "/ckpt/60")
    assert scenario.at(68).attempts("B1")[1].resumed_from.path == "/ckpt/55"


def test_a_victim_that_saves_and_exits_is_queued_again_and_not_counted_a_success(make_scenario):
    scenario = two_borrowers_and_their_checkpoints(make_scenario, **SAVES, env={"SIMULATED_SAVE": "1m"})

    scenario.at(62)

    assert scenario.runs("A1") == [(61, None, [1])]
    assert (scenario.job("B1").state, scenario.attempts("B1")[0].lost_s) == ("waiting", 0)
