"""A start estimate matches what the engine then does."""

from dataclasses import replace

import pytest

from scheduling.engine.tuning import DEFAULT_TUNING
from scheduling.engine.types import Window
from tests.support.engine.story import LOW, MINUTE, PROTECTED, Story, racks, team


def estimated_and_real(story, name):
    story.cycle()
    estimate = story.estimate(name)
    return estimate, next(minute for minute, job, _ in story.through(130).starts if job == name)


@pytest.mark.parametrize(
    "victim",
    [
        pytest.param({"tier": replace(LOW, min_run=600), "saves_on_notice": True}, id="its minimum run time ends"),
        pytest.param({"tier": LOW, "saves_on_notice": True, "restore_time": 1200}, id="the wait outweighs its cost"),
    ],
)
def test_the_estimate_is_when_a_lower_tier_can_be_preempted(victim):
    story = Story(racks(1), [team("A", 0)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x8", "n1", limit=1440, **victim)
    story.at(1).submit("A2", "1x8")
    estimate, real = estimated_and_real(story, "A2")
    assert real > 10
    assert estimate == pytest.approx(real, abs=5)  # a borrower searches every 5 minutes


def test_the_estimate_is_when_maintenance_ends_and_restores_the_guarantee():
    story = Story(racks(1), [team("A", 8)], tuning=DEFAULT_TUNING)
    story.change_node("n1", maintenance=(Window(60 * MINUTE, 120 * MINUTE),))
    story.running("A1", "1x8", "n1")
    story.submit("A2", "1x8", PROTECTED)
    assert estimated_and_real(story, "A2") == (120, 120)


def test_a_job_that_is_about_to_reclaim_is_not_told_that_it_cannot():
    story = Story(racks(1), [team("A", 8), team("B", 0)])
    story.running("B1", "1x8", "n1")
    story.at(5).submit("A1", "1x8")
    assert story.why_waiting("A1").code == "next"
