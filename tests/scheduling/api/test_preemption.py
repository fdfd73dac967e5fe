"""Preemption as a running job and its owner see it in the API. Vision borrows the whole pool, and speech reclaims."""

import pytest

from tests.support.api_client import JOB, Api
from tests.support.world import SAVES_ON_NOTICE

SAVE = {"path": "/ckpt/step-100", "step": 100}
CLAIM = JOB | {"name": "secret-project", "workers": 2, "env": {"SIMULATED_RUNTIME": "1m"}}


@pytest.fixture
def borrower(world):
    """A running job whose simulated program never checkpoints, so that every report comes from the test."""
    world.cycle()
    job = world.submit(workers=4, env={"SIMULATED_RUNTIME": "9h", "SIMULATED_SAVE": "never"}, **SAVES_ON_NOTICE)
    world.run_for(60, step=10)
    return job


@pytest.fixture
def program(borrower):
    return Api(borrower.attempts.get().token)


def reclaim(api, world):
    claimant = api("neighbour").post("jobs/", CLAIM).json
    world.cycle()
    return claimant


def test_a_program_learns_of_its_notice(api, world, borrower, program):
    path = f"jobs/{borrower.pk}/notice/"
    quiet = {"attempt": 1, "under_notice": False, "outcome": None, "reason": None, "deadline": None}
    assert program.get(path).json == quiet

    reclaim(api, world)
    notice = program.get(path).json
    assert (notice["under_notice"], notice["outcome"], notice["reason"]) == (True, "preempted", "reclaim")
    assert notice["deadline"]
    assert api("member").get(path).json == notice


def test_a_save_on_notice_loses_nothing_and_is_resumed_from(api, world, borrower, program):
    path = f"jobs/{borrower.pk}/"
    reclaim(api, world)
    assert program.post(f"{path}checkpoints/", SAVE | {"complete": False}).json["completed_at"] is None
    saved = program.post(f"{path}checkpoints/", SAVE).json
    world.run_for(240, step=10)
    assert Api(borrower.attempts.last().token).post(f"{path}restored/").status == 204

    job = api("viewer").get(path).json
    stopped, resumed = job["attempts"]
    assert (stopped["outcome"], stopped["reason"], stopped["lost_gpu_seconds"]) == ("preempted", "reclaim", 0)
    assert stopped["checkpoints"] == [resumed["resumed_from"]] == [saved]
    assert (resumed["outcome"], len(resumed["nodes"])) == (None, 4)
    assert "restored" in [event["action"] for event in job["events"]]


def test_the_preemptor_is_named_only_to_those_who_may_see_it(api, world, borrower):
    claimant = reclaim(api, world)
    ours, admins = (api(who).get(f"jobs/{borrower.pk}/") for who in ("lead", "admin"))

    anonymous = {"team": "speech", "gpus": 16, "id": None, "name": None}
    assert ours.json["attempts"][0]["stopped_for"] == anonymous
    assert b"secret-project" not in ours.body
    assert admins.json["attempts"][0]["stopped_for"] == anonymous | {"id": claimant["id"], "name": "secret-project"}


def test_a_dry_run_names_only_the_team_and_size_of_what_it_would_stop(api, borrower):
    assert api("neighbour").post("jobs/?dry_run=true", CLAIM).json["stops"] == [
        {"job": {"team": "vision", "gpus": 32, "id": None, "name": None}, "reason": "reclaim"}
    ]


def test_a_late_report_is_refused_even_while_a_later_attempt_runs(api, world, borrower, program):
    path = f"jobs/{borrower.pk}/"
    reclaim(api, world)
    program.post(f"{path}checkpoints/", SAVE)
    world.run_for(240, step=10)

    assert borrower.attempts.live().get().number == 2
    assert program.post(f"{path}checkpoints/", SAVE).problem == (409, "attempt_over", None)
    assert program.post(f"{path}restored/").problem == (409, "attempt_over", None)


def test_an_attempts_token_is_valid_only_for_its_own_reports(world, borrower, program):
    other = world.submit()
    for method, route in (("GET", "notice/"), ("POST", "checkpoints/"), ("POST", "restored/")):
        assert program.call(method, f"jobs/{other.pk}/{route}").status == 404

    schema = Api(None).get("schema/").json
    for template, operations in schema["paths"].items():
        if not template.endswith(("/notice/", "/checkpoints/", "/restored/")):
            names = {"name": "vision", "tenant": "vision", "pool": "h100", "username": "lead", "id": borrower.pk}
            path = template.removeprefix("/api/v1/").format(**names)
            assert {program.call(method.upper(), path).status for method in operations} == {401}, path


def test_a_forged_attempt_token_is_refused(borrower, program):
    for secret in (program.token[:-1], f"fwa_{2**70}_0", "fwa_", "fwa_1_é"):
        assert Api(secret).get(f"jobs/{borrower.pk}/notice/").problem == (401, "authentication_failed", None)


def test_a_member_reports_for_the_live_attempt(api, world, borrower):
    path = f"jobs/{borrower.pk}/checkpoints/"

    assert [api(who).post(path, SAVE).status for who in ("member", "viewer", "neighbour")] == [201, 403, 404]
    assert api("member").post(path, {"path": "/tmp/step-1"}).problem == (400, "invalid", "path")
    assert api("member").post(f"jobs/{world.submit().pk}/restored/").problem == (409, "not_running", None)
