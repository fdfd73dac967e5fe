"""Whatever other teams queue or hold, a guarantee can be used and a cycle's work is bounded."""

from dataclasses import replace
from math import inf
from random import Random

import pytest

from scheduling.engine.cycle import plan
from scheduling.engine.explain.causes import wait_causes
from scheduling.engine.explain.reasons import Explainer
from scheduling.engine.resources import Resources
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Role
from tests.benchmarks.scale.plans import verify_and_apply
from tests.support.engine import generated
from tests.support.engine.crowded import CrowdedCluster, calls_made
from tests.support.engine.generated import BLOCK, HOUR, NOW
from tests.support.engine.random_stories import OUT_OF_BUDGET, TIERS
from tests.support.engine.story import GRACE, HIGH, LOW, MINUTE, RACK, Story, racks, team


def cycles_until_held(cluster, jobs, most, snapshot=None, start=NOW):
    """Runs a cycle each second, and returns how many it took to admit the jobs."""
    snapshot = snapshot or cluster.snapshot()
    for cycle in range(most):
        verify_and_apply(snapshot, plan(snapshot, start + cycle), start + cycle)
        if not any(job.id in snapshot.waiting for job in jobs):
            return cycle + 1
    return inf


@pytest.mark.parametrize("gangs", [1, 1100])
def test_gangs_that_cannot_be_placed_keep_no_other_team_from_its_guarantee(gangs):
    cluster = CrowdedCluster()
    cluster.submit_hopeless_gangs(gangs, NOW - 5 * HOUR)
    for number in range(1100):
        cluster.submit("borrower", 1, 1 + number % 8, NOW - 5, cpu=1000 + number)
    owners = [cluster.submit("owner", 1, 4, cpu=1000 + number) for number in range(16)]
    assert cycles_until_held(cluster, owners, 3) <= 3


def hopeless_gangs(cluster, number):
    cluster.submit_hopeless_gangs(number, NOW - 5 * HOUR)


def gangs_of_many_roles(cluster, number):
    """Queues gangs whose roles each fit on the empty nodes, while together they need one node more than there is."""
    last = cluster.nodes[-1].name
    cluster.runs = [run for run in cluster.runs if run.nodes == (last,)]
    for each in range(number):
        job = cluster.job(cluster.hostile[0], 1, 1, NOW - 5 * HOUR)
        asks = (Resources(gpus=1, cpu=65_000 + each + role) for role in range(16))
        roles = tuple(Role(f"role-{role}", len(cluster.nodes) // 16, ask) for role, ask in enumerate(asks))
        cluster.waiting.append(replace(job, roles={generated.POOL: roles}))


def plan_and_explain(cluster):
    snapshot = cluster.snapshot()
    explainer = Explainer(snapshot, NOW)
    return {
        "plan": calls_made(plan, snapshot, NOW)[1],
        "causes": calls_made(list, wait_causes(snapshot, NOW, -inf))[1],
        "reasons": calls_made(list, map(explainer.explain, cluster.waiting))[1],
    }


@pytest.mark.parametrize("flood", [hopeless_gangs, gangs_of_many_roles])
def test_more_hopeless_jobs_add_only_the_work_of_reading_them(flood):
    work = []
    for number in (50, 400):
        cluster = CrowdedCluster(32)
        cluster.tuning = Tuning(search_work=5000)
        flood(cluster, number)
        work.append(plan_and_explain(cluster))
    for step in work[0]:
        assert (work[1][step] - work[0][step]) / 350 < 1500, step  # one search or packing is over 10,000 calls


def random_flood(cluster, chance, number):
    """Queues jobs of one random kind, no two of them alike, which the hostile team's guarantee may or may not cover."""
    workers, gpus, roles = chance.choice([8, 8, 40]), chance.choice([1, 2, 4]), chance.choice([1, 1, 3])
    waited, names = chance.choice([1, 30 * HOUR]), [node.name for node in cluster.nodes]
    has_selector, has_toleration, is_elastic = (chance.random() < 0.5 for _ in range(3))
    for each in range(number):
        job = cluster.job(cluster.hostile[0], 1, 1, NOW - waited, level=BLOCK, required=True)
        role = Role("role", workers // roles, Resources(gpus=gpus, cpu=1000 + each))
        role = replace(role, nodes=frozenset(chance.sample(names, 12))) if has_selector else role
        role = replace(role, tolerations=frozenset([f"taint-{each}"])) if has_toleration else role
        all_roles = tuple(replace(role, name=f"role-{index}") for index in range(roles))
        fewest = roles * role.count - 1 if is_elastic else None
        cluster.waiting.append(replace(job, roles=dict.fromkeys(job.pools, all_roles), min_workers=fewest))


@pytest.mark.parametrize("seed", range(8))
def test_a_hostile_teams_jobs_cost_only_their_reading_and_delay_no_guarantee(seed):
    calls = []
    for number in (100, 500):
        cluster = CrowdedCluster(16)
        cluster.tuning = Tuning(search_work=1000)
        random_flood(cluster, Random(seed), number)
        owner = cluster.submit("owner", 1, 8)  # no smaller than the flood's jobs, and so behind them
        cycles, made = calls_made(cycles_until_held, cluster, [owner], 1)
        assert cycles == 1
        calls.append(made)
    assert (calls[1] - calls[0]) / 400 < 200  # a search is thousands of calls


def test_a_flood_of_jobs_without_gpus_starts_over_several_cycles():
    cluster = CrowdedCluster(32)
    cluster.tuning = Tuning(search_work=1000)
    for _ in range(300):
        cluster.submit(cluster.hostile[0], 1, 0)
    late = cluster.submit("owner", 1, 0, NOW + 1)
    started = [decision.job for decision in plan(cluster.snapshot(), NOW + 1).decisions]
    assert late.id in started
    assert len(started) < 100
    assert cycles_until_held(cluster, cluster.waiting, 20, start=NOW + 1) < inf


def test_one_teams_oldest_jobs_do_not_take_every_recorded_cause():
    cluster = CrowdedCluster(32)
    cluster.submit_hopeless_gangs(600)
    late = cluster.submit("owner", 1, 8)
    assert [late] in [jobs for jobs, _ in wait_causes(cluster.snapshot(), NOW, -inf)]


def with_hostile_teams(number):
    """Returns a cluster in which each of these teams has jobs inside its guarantee that want protected jobs' node."""
    cluster = CrowdedCluster(64, number)
    cluster.tuning = Tuning(search_work=3000)
    for run in cluster.runs[:8]:
        run.job = replace(run.job, tier=generated.CRITICAL)
    for name in cluster.hostile:
        for each in range(3):
            job = cluster.job(name, 1, 1, NOW - HOUR, cpu=1000 + each)
            (role,) = job.roles[generated.POOL]
            only_there = replace(role, nodes=frozenset(cluster.runs[0].nodes))
            cluster.waiting.append(replace(job, roles={generated.POOL: (only_there,)}))
    return cluster


def test_more_hostile_teams_add_no_searches():
    searches = []
    for teams in (24, 96):
        snapshot = with_hostile_teams(teams).snapshot()
        assert plan(snapshot, NOW).decisions == ()
        searches.append(snapshot.searches)
    assert 0 < searches[1] <= searches[0] < 24


def test_a_guarantee_is_used_at_once_however_many_teams_are_known_to_search_in_vain():
    cluster = with_hostile_teams(48)
    snapshot, now = cluster.snapshot(), NOW
    while (decided := plan(snapshot, now)).is_unfinished:
        snapshot.remember(decided, now)
        now += 1
        assert now - NOW <= 48
    snapshot.remember(decided, now)
    for _ in range(5):
        now += 1
        snapshot.enqueue(job := cluster.job("owner", 1, 4, now))
        assert cycles_until_held(cluster, [job], 1, snapshot, now) == 1


@pytest.mark.parametrize("workers", [1, 3], ids=["smaller than them", "larger than them"])
def test_a_teams_old_job_is_soon_found_behind_its_own_hopeless_ones(workers):
    cluster = CrowdedCluster(32)
    cluster.tuning = Tuning(search_work=300)
    for each in range(300):
        cluster.submit(cluster.hostile[0], 2, 8, NOW - 6 * HOUR, cpu=1000 + each, needs=frozenset(["none has this"]))
    feasible = cluster.submit(cluster.hostile[0], workers, 8, NOW - 5 * HOUR, level=BLOCK)
    assert cycles_until_held(cluster, [feasible], 10) < inf


def test_a_large_gang_reclaims_though_its_search_costs_many_budgets():
    cluster = CrowdedCluster(saves_on_notice=True)
    cluster.tuning = Tuning(search_work=300)
    cluster.submit_hopeless_gangs(1)  # it can be placed here, by moving the jobs that cannot be evicted
    assert cycles_until_held(cluster, cluster.waiting, 1) == 1


def test_a_guaranteed_job_takes_over_only_the_borrowers_holds_that_it_needs():
    story = Story(racks(3), [team("A", 8), team("B", 0)])
    for number in (1, 2, 3):
        story.running(f"B{number}", "1x8", f"n{number}", LOW)
    story.at(1)
    for number in (4, 5, 6):
        story.submit(f"B{number}", "1x8", HIGH)
    story.at(2).submit("A1", "1x8")
    story.through(10)
    assert [minute for minute, _, _ in story.starts] == [3, 3, 3]
    assert "A1" in [name for _, name, _ in story.starts]
    assert [why for _, _, why in story.stops] == ["tier"] * 3


def hostile_story(chance, gpus):
    """Returns a story in which every worker has `gpus` GPUs, so that H's unused guarantee can always be reclaimed."""
    nodes = racks(*(chance.randint(2, 4) for _ in range(3)), per_block=2, gpus=gpus * chance.choice([1, 1, 2]))
    places = sum(node.capacity.gpus for node in nodes) // gpus
    shares = {"H": chance.randint(1, places // 3)}
    for name in "ABCD":
        shares[name] = chance.randint(0, (places - sum(shares.values())) // 2)
    parents = {name: chance.choice([None, "x", "y"]) for name in shares}
    tenants = [team(name, share * gpus, parent=parents[name]) for name, share in shares.items()]
    for department in {*parents.values()} - {None}:
        guaranteed = gpus * sum(share for name, share in shares.items() if parents[name] == department)
        tenants.append(team(department, guaranteed, chance.choice([None, guaranteed + gpus])))
    tuning = replace(chance.choice([Tuning(), OUT_OF_BUDGET]), gang_starvation_threshold=2 * MINUTE)
    story = Story(nodes, tenants, chance.random() < 0.7, chance.random() < 0.3, tuning, may_run_out_of_budget=True)
    return story, shares["H"]


def submit_hostile(story, chance, gpus):
    name = chance.choice("ABCD")
    for _ in range(chance.choice([1, 1, 2, 8])):
        story.submit(
            f"{name}{len(story.jobs)}",
            f"{chance.choice([1, 1, 2, 3, 4, 8])}x{gpus}",
            chance.choice(TIERS),
            minutes=chance.choice([3, 10, 1000]),
            limit=chance.choice([None, 30]),
            cpu=len(story.jobs),
            queued_at=story.now - chance.choice([0, 30 * HOUR]),  # so that some reserve at once
            saves_on_notice=chance.random() < 0.5,
            **chance.choice([{}, RACK]),
        )


@pytest.mark.parametrize("seed", range(16))
def test_a_job_inside_its_guarantee_starts_within_a_grace_period_whatever_other_teams_do(seed):
    chance = Random(seed)
    gpus = chance.choice([1, 8])
    story, places = hostile_story(chance, gpus)
    submitted = {}
    for minute in range(1, 32):
        submit_hostile(story, chance, gpus)
        if minute % 5 == 0 and minute < 30:  # its earlier job has ended by now
            submitted[f"H{minute}"] = story.now
            story.submit(f"H{minute}", f"{chance.randint(1, places)}x{gpus}", chance.choice(TIERS), minutes=1)
        while story.cycle().is_unfinished:
            story.now += 0.001
        story.now = minute * MINUTE + minute  # a little later each time, so that a late stop has ended too
    waits = {name: minute * MINUTE - submitted[name] for minute, name, _ in story.starts if name in submitted}
    assert waits.keys() == submitted.keys()
    assert max(waits.values()) < GRACE + 5
