"""Large clusters and long queues, in which the engine relies on indexes and bounds its searches."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from scheduling.engine.cycle import plan
from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.placement.domains import spans
from scheduling.engine.placement.fit import needed_until, place
from scheduling.engine.queue.admission import Admission
from scheduling.engine.queue.prefilter import Prefilter
from scheduling.engine.queue.reservations import Reservations, reserve_quota
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Quota, Tenant
from tests.benchmarks.scale.plans import verify_and_apply
from tests.benchmarks.scale.reclaim import FILLINGS, full_cluster, reclaim
from tests.benchmarks.scale.variants import VARIANTS
from tests.support.engine import generated, random_flavors
from tests.support.engine.generated import NOW, busy_cluster
from tests.support.engine.random_stories import (
    OUT_OF_BUDGET,
    SAMPLED,
    check_limits_of_new_runs,
    check_nodes,
    disturb,
    random_story,
    submit_random,
)
from tests.support.engine.story import LOW, MINUTE, POOL, RACK, Story, racks, team

SMALLEST_LARGE = 0.06  # of the benchmarks' size


def eventful(seed, tuning, minutes):
    """Yields a random story before each of its cycles."""
    chance = Random(seed)
    story = random_story(chance)
    story.tuning = replace(tuning, gang_starvation_threshold=2 * MINUTE, guarantee_starvation_threshold=20 * MINUTE)
    story.pool_settings = {"starvation_threshold": 5 * MINUTE}
    story.may_run_out_of_budget = tuning is OUT_OF_BUDGET
    for minute in range(1, minutes):
        for _ in range(chance.choice([0, 1, 2, 3])):
            submit_random(story, chance, minutes=chance.choice([3, 15, 60]))
        disturb(story, chance)
        yield story
        story.cycle()
        check_nodes(story)
        check_limits_of_new_runs(story)
        story.now = minute * MINUTE


@pytest.mark.parametrize("tuning", [SAMPLED, OUT_OF_BUDGET], ids=["sampled", "out of budget"])
@pytest.mark.parametrize("seed", range(3, 11))
def test_the_invariants_hold_through_any_events(seed, tuning):
    *_, story = eventful(seed, tuning, 35)
    assert story.starts


@pytest.mark.parametrize("seed", range(6))
def test_the_invariants_hold_across_flavors(seed):
    chance = Random(seed)
    story = random_flavors.random_story(chance)
    story.tuning = SAMPLED
    for minute in range(1, 30):
        random_flavors.submit_random(story, chance)
        random_flavors.disturb(story, chance)
        random_flavors.check(story.at(minute))
    assert story.starts


@pytest.mark.parametrize("seed", range(10, 18))
def test_the_indexes_and_the_prefilter_agree_with_an_exhaustive_scan(seed):
    for story in eventful(seed, Tuning(), 35):
        snapshot = story.snapshot()
        for pool in snapshot.pool_states:
            admission = Admission(snapshot, pool, story.now)
            prefilter, all_limits = Prefilter(admission), reserve_quota(snapshot, pool, story.now)
            for name, heads in snapshot.team_heads[pool].items():
                entitled = prefilter.filter_guaranteed(name, prefilter.front_of_queue(name))
                assert set(filter(admission.is_within_guarantee, heads)) <= set(entitled)
                with_room = {job for job in heads if admission.decide(job, may_preempt=False)}
                assert with_room <= set(prefilter.with_room(name, heads))
                assert all(map(prefilter.has_room, with_room))
                above = {"", *(account.tenant for account in snapshot.ledger.accounts[pool][name].path)}
                over_it = [each for each in all_limits if each.violation.tenant in above]
                assert Reservations(snapshot, pool, story.now).for_team(name) == over_it
                for job in (job for job in heads if len(job.roles[pool]) == 1 and job.total_gpus):
                    check_against_every_host(snapshot, job, pool, story.now)


def check_against_every_host(snapshot, job, pool, now):
    """Checks that the index finds a placement if one exists, and one in a single domain if such a one exists."""
    (pods,), pool_state = job.pod_sets(pool), snapshot.pool_states[pool]
    until, places = needed_until(job, now, snapshot.tuning), Counter()
    for host in (host for host in pool_state.hosts.values() if host.is_usable(pods, now, until)):
        places.update(dict.fromkeys(enumerate(("", *host.path, host.name)), host.slots(pods)))
    depth = max((depth for (depth, _), count in places.items() if count >= job.workers), default=-1)
    found = place(snapshot, job, pool, now)
    assert bool(found) == (depth > job.level if job.required else depth >= 0)
    if found:
        assert [1, *spans(map(pool_state.hosts.get, found)), len(set(found))][depth] == 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_plan_for_a_large_cluster_verifies_whatever_the_order_of_its_input(variant):
    cluster = replace(VARIANTS[variant](SMALLEST_LARGE, seed=3), tuning=Tuning(search_work=3000))
    snapshot, now = cluster.snapshot(), NOW + 30
    decided = plan(snapshot, now)
    backwards = {name: getattr(cluster, name)[::-1] for name in ("nodes", "tenants", "runs", "waiting")}
    assert decided.decisions
    assert decided == plan(replace(cluster, **backwards).snapshot(), now)
    verify_and_apply(snapshot, decided, now)


@pytest.mark.parametrize("filling", FILLINGS)
def test_a_large_gang_reclaims_one_block_of_a_large_pool(filling):
    claim, snapshot = reclaim(full_cluster(0.3, FILLINGS[filling], seed=1, level=generated.BLOCK), [])
    assert snapshot.tuning.sample_size(snapshot.node_count, 0) < snapshot.node_count
    assert spans(map(snapshot.pool_states[generated.POOL].hosts.get, claim.nodes))[generated.BLOCK] == 1


def test_gangs_that_find_no_rack_keep_no_small_job_from_free_room():
    story = Story(racks(2, 2, 2), [team("A", 0), team("B", 48)], tuning=OUT_OF_BUDGET)
    for number in (1, 3, 5):
        story.running(f"B{number}", "1x8", f"n{number}")
    for number in range(40):
        story.submit(f"A{number}", "2x8", cpu=1000 + number, **RACK)
    story.submit("A-small", "1x8", LOW)
    assert [name for _, name, _ in story.through(0).starts] == ["A-small"]


def test_a_job_that_can_reclaim_is_not_left_out_for_ever_behind_teammates_that_cannot():
    story = Story(racks(2, 2), [team("A", 16), team("B", 0), team("C", 16)], tuning=OUT_OF_BUDGET)
    for name, node in (("B1", "n1"), ("C1", "n2"), ("B2", "n3"), ("C2", "n4")):
        story.running(name, "1x8", node)
    story.at(1)
    for number in range(20):
        story.submit(f"A{number}", "2x8", cpu=1000 + number, **RACK)
    story.submit("A-last", "1x8", LOW)
    assert "A-last" in [name for _, name, _ in story.through(10).starts]


def test_queueing_all_at_once_is_the_same_as_one_by_one():
    cluster = busy_cluster(0.02)
    cluster.waiting += [replace(job, id=-job.id) for job in cluster.waiting[::3]]
    one_by_one = replace(cluster, waiting=[]).snapshot()
    for job in cluster.waiting:
        one_by_one.enqueue(job)
    at_once = cluster.snapshot()
    assert (at_once.waiting, at_once.queues, at_once.team_heads) == (
        one_by_one.waiting,
        one_by_one.queues,
        one_by_one.team_heads,
    )


def test_one_teams_hopeless_jobs_use_up_only_its_own_part_of_the_budget():
    story = Story(
        racks(2, 2, 2, 2),
        [team("A", 16), team("B", 0), team("C", 32), team("D", 8)],
        tuning=Tuning(search_work=4000),
    )
    for number in range(1, 9):
        story.running(f"{'BC'[number % 2]}{number}", "1x8", f"n{number}")
    story.at(1)
    for number in range(200):
        story.submit(f"A{number}", "2x8", cpu=1000 + number, **RACK)
    story.submit("D1", "1x8")
    assert [(minute, why) for minute, _, why in story.through(1).stops] == [(1, "reclaim")]


def test_a_small_cluster_does_not_use_up_the_budget():
    story = Story(racks(8, 8), [team("A", 128), team("B", 0)], tuning=Tuning())
    for number in range(16):
        story.running(f"B{number}", "1x8", f"n{number + 1}")
    story.at(1)
    for number in range(16):
        story.submit(f"A{number}", "1x8", cpu=1000 + number)
    assert [minute for minute, _, _ in story.through(1).stops] == [1] * 16


def test_nodes_that_differ_by_a_little_memory_are_told_apart_where_it_matters():
    nodes = [
        replace(node, capacity=node.capacity | {"memory": 2**40 + number}) for number, node in enumerate(racks(2, 2))
    ]
    story = Story(nodes, [Tenant("A", {POOL: Quota(32)})])
    assert len(story.snapshot().pool_states[POOL].classes()) == 1

    def refusal(shape, more, **topology):
        cause = infeasibility_reason(story.snapshot(), story.job("A", shape, memory=2**40 + more, **topology))
        return cause and cause.code

    assert [refusal("3x8", 1), refusal("4x8", 1), refusal("1x8", 4)] == [None, "pool_too_small", "node_too_small"]
    assert [refusal("2x8", 2, **RACK), refusal("2x8", 3, **RACK)] == [None, "domain_too_small"]
