"""Two workers on one cluster, and a plan that goes stale before it is applied."""

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.submit import submit_job
from scheduling.control.apply import apply_plan
from scheduling.control.lease import LEASE_DURATION, Lease, LeaseLost
from scheduling.engine.cycle import plan
from scheduling.models import Attempt
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster


@pytest.fixture
def scenario(make_scenario):
    """Two gangs that cannot both fit, and no cycle yet."""
    scenario = make_scenario(nodes=3, a=(0, 24), b=(0, 24))
    for name in ("A1", "B1"):
        submit_job(scenario.values(name, "2x8", minutes=30), actor=scenario.world.actor(f"{name[0].lower()}-member"))
    return scenario


def planned(scenario):
    cluster = Cluster.objects.get()
    return cluster, plan(load_snapshot(cluster, scenario.clock.now), scenario.clock.now.timestamp())


def test_a_cycle_does_nothing_while_another_worker_holds_the_lease(scenario):
    lease = Lease.take(Cluster.objects.get().pk)
    scenario.settle()
    assert not Attempt.objects.exists()

    lease.release()
    scenario.settle()

    assert (scenario.runs("A1"), scenario.runs("B1")) == ([(0, None, [1, 2])], [])
    assert scenario.at(31, step_s=60).runs("B1") == [(30, None, [1, 2])]


def test_a_worker_that_was_frozen_past_its_lease_cannot_write(scenario):
    cluster, decided = planned(scenario)
    frozen = Lease.take(cluster.pk)
    scenario.clock.now += LEASE_DURATION
    scenario.settle()

    with pytest.raises(LeaseLost):
        apply_plan(cluster, decided, scenario.clock.now, frozen)
    assert Attempt.objects.count() == 1


def test_a_plan_is_checked_again_before_it_is_written(scenario):
    cluster, decided = planned(scenario)
    cancel_job(scenario.job("A1"), actor=scenario.world.actor("a-member"))

    assert len(decided.decisions) == 1
    assert apply_plan(cluster, decided, scenario.clock.now, Lease.take(cluster.pk)) == 0
    assert not Attempt.objects.exists()


def test_an_idle_cycle_writes_only_its_status_row(scenario, django_assert_max_num_queries):
    scenario.at(1).clock.advance(minutes=1)

    with django_assert_max_num_queries(60) as queries:
        scenario.world.cycle()

    writes = [query["sql"] for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))]
    assert writes
    assert [sql for sql in writes if not sql.startswith('UPDATE "scheduling_clusterstatus"')] == []
