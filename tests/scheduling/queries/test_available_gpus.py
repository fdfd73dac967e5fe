"""The available GPUs, caps and maintenance that pages show agree with what the engine does."""

from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest

from scheduling.actions.fleet.maintenance import plan_maintenance
from scheduling.actions.jobs.rules import NeverFits
from scheduling.models import Node
from scheduling.queries.fleet.pool_load import list_pool_loads
from scheduling.queries.queue.available_gpus import list_available_gpus
from scheduling.queries.queue.dry_run import dry_run
from scheduling.queries.quotas.quota_usage import list_quota_usage
from tenants.actions.platform_file import apply_platform
from tenants.actor import COMMAND_LINE
from tests.support.scenario import SAVES, Scenario


@pytest.fixture
def busy(world):
    """The member has held 8 of the 32 GPUs, with 1 CPU and 2Gi, for two hours."""
    world.cycle()
    job = world.submit(cpu=1, memory="2Gi", env={"SIMULATED_RUNTIME": "9d"})
    world.run_for(3)
    world.run_for(7200, step=7200)
    return job


def change(name, quota=None, **fields):
    apply_platform(
        {"tenants": [{"name": name, **fields, "quotas": {"h100": quota} if quota else {}}]}, actor=COMMAND_LINE
    )


def close(world, nodes, in_hours=0):
    start = world.clock.now + timedelta(hours=in_hours)
    values = {"cluster": "lab", "nodes": nodes, "starts_at": start, "ends_at": start + timedelta(hours=2)}
    plan_maintenance(values | {"reason": "Fans"}, actor=COMMAND_LINE)


@pytest.mark.parametrize(
    ("tenant", "rule", "gpus", "cause"),
    [
        ("vision", {"person_limit": 16}, 8, "the cap per person in vision"),
        ("vision", {"cpu_limit": 3}, 16, "the CPU cap of vision"),
        ("research", {"memory_limit": "4Gi"}, 8, "the memory cap of research"),
        ("research", {"quota": {"guaranteed": 24, "limit": 24}}, 16, "the limit of research"),
        ("speech", {"quota": {"lend_limit": 0}}, 8, "what other teams lend"),
        ("vision", {"quota": {"budget_hours": 10}}, 0, "the spent budget of vision"),
        ("research", {"quota": {"guaranteed": 24, "budget_hours": 10, "budget_hard": True}}, 0, "the spent budget"),
    ],
)
def test_what_you_can_run_now_is_what_a_dry_run_would_start(world, busy, visit, tenant, rule, gpus, cause):
    change(tenant, **rule)

    said = visit("member").open("/").part("available-gpus")

    assert (f"Up to {gpus} GPUs" if gpus else "No room") in said
    assert f"Held back by {cause}" in said
    for workers in range(1, 4):
        forecast = dry_run({"name": "a", "image": "a", "gpus": 8, "workers": workers}, actor=world.actor("member"))
        assert (forecast.verdict == "now") == (8 * workers <= gpus)


def test_gpus_under_maintenance_are_not_free_and_shrink_the_guarantees(world, busy, visit):
    close(world, [node.name for node in Node.objects.exclude(name__in=busy.attempts.get().nodes)[:2]])

    page = visit("member").open("/")

    assert "Up to 8 GPUs" in page.part("available-gpus")
    assert "8 free, 16 unavailable" in page.part("pools")
    assert "16 GPUs of h100 out of service, and back in 2 h" in page.part("maintenance")
    assert "cut to 67%" in visit("admin").open("/").part("short-h100")


def test_gpus_due_for_maintenance_are_available_only_with_a_short_time_limit(world, busy, visit):
    close(world, [node.name for node in Node.objects.exclude(name__in=busy.attempts.get().nodes)[:2]], in_hours=3)

    said = visit("member").open("/").part("available-gpus")

    assert "Up to 8 GPUs" in said
    assert "are due for maintenance in 3 h 24 with a time limit of up to 2 h 50 min" in said


def test_closed_nodes_that_are_full_anyway_are_not_given_as_the_limit(world, busy, visit):
    close(world, busy.attempts.get().nodes, in_hours=3)

    assert "Held back" not in visit("member").open("/").part("available-gpus")


def disturb(scenario, chance, number):
    node, roll = chance.choice(list(Node.objects.all())), chance.random()
    if roll < 0.1:
        close(scenario.world, [node.name], in_hours=chance.choice([0.2, 3, 20]))
    elif roll < 0.15:
        scenario.cluster.cordoned ^= {node.name}
    elif roll < 0.25:
        scenario.change(
            chance.choice("ab"), {"lend_limit": chance.choice([None, 4])}, person_limit=chance.choice([None, 20])
        )
    else:
        fields = chance.choice([{}, {}, SAVES, {"cpu": 90}, {"exclusive": True}, {"time_limit": "2h"}])
        shape = chance.choice(["1x1", "1x3", "1x5", "1x8", "2x5", "3x8"])
        with suppress(NeverFits):
            scenario.submit(
                f"{chance.choice('ABC')}{number}", shape, chance.choice(["training", "low"]), minutes=90, **fields
            )
    scenario.clock.advance(minutes=chance.choice([3, 25]))
    scenario.world.cycle(2)


@pytest.mark.parametrize("seed", range(2))
def test_a_job_of_each_size_that_is_shown_would_start(db, clock, monkeypatch, seed):
    chance, started = Random(seed), 0
    scenario = Scenario(clock, monkeypatch, nodes=6, per_rack=2, a=(16, 40), b=(24, 48), c=(0, 48))
    for number in range(12):
        disturb(scenario, chance, number)
        actor = scenario.world.actor(f"{chance.choice('abc')}-member")
        [room] = list_available_gpus(actor, list_quota_usage(actor, clock.now), clock.now)
        sizes = [(room.gpus, 1, {}), (room.in_whole_nodes // 8, 8, {})]
        sizes += [(room.with_time_limit, 1, {"time_limit": f"{room.time_limit_s}s"})] * bool(room.time_limit_s)
        for workers, gpus, fields in sizes:
            if workers:
                forecast = dry_run(scenario.values("probe", f"{workers}x{gpus}", **fields), actor=actor)
                assert forecast.verdict == "now", (number, workers, gpus, fields, forecast.text)
                started += 1
        if not room.gpus:
            assert not dry_run(scenario.values("probe", "1x1"), actor=actor).at_once
    assert started


def test_a_job_on_a_cordoned_node_is_not_counted_twice(busy):
    Node.objects.filter(name__in=busy.attempts.get().nodes).update(cordoned=True)

    [load] = list_pool_loads()

    assert (load.used, load.free, load.unavailable) == (8, 24, 0)


def test_a_running_job_is_told_of_maintenance_on_its_own_nodes(world, busy, visit):
    own = busy.attempts.get().nodes
    close(world, [Node.objects.exclude(name__in=own)[0].name], in_hours=1)
    close(world, own, in_hours=5)

    assert "Maintenance on its nodes begins in 5 h" in visit("member").open(f"/jobs/{busy.pk}/").part("answer")


def test_a_teams_page_shows_each_of_its_caps(world, visit):
    change("vision", {"lend_limit": 0}, person_limit=4)

    caps = visit("viewer").open("/teams/vision/").part("caps")

    assert caps == "GPUs per person 4 in a cluster Lending in h100 At most 0 of its idle GPUs"


def test_the_list_shows_a_waiting_jobs_position_reason_and_estimate(world, visit):
    world.cycle()
    world.submit(workers=4, time_limit="55m")
    world.cycle(2)
    job = world.submit()

    page = visit("member").open("/jobs/")

    assert "1st in the queue" in page.part(f"job-{job.pk}")
    assert page.part(f"job-{job.pk}-why").endswith("limit of 32. Estimated start: in 1 h.")
    assert "In the queue 2nd" in visit("member").press("/jobs/check/", {"gpus": 8}).text


def test_a_cpu_cap_counts_each_workers_share_of_its_node(world, visit):
    change("vision", cpu_limit=64)  # 2 CPUs for each of the 32 GPUs that it may use
    world.cycle()
    world.submit(cpu=40)
    world.run_for(3)

    assert "Up to 12 GPUs" in visit("member").open("/").part("available-gpus")
    for workers, verdict in ((3, "now"), (4, "later")):
        asked = {"name": "a", "image": "a", "gpus": 4, "workers": workers}
        assert dry_run(asked, actor=world.actor("member")).verdict == verdict
