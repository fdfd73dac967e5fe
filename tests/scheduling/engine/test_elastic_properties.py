"""The invariants on random fleets, tenant trees and events, from fixed seeds, when most gangs are elastic."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Quota, Tenant
from tests.support.engine.random_stories import (
    OUT_OF_BUDGET,
    SAMPLED,
    check_limits_of_new_runs,
    check_nodes,
    disturb,
    random_story,
    random_tree,
    submit_random,
)
from tests.support.engine.story import GRACE, MINUTE, POOL, Story, racks, role, team

SEEDS = range(8)
GANGS = ["2x8", "3x8", "4x8", "4x2", "6x1", "5x4", [role("head", "1x0", cpu=1000), role("worker", "4x4")]]


def submit_often_elastic(story, chance, minutes):
    """Submits a random job, which two times in three is a gang that can run on fewer workers."""
    if chance.random() < 1 / 3:
        submit_random(story, chance, minutes)
        return
    queued = len(story.waiting)
    submit_random(story, chance, minutes, chance.choice(GANGS))
    for job in story.waiting[queued:]:
        fewest = chance.randint(len(job.roles[job.pools[0]]), job.workers - 1)
        story.jobs[next(reversed(story.jobs))] = story.waiting[-1] = replace(job, min_workers=fewest)


def sizes(story, name):
    return [len(nodes.split()) for _, job, nodes in story.starts if job == name]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold_through_any_events(seed):
    chance = Random(seed)
    story = random_story(chance)
    if seed % 3:
        story.tuning, story.may_run_out_of_budget = (SAMPLED, OUT_OF_BUDGET)[seed % 3 - 1], True
    for minute in range(1, 70):
        for _ in range(chance.choice([0, 0, 1, 2])):
            submit_often_elastic(story, chance, minutes=chance.choice([3, 15, 60, 300]))
        disturb(story, chance)
        story.cycle()
        check_nodes(story)
        check_limits_of_new_runs(story)
        story.now = minute * MINUTE
    for name, job in story.jobs.items():
        assert all((job.min_workers or job.workers) <= size <= job.workers for size in sizes(story, name))
    assert story.starts


@pytest.mark.parametrize("seed", SEEDS)
def test_resizing_never_loops_and_each_resize_is_followed_by_a_larger_attempt(seed):
    """No job finishes in the second part of this test, so a loop would never end."""
    chance = Random(seed)
    story = random_story(chance)
    story.tuning = Tuning(allowance=10**9, interruption_growth=1)  # cost must not be what ends it
    for minute in range(1, 25):
        submit_often_elastic(story, chance, minutes=chance.choice([20, 10**6]))
        story.at(minute)
    settled = len(story.at(60).through(1500, step=30).stops)
    assert len(story.through(2400, step=30).stops) == settled
    for name in story.jobs:
        reasons = [why for _, job, why in story.stops if job == name]
        for why, (before, after) in zip(reasons, pairwise(sizes(story, name)), strict=False):
            assert why != "resize" or after > before


@pytest.mark.parametrize("seed", SEEDS)
def test_a_guaranteed_job_starts_within_a_grace_period_whatever_an_elastic_borrower_does(seed):
    chance = Random(seed)
    nodes = racks(8, 8, 8, gpus=1)  # so that no job's shape can be in the way
    tenants = [team(one.name, one.quotas[POOL].guaranteed, parent=one.parent) for one in random_tree(chance, nodes)]
    story = Story(nodes, [*tenants, Tenant("Z", {POOL: Quota(0)})], tuning=Tuning())
    story.submit("Z0", "24x1", min_workers=1, saves_on_notice=True)
    deadlines = {}
    for turn in range(1, 40):
        name = f"{chance.choice('ABCDEF')}{turn}"
        story.at(turn).submit(name, f"{chance.randint(2, 4)}x1", minutes=chance.choice([2, 9]), min_workers=2)
        if turn % 9 == 0:
            story.submit(f"Z{turn}", "24x1", min_workers=1, saves_on_notice=True)
        job, snapshot = story.jobs[name], story.snapshot()
        is_only_one = sum(other.tenant == job.tenant for other in story.waiting) == 1
        if is_only_one and snapshot.ledger.within_guarantee(job, POOL):
            deadlines[name] = turn + GRACE / MINUTE + 1  # a job that restarts in this cycle is stopped in the next
    started = {name: minute for minute, name, _ in reversed(story.through(45).starts)}
    assert not {name: (started.get(name), due) for name, due in deadlines.items() if started.get(name, 99) > due}
