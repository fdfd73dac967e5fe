"""Submitting, reading and cancelling single jobs."""

import pytest

from scheduling.models import Job
from tests.support.api_client import JOB
from tests.support.world import SAVES_ON_NOTICE


@pytest.fixture(autouse=True)
def _nodes_are_known(world):
    world.cycle()


def test_a_submission_returns_the_job_and_its_location(api):
    made = api("member").post("jobs/", JOB | {"workers": 2})

    assert (made.status, made.headers["Location"]) == (201, f"/api/v1/jobs/{made.json['id']}/")
    assert (made.json["state"], made.json["tenant"], made.json["total_gpus"]) == ("waiting", "vision", 16)
    assert made.json == api("viewer").get(f"jobs/{made.json['id']}/").json


def test_a_jobs_spec_can_be_submitted_again(api):
    more = {"command": "torchrun 'my train.py'", "topology": {"level": "rack"}, "time_limit": "90m", "env": {"N": 3}}
    spec = api("member").post("jobs/", JOB | SAVES_ON_NOTICE | more).json["spec"]

    assert (spec["command"], spec["pool"], spec["time_limit"]) == (["torchrun", "my train.py"], ["h100"], "1h30m")
    assert api("member").post("jobs/", spec).json["spec"] == spec


@pytest.mark.parametrize(("sent", "shown"), [("0.5Ti", "512Gi"), (8589934592, "8Gi"), ("500M", "500M")])
def test_memory_is_read_exactly(api, sent, shown):
    assert api("member").post("jobs/", JOB | {"memory": sent}).json["spec"]["memory"] == shown


@pytest.mark.parametrize(
    ("field", "value"),
    [("gpus", -1), ("gpus", 0.5), ("gpus", 2**63), ("memory", "500m"), ("memory", "500mi"), ("workers", 4097)],
)
def test_an_invalid_quantity_is_a_field_error_and_queues_nothing(api, field, value):
    assert api("member").post("jobs/", JOB | {field: value}).problem == (400, "invalid", field)
    assert api("member").get("quotas/").results[0]["waiting"] == 0


def test_an_idempotency_key_makes_one_job_in_each_team(api):
    def submit(who, **values):
        return api(who).post("jobs/", JOB | values, headers={"Idempotency-Key": "run-7"})

    first, again, theirs = submit("member"), submit("member"), submit("neighbour")

    assert (first.status, again.status, theirs.status) == (201, 200, 201)
    assert first.json["id"] == again.json["id"] != theirs.json["id"]
    assert submit("member", gpus=4).problem == (409, "idempotency_key_reused", "Idempotency-Key")


def test_a_dry_run_forecasts_and_submits_nothing(api):
    answer = api("member").post("jobs/?dry_run=true", JOB | {"workers": 2})

    assert (answer.status, answer.json["verdict"], answer.json["pool"]) == (200, "now", "h100")
    assert (len(answer.json["nodes"]), answer.json["stops"]) == (2, [])
    assert answer.json["borrowed"]
    assert not Job.objects.exists()


@pytest.mark.parametrize("query", ["dryrun=true", "dry_run", "dry_run=perhaps"])
def test_a_malformed_dry_run_parameter_submits_nothing(api, query):
    assert api("member").post(f"jobs/?{query}", JOB).status == 400
    assert not Job.objects.exists()


@pytest.mark.parametrize("never", [{"gpus": 9}, {"workers": 5}])
def test_a_job_that_can_never_fit_is_refused_alike_in_a_dry_run(api, never):
    real, dry = (api("member").post(path, JOB | never) for path in ("jobs/", "jobs/?dry_run=true"))

    assert real.problem[0] == 422
    assert dry.json == real.json


def test_the_list_gives_a_waiting_jobs_pending_reason(api, world):
    world.submit(workers=4, env={"SIMULATED_RUNTIME": "1h"})
    world.cycle()
    waiting = world.submit()
    world.run_for(10)

    wait = api("member").get(f"jobs/{waiting.pk}/").json["waiting"]
    assert "limit" in wait["code"]
    assert "32" in wait["text"]
    assert [job["waiting"] for job in api("member").get("jobs/").results] == [wait, None]
    assert [job["id"] for job in api("member").get("jobs/?state=waiting&tenant=vision").results] == [waiting.pk]


def test_cancelling_twice_is_no_error(api, world):
    path = f"jobs/{world.submit().pk}/cancel/"

    assert api("viewer").post(path).problem == (403, "forbidden", None)
    assert [api("member").post(path).json["state"] for _ in range(2)] == ["cancelled"] * 2


def test_another_teams_job_is_not_found(api, world):
    job = world.submit()

    assert api("neighbour").get("jobs/").results == []
    assert api("neighbour").get(f"jobs/{job.pk}/").problem == (404, "not_found", None)
    assert api("neighbour").post(f"jobs/{job.pk}/cancel/").problem == (404, "not_found", None)
    assert api("neighbour").post("jobs/", JOB | {"tenant": "vision"}).problem == (404, "not_found", "tenant")


def test_a_submission_is_answered_with_the_same_document_as_a_read_of_the_job(api, world):
    world.cycle()

    answer = api("member").post("jobs/", JOB).json

    assert api("member").get(f"jobs/{answer['id']}/").json == answer
