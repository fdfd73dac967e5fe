"""Which jobs are preempted, and when."""

from dataclasses import replace

import pytest

from scheduling.engine.tuning import DEFAULT_TUNING
from tests.benchmarks.optimality import compare, reclaim_trial
from tests.support.engine.story import HIGH, LOW, MINUTE, NORMAL, PROTECTED, Story, racks, team

SAVES = {"saves_on_notice": True}


def victim_of_two(first, second):
    story = Story(racks(2), [team("A", 8), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1", **first)
    story.running("B2", "1x8", "n2", **second)
    story.now = 120 * MINUTE
    story.submit("A1", "1x8")
    return story.cycle() and story.stops[0][1]


@pytest.mark.parametrize(
    ("cheaper", "dearer"),
    [
        pytest.param(SAVES, {"since": 100}, id="one that saves on notice has nothing unsaved"),
        pytest.param({"since": 100}, {}, id="silence buys no immunity, but the newer loses less"),
        pytest.param(SAVES, SAVES | {"interruptions": 2}, id="earlier stops count"),
        pytest.param(SAVES, SAVES | {"restore_time": 600}, id="a slow restore counts"),
        pytest.param(SAVES | {"tier": LOW}, SAVES, id="the lower tier"),
        pytest.param({"tier": LOW, "saved": 119}, SAVES, id="the lower tier, though it loses a minute"),
        pytest.param(SAVES, {"tier": LOW}, id="the higher tier, if the lower would lose hours"),
        pytest.param(SAVES | {"save_time": 10**6}, {"saved": 110}, id="a save counts for no more than the grace"),
    ],
)
def test_the_cheaper_victim_is_taken(cheaper, dearer):
    assert (victim_of_two(cheaper, dearer), victim_of_two(dearer, cheaper)) == ("B1", "B2")


def test_minimum_run_time_protects_against_a_higher_tier_but_not_against_reclaim():
    with_min_run = replace(NORMAL, min_run=10 * MINUTE)
    for claimant, stop in [("A1", (1, "B1", "reclaim")), ("B2", (10, "B1", "tier"))]:
        story = Story(racks(1), [team("A", 8), team("B", 0)])
        story.running("B1", "1x8", "n1", with_min_run)
        story.at(1).submit(claimant, "1x8", HIGH)
        assert story.through(20).stops == [stop]


def a_borrowers_higher_tier_arrives():
    story = Story(racks(1), [team("A", 0)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x8", "n1", LOW, checkpoint_every=7200)
    story.now = 100 * MINUTE
    story.submit("A2", "1x8", HIGH)
    return story


def test_a_higher_tier_waits_for_the_victims_next_checkpoint_when_much_would_be_lost():
    story = a_borrowers_higher_tier_arrives()
    assert story.at(120).stops == []
    story.checkpoint("A1")
    assert story.through(125).stops == [(120, "A1", "tier")]


def test_a_higher_tier_does_not_wait_for_ever_on_a_victim_that_never_saves():
    story = a_borrowers_higher_tier_arrives()
    assert story.through(600, step=5).stops == [(340, "A1", "tier")]


def test_inside_the_guarantee_a_higher_tier_does_not_wait():
    story = Story(racks(1), [team("A", 8)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x8", "n1", LOW)
    story.now = 100 * MINUTE
    story.submit("A2", "1x8", replace(HIGH, can_borrow=False))
    assert story.through(101).stops == [(100, "A1", "tier")]


@pytest.mark.parametrize(("queued", "hours", "victim"), [(0, 0, "B1"), (3, 0, "B2"), (3, 3, "B1")])
def test_one_larger_victim_is_preferred_when_its_gpus_start_several_jobs_and_it_loses_little(queued, hours, victim):
    story = Story(racks(1), [team("A", 4), team("B", 0), team("C", 3)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x1", "n1", saved=600 - 60 * hours)
    story.running("B2", "1x4", "n1", saved=600 - 60 * hours)
    story.running("C1", "1x3", "n1")
    story.now = 600 * MINUTE
    for number in range(1 + queued):
        story.submit(f"A{number}", "1x1")
    assert story.through(600).stops[0] == (600, victim, "reclaim")


def test_a_team_with_many_cheap_jobs_gives_up_only_what_it_borrows():
    story = Story(racks(14), [team("A", 16), team("B", 96), team("C", 0)], tuning=DEFAULT_TUNING)
    for number in range(1, 14):
        story.running(f"B{number}", "1x8", f"n{number}", **SAVES)
    story.running("C1", "1x8", "n14")
    story.now = 600 * MINUTE
    story.submit("A1", "2x8")
    assert sorted(name[0] for _, name, _ in story.through(600).stops) == ["B", "C"]


def test_a_job_stops_its_own_lower_tier_and_a_borrower_together():
    story = Story(racks(2), [team("A", 16), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x1", "n1", LOW, **SAVES)
    story.running("B1", "1x8", "n2", **SAVES)
    story.at(10).submit("A2", "2x8")
    assert sorted(story.through(15).stops) == [(10, "A1", "tier"), (10, "B1", "reclaim")]


def test_minimum_run_time_does_not_keep_a_higher_tier_from_its_guarantee():
    story = Story(racks(1), [team("A", 8)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x1", "n1", replace(LOW, min_run=10 * MINUTE))
    story.at(1).submit("A2", "1x8", PROTECTED)
    assert story.through(5).stops == [(1, "A1", "tier")]


def test_fair_share_does_not_wait_for_ever_on_a_victim_that_never_saves():
    story = Story(racks(2), [team("A", 0), team("B", 0)], fair_share=True, tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1")
    story.running("B2", "1x8", "n2", since=5)
    story.now = 60 * MINUTE
    story.submit("A1", "1x8")
    assert story.through(400, step=20).stops == [(300, "B2", "fair_share")]


def test_days_of_work_are_not_thrown_away_when_the_job_that_borrows_is_about_to_start():
    story = Story(racks(2), [team("A", 8), team("B", 8)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1")
    story.running("B2", "1x8", "n2", LOW, **SAVES)
    story.now = 3000 * MINUTE
    story.submit("B3", "1x8")
    story.at(3001).submit("A1", "1x8")
    assert story.through(3010).stops == [(3000, "B2", "tier")]
    assert story.starts == [(3002, "A1", "n2")]


def test_reclaim_finds_a_way_whenever_there_is_one_and_nearly_always_the_cheapest():
    found = compare(reclaim_trial, 100)
    assert found.missed == 0
    assert found.optimal >= 0.9
