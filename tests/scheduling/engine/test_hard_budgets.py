"""A team past a hard budget has no guarantee, and its running jobs give way to any that wait."""

from dataclasses import replace
from random import Random

import pytest

from scheduling.engine.decisions import Claim, PreemptionReason, Stop
from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Overspent
from scheduling.engine.verify.checks import verified
from scheduling.engine.verify.inputs import Violation
from tests.support.engine.random_stories import check_limits_of_new_runs, check_nodes, random_story, submit_random
from tests.support.engine.story import NORMAL, POOL, PROTECTED, Story, racks, team

SPENT = {"overspent": Overspent.HARD}
WITH_MIN_RUN = replace(NORMAL, min_run=600)


@pytest.mark.parametrize("tier", [WITH_MIN_RUN, PROTECTED], ids=["preemptible", "protected"])
@pytest.mark.parametrize("guaranteed", [0, 8], ids=["for a borrower", "for a guarantee"])
@pytest.mark.parametrize("since", [-1, -10_000], ids=["new", "days unsaved"])
def test_its_jobs_give_way_at_once_and_wait_for_the_budget(tier, guaranteed, since):
    story = Story(racks(1), [team("A", 8, lend_limit=0, **SPENT), team("B", guaranteed)], tuning=Tuning())
    story.running("A1", "1x8", "n1", tier, since=since)
    story.submit("B1", "1x1", minutes=1)
    assert (story.through(5).stops, story.starts) == ([(0, "A1", "budget")], [(2, "B1", "n1")])
    assert story.why_waiting("A1").code == "budget"


def test_its_jobs_run_on_while_nobody_needs_their_gpus():
    story = Story(racks(2), [team("A", 16, **SPENT), team("B", 0)])
    story.running("A1", "1x8", "n1", since=-1)
    story.submit("A2", "1x8")
    story.submit("B1", "1x8")
    assert (story.through(10).stops, story.starts) == ([], [(0, "B1", "n2")])


def test_a_soft_budget_leaves_the_guarantee():
    story = Story(racks(1), [team("A", 8, overspent=Overspent.SOFT), team("B", 0)])
    story.running("A1", "1x8", "n1", since=-1)
    story.submit("B1", "1x8")
    assert story.through(10).stops == []
    claim = Claim(story.jobs["B1"].id, POOL, ("n1",), (Stop(story.jobs["A1"].id, PreemptionReason.BUDGET),))
    with pytest.raises(Violation, match="cannot be stopped for budget"):
        list(verified(story.snapshot(), [claim], story.now))


@pytest.mark.parametrize("spender", ["x", "A"])
def test_a_department_neither_shields_its_team_nor_leaves_it_a_guarantee(spender):
    spent = {name: SPENT if name == spender else {} for name in "xA"}
    story = Story(racks(1), [team("x", 8, **spent["x"]), team("A", 8, parent="x", **spent["A"]), team("B", 0)])
    story.running("A1", "1x8", "n1", since=-1)
    story.submit("B1", "1x8")
    assert story.through(2).stops == [(0, "A1", "budget")]


def test_a_borrower_takes_nothing_from_a_team_beside_it():
    story = Story(racks(2), [team("A", 8, **SPENT), team("B", 0), team("C", 0)])
    story.running("A1", "1x8", "n1", since=-1)
    story.running("C1", "1x8", "n2", since=-1)
    story.submit("B1", "2x8")
    assert story.through(10).stops == []


@pytest.mark.parametrize(("guaranteed", "minute"), [(0, 10), (8, 0)])
def test_a_job_that_has_resumed_gets_its_minimum_run_against_borrowers(guaranteed, minute):
    story = Story(racks(1), [team("A", 8, **SPENT), team("B", guaranteed)])
    story.running("A1", "1x8", "n1", WITH_MIN_RUN, since=-0.5, interruptions=1)
    story.submit("B1", "1x8")
    assert story.through(12).stops == [(minute, "A1", "budget")]


def test_the_guarantee_comes_back_with_the_budget():
    story = Story(racks(1), [team("A", 8, **SPENT), team("B", 0)])
    story.running("B1", "1x8", "n1", since=-1)
    story.submit("A1", "1x8")
    story.at(5).tenants[0] = team("A", 8)
    assert story.through(7).stops == [(5, "B1", "reclaim")]


@pytest.mark.parametrize("seed", range(4))
def test_the_invariants_hold_and_preemption_settles_as_budgets_come_and_go(seed):
    """People's past use and the jobs that take any pool are random too. No job finishes, so a loop would never end."""
    chance = Random(seed)
    story = random_story(chance)

    def measured(quota):
        past_use = {person: chance.choice([0, 1, 8]) for person in (None, "p", "q")}
        return replace(quota, overspent=chance.choice([None, None, None, *Overspent]), past_use_by_person=past_use)

    for minute in range(1, 40):
        submit_random(story, chance, minutes=10**6)
        story.waiting = [replace(job, any_pool=job.id % 2 == 0) for job in story.waiting]
        if minute % 10 == 0:
            story.tenants = [
                replace(tenant, quotas={pool: measured(quota) for pool, quota in tenant.quotas.items()})
                for tenant in story.tenants
            ]
        story.at(minute)
        check_nodes(story)
        check_limits_of_new_runs(story)
    settled = len(story.through(1560, step=60).stops)
    assert len(story.through(2400, step=60).stops) == settled
