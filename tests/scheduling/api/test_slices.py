"""MIG instances and time slices in the API."""

import json

import pytest

from tests.support.api_client import Api
from tests.support.scenario import Scenario

JOB = {"name": "serve", "image": "serve:1", "env": {"SIMULATED_RUNTIME": "1h"}}


@pytest.fixture
def scenario(db, clock, monkeypatch):
    others = [{"nodes": 1, "gpus": 2, "time_slices": 4}, {"nodes": 1, "gpus": 2}]
    return Scenario(
        clock, monkeypatch, nodes=1, group={"gpus": 2, "mig": {"1g.10gb": 7}}, more=others, a=(1, 4), b=(2, 4)
    )


def test_each_kind_of_slice_is_submitted_read_and_reported_by_its_share(scenario):
    api = Api(scenario.world.token("a-member"))
    for asked, device, count, cost in (
        ({"mig": "1g.10gb", "workers": 7}, "1g.10gb", 7, 0.875),
        ({"gpu_memory": "8Gi", "gpus": 2}, "1g.10gb", 2, 0.25),
        ({"shared": True}, "shared-4", 1, 0.25),
    ):
        made = api.post("jobs/", JOB | asked)
        scenario.settle()
        job = api.get(f"jobs/{made.json['id']}/").json
        (attempt,) = job["attempts"]
        assert (made.status, job["total_gpus"], job["charged_gpus"]) == (201, count, cost)
        assert (attempt["device"], attempt["gpus"], attempt["charged_gpus"]) == (device, count, cost)
        assert asked.items() <= job["spec"].items()
        assert api.post("jobs/?dry_run=true", job["spec"]).status == 200
    (usage,) = api.get("quotas/").results
    assert (usage["used"], usage["borrowed"]) == (1.375, 0.375)
    assert api.post("jobs/?dry_run=true", JOB | {"mig": "1g.10gb"}).json["borrowed"] == 0.125

    for asked, field in (
        ({}, "gpus"),
        ({"mig": "9g.1gb"}, "mig"),
        ({"gpu_memory": "1Ti"}, "gpu_memory"),
        ({"gpu_memory": 0}, "gpu_memory"),
        ({"mig": "1g.10gb", "gpu_memory": "8Gi"}, "gpu_memory"),
        ({"shared": True, "gpus": 2}, "gpus"),
        ({"shared": True, "exclusive": True}, "exclusive"),
        ({"mig": "1g.10gb", "locality": {"within": "numa"}}, "locality"),
    ):
        assert api.post("jobs/", JOB | asked).problem[::2] == (400, field)

    scenario.skip_to(70)
    total = api.get("usage/").json["total"]
    assert (total["guaranteed_gpu_hours"], total["borrowed_gpu_hours"]) == (1, 0.375)


def test_counts_of_whole_gpus_are_still_integers(scenario):
    owner, borrower = Api(scenario.world.token("b-member")), Api(scenario.world.token("a-member"))
    first = borrower.post("jobs/", JOB | {"gpus": 2}).json["id"]
    scenario.settle()
    answers = [api.post("jobs/?dry_run=true", JOB | {"gpus": 2}) for api in (owner, borrower)]
    owner.post("jobs/", JOB | {"gpus": 2})
    borrower.post("jobs/", JOB | {"gpus": 2})
    scenario.settle()
    answers += [borrower.get(path) for path in ("jobs/", f"jobs/{first}/", "quotas/")] + [owner.get("jobs/")]

    fractions = set()

    def note(fields):
        fractions.update(name for name, value in fields.items() if isinstance(value, float))
        return fields

    for answer in answers:
        assert answer.status == 200
        json.loads(answer.body, object_hook=note)
    times = {"lost_seconds", "lost_gpu_seconds", "spent_hours", "seconds", "gpu_hours"}
    assert fractions == times | {"weight", "past_use", "held", "measured"}
