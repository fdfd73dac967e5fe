"""A snapshot that is kept from cycle to cycle must hold what a new one would."""

from random import Random

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.control import cycle
from scheduling.models import Attempt, ClusterStatus, Job, Node
from scheduling.snapshot import cache
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster
from tests.support.world import SAVES_ON_NOTICE


@pytest.fixture
def load(world, monkeypatch):
    monkeypatch.setattr(cache, "FEWEST_JOBS", 0)
    world.cycle(3)
    cluster = Cluster.objects.get()
    return lambda: load_snapshot(cluster, world.clock.now, standing=cycle._standing[cluster.uid])


def contents(snapshot):
    fleet = snapshot.pool_states["h100"]
    return {
        "waiting": snapshot.waiting,
        "heads": set(snapshot.heads("h100")),
        "runs": {pk: (run.job, run.nodes, run.saved_at, run.stopping) for pk, run in snapshot.runs.items()},
        "holds": {pk: (hold.job, hold.nodes) for pk, hold in snapshot.holds.items()},
        "hosts": {name: (h.gpus, h.cpu, set(h.runs), len(h.terminating), h.node) for name, h in fleet.hosts.items()},
        "headroom": [snapshot.ledger.available(team, "h100") for team in ("vision", "speech")],
    }


def test_it_agrees_with_a_new_one_through_starts_stops_and_cancellations(world, load):
    chance, kept = Random(3), 0
    for _ in range(40):
        before = load()
        shape = {"gpus": chance.choice([2, 4, 8]), "command": ["sleep", str(chance.randint(5, 90))]}
        tier, saves = chance.choice(["training", "experiment"]), chance.choice([{}, SAVES_ON_NOTICE])
        world.submit(chance.choice(["member", "member", "neighbour"]), tier=tier, **shape, **saves)
        if chance.random() < 0.2:
            cancel_job(chance.choice(list(Job.objects.unfinished())), actor=world.actor("admin"))
        world.run_for(2, step=2)

        kept += load() is before
        assert contents(load()) == contents(load_snapshot(Cluster.objects.get(), world.clock.now))
    assert kept > 30
    assert Attempt.objects.filter(outcome="preempted").exists()


def test_it_takes_up_a_new_quota_with_what_runs_charged_to_it(world, load):
    world.submit("member", gpus=8)
    world.cycle(2)
    first = load()

    world.tenant("vision").quotas.update(guaranteed=8, limit=12)

    assert load() is first
    assert first.ledger.available("vision", "h100") == 4


def test_it_can_be_brought_up_to_date_for_no_job(world, load):
    kept, cluster = load(), Cluster.objects.get()
    assert load_snapshot(cluster, world.clock.now, waiting=[], standing=cycle._standing[cluster.uid]) is kept


def test_it_is_given_up_when_a_node_changes(world, load):
    first = load()
    assert load() is first

    Node.objects.filter(name="node-001").update(cordoned=True)
    second = load()

    assert not second.pool_states["h100"].hosts["node-001"].node.schedulable
    assert first is not second


@pytest.mark.parametrize("change", ["cancelled", "limited"])
def test_a_plan_is_checked_against_what_changed_since_it_was_made(world, load, monkeypatch, change):
    running = world.submit("member", gpus=8)
    world.cycle(2)
    late, plan = world.submit("member", gpus=8), cycle.plan

    def plan_and_change(*given):
        decided = plan(*given)
        assert decided.decisions
        if change == "cancelled":
            cancel_job(late, actor=world.actor("admin"))
        else:
            world.tenant("vision").quotas.update(guaranteed=8, limit=12)
        return decided

    monkeypatch.setattr(cycle, "plan", plan_and_change)
    world.cycle()

    assert [attempt.job for attempt in Attempt.objects.all()] == [running]
    assert contents(load()) == contents(load_snapshot(Cluster.objects.get(), world.clock.now))


def test_use_is_metered_each_minute_but_not_with_the_sweep(world):
    metered, swept = set(), set()
    for _ in range(18):
        world.run_for(10, step=10)
        status = ClusterStatus.objects.get()
        metered.add(status.metered_at)
        swept.add(status.swept_at)

    assert len(metered) >= 3
    assert len(metered & swept) <= 1
