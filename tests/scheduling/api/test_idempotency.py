"""A request repeated with its Idempotency-Key gets the first one's result, whatever has changed since."""

import pytest

from scheduling.actions.fleet.clusters import observe_cluster
from scheduling.models import Job
from tenants.actions.access.members import set_member
from tenants.actions.tenants import remove_quota, save_tenant
from tenants.actor import COMMAND_LINE
from tenants.models import Tier
from tests.support.api_client import JOB, Api

KEY = {"Idempotency-Key": "build-7"}
NAMED = JOB | {"tier": "training", "pool": "h100", "time_limit": "2h"}
BODIES = {"jobs/": NAMED, "jobs/bulk/": {"jobs": [NAMED] * 2}, "sweeps/": {"job": NAMED, "grid": {"LR": ["1", "2"]}}}


def give_role(world, team, role):
    set_member(world.tenant(team), {"username": "member", "role": role}, actor=COMMAND_LINE)


def lose_tier(world):
    other = Tier.objects.exclude(name="training").first()
    save_tenant(world.tenant("vision"), {"tiers": [other.name]}, actor=COMMAND_LINE)


CHANGES = {
    "tier lost": lose_tier,
    "tier shortened": lambda world: Tier.objects.update(max_run_s=60),
    "quota removed": lambda world: remove_quota(world.tenant("vision"), world.pool(), actor=COMMAND_LINE),
    "cluster observed": lambda world: observe_cluster(world.pool().cluster, actor=COMMAND_LINE),
    "second team": lambda world: give_role(world, "speech", "member"),
    "now a viewer": lambda world: world.tenant("vision").memberships.update(role="viewer"),
}


def ids(answer):
    return answer.json.get("id") or [job["id"] for job in answer.json["jobs"]]


@pytest.mark.parametrize("change", CHANGES)
def test_a_repeat_gets_the_first_result_though_a_new_submission_is_refused(world, change):
    api = Api(world.token("member"))
    keys = {path: {"Idempotency-Key": path} for path in BODIES}
    firsts = {path: api.call("POST", path, body, keys[path]) for path, body in BODIES.items()}
    CHANGES[change](world)
    for path, body in BODIES.items():
        assert api.call("POST", path, body, KEY).status >= 400
        again = api.call("POST", path, body, keys[path])
        assert (again.status, ids(again)) == (200, ids(firsts[path])), path
    assert Job.objects.count() == 5


@pytest.mark.parametrize("path", BODIES)
def test_a_repeat_gets_the_first_result_when_the_queue_is_full(world, settings, path):
    api = Api(world.token("member"))
    first = api.call("POST", path, BODIES[path], KEY)
    settings.FAIRWAY_MAX_WAITING_JOBS = 1
    assert ids(api.call("POST", path, BODIES[path], KEY)) == ids(first)


@pytest.mark.parametrize("path", BODIES)
def test_a_key_finds_nothing_of_another_team_or_for_a_viewer(world, path):
    first = Api(world.token("member")).call("POST", path, BODIES[path], KEY)
    assert Api(world.token("viewer")).call("POST", path, BODIES[path], KEY).status == 403
    theirs = Api(world.token("neighbour")).call("POST", path, BODIES[path], KEY)
    assert theirs.status == 201
    assert ids(theirs) != ids(first)


@pytest.mark.parametrize("path", BODIES)
def test_the_same_body_and_key_on_another_route_are_not_a_repeat(world, path):
    api = Api(world.token("member"))
    assert api.call("POST", path, BODIES[path], KEY).status == 201
    assert {api.call("POST", other, BODIES[path], KEY).status for other in BODIES.keys() - {path}} == {400}


def test_a_repeat_gets_its_job_even_if_that_could_no_longer_be_submitted(api, world):
    world.cycle()
    key = {"Idempotency-Key": "once"}
    first = api("member").post("jobs/", JOB, headers=key).json
    world.tenant("vision").quotas.update(guaranteed=1, limit=1)

    assert api("member").post("jobs/", JOB).status == 422
    assert api("member").post("jobs/", JOB, headers=key).json["id"] == first["id"]
