"""Random fleets, tenant trees and events, from fixed seeds, against the invariants.

`Story.cycle` verifies each decision, checks that the input's order makes no difference, and that a second cycle finds
nothing to do. What is checked here besides is counted from the runs alone, with none of the engine's bookkeeping.
"""

from random import Random

import pytest

from scheduling.engine.explain.feasibility import infeasibility_reason
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Quota, Tenant
from tests.support.engine.random_stories import (
    check_limits_of_new_runs,
    check_nodes,
    disturb,
    random_story,
    random_tree,
    submit_random,
)
from tests.support.engine.story import LOW, MINUTE, POOL, Story, racks, team

SEEDS = range(25)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold_through_any_events(seed):
    chance = Random(seed)
    story = random_story(chance)
    for minute in range(1, 70):
        for _ in range(chance.choice([0, 1, 1, 2])):
            submit_random(story, chance, minutes=chance.choice([3, 15, 60, 300]))
        disturb(story, chance)
        story.cycle()
        check_nodes(story)
        check_limits_of_new_runs(story)
        for job in story.waiting[:2]:
            assert (
                story.why_waiting(next(name for name, known in story.jobs.items() if known.id == job.id)).code != "next"
            )
        story.now = minute * MINUTE
    assert story.starts


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_never_loops(seed):
    """No job finishes in this test, so a preemption loop would never end."""
    chance = Random(seed)
    story = random_story(chance)
    story.tuning = Tuning(allowance=10**9, interruption_growth=1)  # cost must not be what ends it
    for minute in range(1, 25):
        submit_random(story, chance, minutes=10**6)
        story.at(minute)
    settled = len(story.through(1500, step=30).stops)
    assert len(story.through(2400, step=30).stops) == settled


@pytest.mark.parametrize("seed", SEEDS)
def test_every_feasible_job_starts_though_others_keep_arriving(seed):
    """Owners may keep their guarantees busy for ever, so after ten hours only Z, which has none, goes on submitting."""
    chance = Random(seed)
    story = random_story(chance)
    story.tenants.append(Tenant("Z", {node.pool: Quota(0) for node in story.nodes}))
    for minute in range(1, 15):
        submit_random(story, chance, minutes=45)
        story.at(minute)
    snapshot = story.snapshot()
    first = {name for name, job in story.jobs.items() if not infeasibility_reason(snapshot, job)}
    while first - {name for _, name, _ in story.starts} and story.now < 6000 * MINUTE:
        while len(story.waiting) < len(first) + 4:
            teams = "ABCDEFZ" if story.now < 600 * MINUTE else "Z"
            story.submit(f"{chance.choice(teams)}{len(story.jobs)}", "1x1", LOW, minutes=chance.choice([20, 50]))
            if len(story.jobs) > 5000:
                break
        story.at(story.now / MINUTE + 10, step=10)
    assert first <= {name for _, name, _ in story.starts}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_inside_its_guarantee_is_admitted_at_once_whoever_has_borrowed(seed):
    chance = Random(seed)
    nodes = racks(8, 8, 8, gpus=1)  # so that no job's shape can be in the way
    story = Story(nodes, random_tree(chance, nodes), tuning=Tuning())
    story.tenants = [team(one.name, one.quotas[POOL].guaranteed, parent=one.parent) for one in story.tenants]
    for turn in range(1, 25):
        name = f"{chance.choice('ABCDEF')}{turn}"
        story.submit(name, f"{chance.randint(1, 6)}x1", minutes=chance.choice([30, 1000]), exits_in=1)
        ledger = story.at(5 * turn).snapshot().ledger
        assert not [job for job in story.waiting if ledger.within_guarantee(job, POOL)]
