"""Where a job goes when it names no pool, and its team has several pools and clusters."""

from unittest.mock import Mock

import pytest
import yaml
from redis import RedisError

from scheduling.actions.jobs import bursts, cluster_choice
from scheduling.actions.jobs.bulk import submit_jobs
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.rules import NeverFits
from scheduling.actions.jobs.submit import submit_job
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.actions.jobs.transfer import transfer_jobs
from scheduling.control.jobs.transfers import transfer_waiting_jobs
from scheduling.forms.job import clone_job
from scheduling.models import ClusterStatus, Job
from scheduling.queries.queue.dry_run import dry_run
from scheduling.snapshot.preflight import PASSED, PreflightResult
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.world import SAVES_ON_NOTICE, World

JOB = {"name": "train", "image": "train:1", "gpus": 8, "env": {"SIMULATED_RUNTIME": "1000h"}}
MANIFEST = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "train"},
    "spec": {
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "train:1", "resources": {"limits": {"nvidia.com/gpu": 8}}}],
    },
}
CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}},
}


@pytest.fixture
def world(db, monkeypatch):
    """vision is guaranteed one node of each of its pools: a and b in east, and c in west. Each has two, and c three."""
    fleets = {"east": {"a": 2, "b": 2}, "west": {"c": 3}}
    platform = {
        "clusters": [
            {
                "name": name,
                "backend": "simulated",
                "fleet": [{"model": p.upper(), "nodes": n} for p, n in pools.items()],
            }
            for name, pools in fleets.items()
        ],
        "pools": [{"name": p, "cluster": name, "model": p.upper()} for name, pools in fleets.items() for p in pools],
        "tenants": [
            {"name": team, "quotas": {pool: {"guaranteed": 8} for pool in "abc"}, "members": {person: "member"}}
            for team, person in (("vision", "member"), ("speech", "neighbour"))
        ],
    }
    world = World(World.freeze_clock(monkeypatch), platform)
    world.cycle()
    return world


def start(world, username="member", **values):
    job = world.submit(username, **JOB | values)
    world.cycle()
    return job


def pools_used():
    return [attempt.pool.name for job in Job.objects.order_by("pk") for attempt in job.attempts.all()]


def fill(world, **limits):
    """Fills every pool with vision's jobs, which have the time limit that is given for their pool."""
    for pool in "aabbccc":
        start(world, pool=pool, time_limit=limits.get(pool, "100h"))


def test_it_uses_every_guarantee_before_it_borrows(world):
    for _ in range(7):
        start(world)
    assert pools_used() == list("abcabcc")


def test_jobs_that_are_submitted_together_are_divided_between_clusters(world):
    submit_jobs({"jobs": [JOB] * 7}, actor=world.actor("member"))
    world.cycle()
    assert pools_used() == list("abcabcc")


def test_a_given_order_is_kept(world):
    for _ in range(5):
        start(world, pool=["a", "b"])
    world.run_for(20, step=10)
    transfer_waiting_jobs(world.clock.now)
    world.cycle()
    assert pools_used() == list("aabb")


def test_a_manifest_and_its_dry_run_go_where_there_is_room(world):
    for pool in "ab":
        start(world, pool=pool)
    assert dry_run({"manifest": MANIFEST}, actor=world.actor("member")).text.startswith("Starts now in c")
    (job,), _ = submit_jobs({"jobs": [{"manifest": MANIFEST}]}, actor=world.actor("member"))
    assert (job.cluster.name, job.pools, job.any_pool) == ("west", ["c"], True)


@pytest.mark.parametrize(("limits", "cluster"), [({"c": "1h"}, "west"), ({"b": "1h", "c": "2h"}, "east")])
def test_if_it_must_wait_it_goes_to_the_earliest_estimate(world, monkeypatch, limits, cluster):
    monkeypatch.setattr(cluster_choice, "ESTIMATE_CPU_S", 60)
    fill(world, **limits)
    assert start(world).cluster.name == cluster


def test_behind_long_queues_it_goes_to_the_shortest(world, monkeypatch):
    monkeypatch.setattr(cluster_choice, "MAX_QUEUE_ESTIMATED", -1)
    fill(world)
    start(world, pool="a")
    assert start(world).cluster.name == "west"


def test_it_is_refused_only_if_no_cluster_could_ever_run_it(world):
    assert start(world, workers=3).cluster.name == "west"
    with pytest.raises(NeverFits):
        start(world, workers=4)


def test_it_avoids_a_cluster_that_cannot_be_reached(world):
    ClusterStatus.objects.filter(cluster__name="east").update(error="The API server does not answer.")
    assert world.submit().cluster.name == "west"


@pytest.mark.parametrize(
    ("answer", "cluster"), [(PASSED, "west"), (PreflightResult(("There is no such claim.",)), "east"), (None, "east")]
)
def test_it_goes_to_another_cluster_only_if_that_has_its_volumes(world, monkeypatch, answer, cluster):
    for pool in "ab":
        start(world, pool=pool)
    monkeypatch.setattr("scheduling.actions.jobs.pool_choice.preflight_key", lambda job: "key")
    monkeypatch.setattr(cluster_choice, "request_preflight", lambda job: answer if job.pools == ["c"] else None)
    assert world.submit(**SAVES_ON_NOTICE).cluster.name == cluster


@pytest.mark.parametrize(
    "values",
    [
        JOB | {"pull_secrets": ["registry"]},
        JOB | {"pod": {"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}}},
        {"manifest": yaml.safe_dump_all([MANIFEST, CLAIM])},
    ],
    ids=["pull secret", "host path", "claim"],
)
def test_a_job_stays_in_the_usual_cluster_if_another_might_lack_its_data(world, values):
    for pool in "ab":
        start(world, pool=pool)
    assert submit_job(values, actor=world.actor("member"))[0].cluster.name == "east"


def test_a_waiting_job_is_transferred_to_the_cluster_that_has_room_first(world):
    start(world, pool="c", env={"SIMULATED_RUNTIME": "1m"}, time_limit="100h")
    for pool in "aabbcc":
        start(world, pool=pool, time_limit="100h" if pool == "c" else "1h")
    first, second = start(world), start(world)
    transfer_waiting_jobs(world.clock.now)
    assert {job.cluster.name for job in Job.objects.queued()} == {"east"}

    world.run_for(90, step=30)
    transfer_waiting_jobs(world.clock.now)
    world.cycle()

    assert (pools_used()[7:], Job.objects.queued().get(cluster__name="east")) == (["c"], second)
    assert first.events.get(action="transfer").text == "Transferred to west, where it can start sooner."
    assert AuditEntry.objects.get(action="job.transfer").new == {"pools": ["c"]}


def test_a_job_that_has_started_meanwhile_is_not_transferred(world):
    job = start(world)
    job.cluster, job.pools = world.pool("c").cluster, ["c"]
    transfer_jobs({job.pk: job}, world.clock.now)
    assert Job.objects.get().cluster.name == "east"


def test_a_sweep_spreads_over_clusters_and_keeps_its_cap(world):
    values = {"job": JOB, "grid": {"SEED": list(range(9))}, "max_running": 6}
    sweep, _ = submit_sweep(values, actor=world.actor("member"))
    for _ in range(2):
        world.run_for(10, step=10)
        transfer_waiting_jobs(world.clock.now)
    assert (sorted(pools_used()), "pool" in sweep.spec) == (list("aabbcc"), False)
    assert Job.objects.throttled().count() == 3


def test_a_clone_names_only_the_pools_that_the_original_named(world):
    actor = world.actor("member")
    assert "pool" not in clone_job(world.submit(), actor)
    assert clone_job(world.submit(pool=["b", "a"]), actor)["pool"] == ["b", "a"]


@pytest.fixture
def snapshots_loaded(monkeypatch):
    load = Mock(wraps=cluster_choice.load_snapshot)
    monkeypatch.setattr(cluster_choice, "load_snapshot", load)
    return load


def test_a_burst_is_divided_like_a_bulk_and_loads_few_snapshots(world, snapshots_loaded):
    for _ in range(21):
        world.submit(**JOB)
    assert snapshots_loaded.call_count == 5  # east for the first job, then both for 4 jobs and for 16
    world.cycle()
    assert sorted(pools_used()) == list("aabbccc")
    assert {job.cluster.name for job in Job.objects.queued()} == {"east", "west"}


def test_choices_made_ahead_serve_only_like_jobs_and_only_for_seconds(world):
    assert [start(world, gpus=1).cluster.name for _ in range(2)] == ["east", "east"]
    assert start(world, workers=3).cluster.name == "west"
    cancel_job(Job.objects.get(workers=3), actor=world.actor("member"))
    start(world, pool="a", gpus=6)
    start(world, pool="b")
    world.run_for(10, step=5)
    assert start(world, gpus=1).cluster.name == "west"


def test_a_submission_does_not_need_the_cache(world, monkeypatch):
    monkeypatch.setattr(bursts, "cache", Mock(**dict.fromkeys(("get.side_effect", "set_many.side_effect"), RedisError)))
    assert [world.submit().cluster.name for _ in range(3)] == ["east", "east", "west"]


@pytest.mark.parametrize("most_estimated", [-1, 100], ids=["long queues", "short queues"])
def test_a_bulk_that_must_wait_is_divided_by_the_size_of_the_clusters(world, monkeypatch, most_estimated):
    monkeypatch.setattr(cluster_choice, "MAX_QUEUE_ESTIMATED", most_estimated)
    monkeypatch.setattr(cluster_choice, "ESTIMATE_CPU_S", 60)
    fill(world, a="1h", b="1h", c="1h")
    jobs, _ = submit_jobs({"jobs": [JOB | {"time_limit": "1h"}] * 7}, actor=world.actor("member"))
    assert sorted(job.cluster.name for job in jobs) == ["east"] * 4 + ["west"] * 3


def test_a_job_is_transferred_once_and_to_a_guarantee_before_borrowed_gpus(world):
    fill(world)
    job = start(world)
    for name, guaranteed in (("north", 0), ("south", 8), ("yonder", 0)):
        platform = {
            "clusters": [{"name": name, "backend": "simulated", "fleet": [{"model": "A", "nodes": 1}]}],
            "pools": [{"name": name, "cluster": name, "model": "A"}],
            "tenants": [{"name": "vision", "quotas": {name: {"guaranteed": guaranteed}}}],
        }
        apply_platform(platform, actor=COMMAND_LINE)
    world.run_for(10, step=10)
    transfer_waiting_jobs(world.clock.now)
    assert job.events.get(action="transfer").text == "Transferred to south, where it can start sooner."
