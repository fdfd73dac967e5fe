"""Moving jobs that checkpoint, to free a node or a rack or to consolidate a gang."""

from dataclasses import replace

import pytest

from scheduling.engine.tuning import DEFAULT_TUNING
from tests.benchmarks.optimality import compare, move_trial
from tests.support.engine.story import MINUTE, NORMAL, PROTECTED, RACK, Story, racks, team

SAVES = {"saves_on_notice": True}


def cluster(*sizes, moves=True):
    return Story(racks(*sizes), [team("A", 0), team("B", 16)], moves=moves, tuning=DEFAULT_TUNING)


def two_half_full_nodes(*, moves=True, **habits):
    story = cluster(2, moves=moves)
    story.running("B1", "1x4", "n1")
    story.running("B2", "1x4", "n2", **habits)
    story.at(10).submit("A1", "1x8")
    return story


def test_a_job_is_moved_to_open_a_node_and_its_new_place_is_held():
    story = two_half_full_nodes(**SAVES)
    story.at(11).submit("B3", "1x4", PROTECTED)
    assert story.at(12).stops[0] == (10, "B2", "move")
    assert (12, "B2", "n1") in story.through(12).starts


@pytest.mark.parametrize(
    "habits", [{}, SAVES | {"movable": False}, SAVES | {"tier": PROTECTED}, SAVES | {"moves": False}]
)
def test_a_job_stays_if_it_cannot_save_has_opted_out_is_protected_or_its_pool_has_moves_off(habits):
    assert two_half_full_nodes(**habits).through(300, step=10).stops == []


def test_a_job_that_is_slow_to_save_is_moved_only_once_the_wait_has_cost_as_much():
    slow = {"tier": replace(NORMAL, grace=15 * MINUTE), "save_time": 600, "restore_time": 600}
    assert two_half_full_nodes(**SAVES, **slow).through(60).stops == [(25, "B2", "move")]
    assert two_half_full_nodes(**SAVES, **slow, interruptions=8).through(110, step=5).stops == [(100, "B2", "move")]


def test_a_job_with_periodic_checkpoints_is_moved_just_after_one():
    story = cluster(2)
    story.running("B1", "1x4", "n1")
    story.running("B2", "1x4", "n2", checkpoint_every=3600)
    story.now = 50 * MINUTE
    story.submit("A1", "1x8")
    story.at(60).checkpoint("B2")
    assert story.through(70).stops == [(60, "B2", "move")]


def test_jobs_are_moved_to_free_a_rack_for_a_gang():
    story = cluster(2, 2)
    story.running("B1", "1x8", "n1", **SAVES)
    story.running("B2", "1x8", "n3")
    story.at(10).submit("A1", "2x8", **RACK)
    assert sorted(story.through(20).starts) == [(12, "A1", "n1 n2"), (12, "B1", "n4")]


def a_spread_gang(**fields):
    story = cluster(2, 2)
    story.running("A1", "2x8", "n1 n3", **SAVES, **fields)
    story.running("B1", "1x8", "n2", minutes=30)
    story.running("B2", "1x8", "n4")
    return story.through(60)


def test_a_spread_gang_is_consolidated_when_a_rack_comes_free():
    story = a_spread_gang()
    assert (story.stops, story.starts) == ([(30, "A1", "move")], [(32, "A1", "n1 n2")])


def test_a_spread_gang_near_its_time_limit_is_not_consolidated():
    assert a_spread_gang(limit=35).stops == []


def test_moves_are_nearly_always_the_cheapest_that_would_do():
    assert compare(move_trial, 60).optimal >= 0.9


def test_a_job_is_not_moved_while_a_lowered_limit_would_keep_it_from_starting_again():
    story = two_half_full_nodes(**SAVES)
    story.tenants = [team("A", 0), team("B", 4, limit=4)]
    assert story.through(30).stops == []


def test_a_gang_is_not_consolidated_while_a_lowered_limit_would_keep_it_from_restarting():
    story = cluster(2, 2)
    story.running("B1", "2x8", "n1 n3", **SAVES)
    story.tenants = [team("B", 8, limit=8)]
    assert story.through(30).stops == []
    story.tenants = [team("B", 16)]
    assert story.through(40).stops == [(35, "B1", "move")]
