"""A gang that would fit spread out and waits for a closer placement: its owner is told, and can start it now."""

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.queries.queue.dry_run import dry_run
from tests.support.api_client import Api
from tests.support.notifications import read_inbox
from tests.support.pages.reading import Visitor


@pytest.fixture
def scenario(make_scenario):
    """Two racks of two nodes, each with one node free, and nothing that can be moved."""
    scenario = make_scenario(nodes=4, per_rack=2, a=(24, 32), b=(0, 32))
    for name in ("A1", "A2", "A3"):
        scenario.submit(name, "1x8")
    cancel_job(scenario.job("A2"), actor=scenario.world.actor("a-member"))
    read_inbox(scenario.at(3, step_s=60).world, "b-member")
    return scenario


def test_the_owner_is_told_once_how_to_start_it_now(scenario):
    scenario.submit("B1", "2x8")
    pk, wait = scenario.job("B1").pk, scenario.wait("B1")
    assert (wait.code, wait.figures) == ("locality", {"minutes": 691, "slowdown_percent": 15})
    assert "15% slower. It waits up to 11 h 31 min more" in wait.text
    assert f"fairway spread {pk}" in wait.text

    assert read_inbox(scenario.at(4, step_s=60).world, "b-member") == [f"B1 (job {pk}) could start now, spread out"]
    assert f"fairway spread {pk}" in scenario.job("B1").events.latest("pk").text
    assert read_inbox(scenario.skip_to(60).world, "b-member") == read_inbox(scenario.world, "b-lead") == []


@pytest.mark.parametrize("fields", [{"topology": {"level": "rack", "required": True}}, {"workers": 3}])
def test_a_gang_that_could_not_start_spread_out_gets_no_such_offer(scenario, fields):
    scenario.submit("B1", "2x8", **fields)
    assert read_inbox(scenario.at(5, step_s=60).world, "b-member") == []
    assert "spread" not in scenario.wait("B1").text


def test_one_press_on_its_page_starts_it_ahead_of_a_like_gang_that_still_waits(scenario, client):
    scenario.submit("B1", "2x8")
    scenario.submit("B2", "2x8")
    job = scenario.job("B2")
    client.force_login(scenario.world.user("b-member"))
    owner = Visitor(client)
    assert "Start now" in owner.open(f"/jobs/{job.pk}/").part("spread")

    owner.press(f"/jobs/{job.pk}/spread/")
    scenario.settle()

    assert (scenario.runs("B1"), scenario.runs("B2")) == ([], [(3, None, [2, 4])])
    assert scenario.job("B2").submitted_at == job.submitted_at


def test_the_api_repeats_without_harm_and_refuses_a_job_that_already_runs(scenario):
    scenario.submit("B1", "2x8")
    owner, url = Api(scenario.world.token("b-member")), f"jobs/{scenario.job('B1').pk}/spread/"
    assert owner.post(url).json["spec"]["allow_spread"] is True
    scenario.settle()
    assert owner.post(url).json["state"] == "running"
    assert scenario.job("B1").events.filter(action="spread").count() == 1
    refused = Api(scenario.world.token("a-member")).post(f"jobs/{scenario.job('A1').pk}/spread/")
    assert refused.problem == (409, "not_waiting", None)


def test_a_dry_run_names_the_field_with_which_it_starts_at_once(scenario):
    forecast = dry_run(scenario.values("B1", "2x8"), actor=scenario.world.actor("b-member"))
    assert (forecast.verdict, "allow_spread: true" in forecast.text) == ("later", True)
    scenario.submit("B1", "2x8", allow_spread=True)
    assert scenario.job("B1").state == "running"
