"""Concurrent submissions from pipelines: retries, and pushes in one concurrency group."""

from functools import partial

import pytest

from scheduling.models import Job
from tenants.actions.access.tokens import create_token
from tenants.actor import COMMAND_LINE
from tests.support.api_client import JOB, Api, HttpApi
from tests.support.threads import run_concurrently
from tests.support.world import SAVES_ON_NOTICE, World

pytestmark = [pytest.mark.races, pytest.mark.django_db(transaction=True)]

K = {"Idempotency-Key": "K"}
TWO_NODES = {
    "clusters": [{"name": "lab", "backend": "simulated", "fleet": [{"model": "H100-80GB", "nodes": 2}]}],
    "pools": [{"name": "h100", "cluster": "lab", "model": "H100-80GB"}],
    "tiers": [{"name": "training", "priority": 500, "grace": "2m"}],
    "tenants": [
        {"name": "a", "quotas": {"h100": {"guaranteed": 16, "limit": 16}}},
        {"name": "b", "quotas": {"h100": {"guaranteed": 0, "limit": 8}}},
    ],
}


def test_a_retry_submits_once_and_a_dead_pipeline_leaves_no_job(live_server, clock):
    world, began = World(clock, TWO_NODES), clock.now
    a, b = (
        HttpApi(live_server.url, create_token(world.tenant(name), {"name": "ci"}, actor=COMMAND_LINE)[1])
        for name in "ab"
    )
    job = JOB | SAVES_ON_NOTICE | {"lease": "5m", "env": {"SIMULATED_SAVE": "never"}}  # so it uses all of its grace

    def at(minutes, seconds=0):
        while (left := minutes * 60 + seconds - (clock.now - began).total_seconds()) > 0:
            clock.advance(seconds=min(left, 60))
            world.cycle()
        return a.get(f"jobs/{made.pk}/").json["state"], a.get("quotas/").results[0]["used"]

    a.post("jobs/", job, headers=K)  # its reply is lost
    retries = run_concurrently([lambda: a.post("jobs/", job, headers=K)] * 2)
    made = Job.objects.get()
    assert [(retry.status, retry.json["id"]) for retry in retries] == [(200, made.pk)] * 2
    assert a.post("jobs/", job | {"gpus": 4}, headers=K).problem[:2] == (409, "idempotency_key_reused")
    unrelated = b.post("jobs/", job, headers=K)
    assert (unrelated.status, Job.objects.count()) == (201, 2)

    assert at(3) == ("running", 8)
    assert a.post(f"jobs/{made.pk}/renew/").status == 200
    assert at(7, 59) == ("running", 8)
    assert at(8) == ("stopping", 8)
    assert a.get(f"jobs/{made.pk}/notice/").json["outcome"] == "abandoned"
    assert at(9, 59) == ("stopping", 8)
    at(10)
    assert at(10, 1) == ("cancelled", 0)  # the next cycle finds its pod gone


def test_of_concurrent_pushes_only_the_last_survives_and_a_bulk_is_made_once(world):
    api = Api(world.token("member"))
    pushes = run_concurrently([partial(api.post, "jobs/", JOB | {"concurrency_group": "main"})] * 6)
    assert [push.status for push in pushes] == [201] * 6
    assert Job.objects.unfinished().get().pk == max(push.json["id"] for push in pushes)

    bulks = run_concurrently([partial(api.post, "jobs/bulk/", {"jobs": [JOB] * 3}, headers=K)] * 4)
    assert sorted(bulk.status for bulk in bulks) == [200, 200, 200, 201]
    assert len({tuple(job["id"] for job in bulk.json["jobs"]) for bulk in bulks}) == 1
    assert Job.objects.count() == 6 + 3

    token = create_token(world.tenant("vision"), {"name": "ci"}, actor=COMMAND_LINE)[0]
    rotations = run_concurrently(
        [partial(Api(world.token("lead")).post, f"tenants/vision/tokens/{token.pk}/rotate/")] * 3
    )
    assert sorted(rotation.status for rotation in rotations) == [201, 409, 409]
