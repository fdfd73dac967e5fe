"""Submissions share a cache of the platform, which is never stale."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from scheduling.actions.jobs.rules import NeverFits
from scheduling.models import Job
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actions.tenants import save_tenant, set_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Forbidden, NotFound
from tenants.models import Membership

pytestmark = pytest.mark.races


def test_a_second_submission_looks_nothing_up_again(world):
    world.cycle()
    world.submit()

    with CaptureQueriesContext(connection) as queries:
        world.submit(name="second")

    assert len(queries) <= 12


def test_a_change_to_the_team_holds_at_once(world):
    world.submit(workers=2)

    save_tenant(world.tenant("vision"), {"default_cpu": "3", "tiers": ["experiment"]}, actor=COMMAND_LINE)
    job = world.submit(workers=2)
    set_quota(world.tenant("vision"), world.pool(), {"limit": 8}, actor=COMMAND_LINE)

    assert (job.cpu_millis, job.tier.name) == (3000, "experiment")
    with pytest.raises(NeverFits):
        world.submit(workers=2)


def test_a_grant_ends_on_time_though_nothing_is_written(world):
    set_quota(world.tenant("vision"), world.pool(), {"limit": 8}, actor=COMMAND_LINE)
    asked = {"pool": "h100", "limit": 8, "reason": "A deadline.", "ends_at": world.clock.now + timedelta(hours=1)}
    approve_request(request_quota(world.tenant("vision"), asked, actor=world.actor("lead")), {}, actor=COMMAND_LINE)
    world.clock.advance(seconds=3599)
    world.submit(workers=2)

    world.clock.advance(seconds=1)

    with pytest.raises(NeverFits):
        world.submit(workers=2)


def test_one_persons_rights_are_not_cached_for_another_or_past_their_role(world):
    world.submit("member", tenant="vision")

    with pytest.raises(NotFound):
        world.submit("neighbour", tenant="vision")
    Membership.objects.filter(user__username="member").update(role="viewer")
    with pytest.raises(Forbidden):
        world.submit("member", tenant="vision")
    assert Job.objects.count() == 1


def test_changing_a_jobs_team_tier_or_cluster_object_does_not_change_the_cache(world):
    first = world.submit()
    first.tenant.default_cpu_millis, first.tier.name, first.cluster.name = 1, "changed", "changed"

    second = world.submit()

    assert (second.cpu_millis, second.tier.name, second.cluster.name) == (None, "training", "lab")
