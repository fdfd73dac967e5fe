"""A snapshot that is built from the caches, and kept from cycle to cycle, equals one that is loaded afresh."""

from datetime import timedelta
from random import Random
from unittest.mock import patch

import pytest
from django.db import transaction
from django.db.models import F

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.control import cycle
from scheduling.models import Attempt, Checkpoint, FailedSave, Job, Node
from scheduling.snapshot import incremental, jobs, roles, rows
from scheduling.snapshot.cache import CachedRows
from scheduling.snapshot.load import load_snapshot
from tenants.models import Cluster, Tenant, Tier
from tests.support.world import SAVES_ON_NOTICE


@pytest.fixture
def load(world, monkeypatch):
    """Loads the snapshot through the cycle's own cache."""
    monkeypatch.setattr(incremental, "MIN_JOBS", 0)
    world.cycle(3)
    cluster = Cluster.objects.get()
    return lambda: load_snapshot(cluster, world.clock.now, cache=cycle._snapshot_caches[cluster.uid])


def load_afresh(world):
    """Loads the snapshot as a new process would, and leaves this one's caches as they were."""
    with (
        patch.object(rows, "_tenants", CachedRows(Tenant.objects.all())),
        patch.object(rows, "_get_node_cache", rows._get_node_cache.__wrapped__),
        patch.object(rows, "_get_attempt_cache", rows._get_attempt_cache.__wrapped__),
        patch.object(jobs, "_get_job_cache", jobs._get_job_cache.__wrapped__),
        patch.object(jobs, "_converted", {}),
        patch.object(roles, "_planners", {}),
    ):
        return load_snapshot(Cluster.objects.get(), world.clock.now)


def contents(snapshot):
    fleet = snapshot.pool_states["h100"]
    return {
        "waiting": dict(snapshot.waiting),
        "heads": set(snapshot.heads("h100")),
        "runs": {pk: incremental._get_run_fields(run) for pk, run in snapshot.runs.items()},
        "holds": {pk: (hold.job, hold.nodes) for pk, hold in snapshot.holds.items()},
        "hosts": {
            name: (h.free_gpus, h.free_cpu, set(h.runs), len(h.terminating), h.node) for name, h in fleet.hosts.items()
        },
        "tenants": dict(snapshot.tenants),
        "available": [snapshot.ledger.available(team, "h100") for team in ("vision", "speech")],
    }


def write_at_random(world, chance):
    """Makes one write that a snapshot depends on, mostly in a way that Django sends no signal for."""
    cluster, now, some = Cluster.objects.get(), world.clock.now, chance.randint(1, 8)
    job = chance.choice(list(Job.objects.unfinished()) or [Job(pk=0)])
    waiting, team = Job.objects.queued().filter(pk=job.pk, hold=None), Tenant.objects.filter(name="vision")
    saves = [Checkpoint(attempt=attempt, path="/ckpt/1", completed_at=now) for attempt in Attempt.objects.live()[:2]]
    window = {"nodes": ["node-002"], "starts_at": now + timedelta(seconds=3), "ends_at": now + timedelta(seconds=7)}
    backoff = {"image": job.image, "defaults": {"until": now + timedelta(seconds=some)}}
    chance.choice(
        [
            lambda: waiting.update(gpus=some),
            lambda: waiting.update(pod={"spec": {"nodeSelector": {"kubernetes.io/hostname": "node-001"}}}),
            lambda: waiting.filter(attempts=None).delete(),
            lambda: Job.objects.update(precedence=F("id") % some),
            lambda: Checkpoint.objects.bulk_create(saves),
            lambda: Checkpoint.objects.update(completed_at=None),
            lambda: Tier.objects.filter(name="training").update(min_run_s=some),
            lambda: team.update(default_cpu_millis=some * 500),
            lambda: team.get().quotas.update(guaranteed=8 + some),
            lambda: FailedSave.objects.get_or_create(tenant=team.get(), image=job.image),
            lambda: FailedSave.objects.all().delete(),
            lambda: cluster.image_backoffs.update_or_create(**backoff),
            lambda: cluster.image_backoffs.all().delete(),
            lambda: Node.objects.filter(name="node-001").update(has_fault=some > 6),
            lambda: cluster.cordons.get_or_create(node="node-003", defaults={"since": now}),
            lambda: cluster.cordons.all().delete(),
            lambda: some > 6 and cluster.maintenance.create(**window),
        ]
    )()


@pytest.mark.races
@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (4, 5, 6))])
def test_a_cached_snapshot_equals_a_fresh_one_through_cycles_writes_and_rollbacks(world, load, seed):
    chance, reused = Random(seed), 0
    for _ in range(40):
        before = load()
        shape = {"gpus": chance.choice([2, 4, 8]), "command": ["sleep", str(chance.randint(5, 90))]}
        tier, saves = chance.choice(["training", "experiment"]), chance.choice([{}, SAVES_ON_NOTICE])
        world.submit(chance.choice(["member", "member", "neighbour"]), tier=tier, **shape, **saves)
        if chance.random() < 0.2:
            cancel_job(chance.choice(list(Job.objects.unfinished())), actor=world.actor("admin"))
        with transaction.atomic():
            write_at_random(world, chance)
            assert contents(load()) == contents(load_afresh(world))
            transaction.set_rollback(chance.random() < 0.3)
        world.run_for(2, step=2)

        reused += load() is before
        assert contents(load()) == contents(load_afresh(world))
    assert reused > 20
    assert Attempt.objects.filter(outcome="preempted").exists()


def test_only_the_jobs_that_have_changed_are_converted_again(world, load):
    world.submit(workers=4)
    world.cycle()
    same, changed = world.submit(workers=4), world.submit(workers=4)
    before = dict(load().waiting)

    Job.objects.filter(pk=changed.pk).update(precedence=1)

    assert load().waiting[same.pk] is before[same.pk]
    assert load().waiting[changed.pk].precedence == 1


def test_a_cached_snapshot_takes_up_a_new_quota_with_its_runs_charged(world, load):
    world.submit("member", gpus=8)
    world.cycle(2)
    first = load()

    world.tenant("vision").quotas.update(guaranteed=8, limit=12)

    assert load() is first
    assert first.ledger.available("vision", "h100") == 4


def test_a_cached_snapshot_is_reused_by_a_caller_that_needs_no_queue(world, load):
    kept, cluster = load(), Cluster.objects.get()
    assert load_snapshot(cluster, world.clock.now, waiting=[], cache=cycle._snapshot_caches[cluster.uid]) is kept


def test_a_cached_snapshot_is_rebuilt_when_a_node_changes(world, load):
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
    assert contents(load()) == contents(load_afresh(world))
