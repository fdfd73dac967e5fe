"""Which gangs are reported as waiting only for a closer placement."""

from dataclasses import replace
from random import Random

from scheduling.engine.explain.locality import waiting_for_locality
from scheduling.engine.queue.admission import Admission
from scheduling.engine.tuning import DEFAULT_TUNING
from tests.support.engine.random_stories import disturb, random_story, submit_random
from tests.support.engine.story import MINUTE, Story, racks, team


def test_a_gang_is_reported_just_when_accepting_a_spread_would_admit_it():
    reports = 0
    for seed in range(12):
        chance = Random(seed)
        story = random_story(chance)
        for minute in range(1, 25):
            submit_random(story, chance, minutes=chance.choice([3, 15, 60]))
            disturb(story, chance)
            story.cycle()
            snapshot = story.snapshot()
            reported = {job.id for job, _ in waiting_for_locality(snapshot, story.now)}
            for job in (queue[0] for queue in snapshot.queues.values()):
                turns = [Admission(snapshot, pool, story.now) for pool in job.pools]
                helps = any(turn.decide(replace(job, accepts_spread=True), may_preempt=False) for turn in turns)
                assert (job.id in reported) == helps, (seed, minute, job.id)
            reports += len(reported)
            story.now = minute * MINUTE
    assert reports


def test_a_flood_of_one_teams_gangs_is_bounded_and_hides_no_other_teams():
    story = Story(racks(2, 2), [team("A", 16), team("B", 0), team("C", 0)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x8", "n1")
    story.running("A2", "1x8", "n3")
    story.waiting += [story.job(f"B{number}", "2x8", cpu=number) for number in range(1000)]
    story.submit("C1", "2x8")
    teams = [job.tenant for job, _ in waiting_for_locality(story.snapshot(), story.now)]
    assert "C" in teams
    assert len(teams) < 250
