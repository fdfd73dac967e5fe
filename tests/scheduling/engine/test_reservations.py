"""GPUs that are reserved for a large job or for maintenance are backfilled, and delay no job needlessly."""

import pytest

from scheduling.engine.resources import Resources
from scheduling.engine.tuning import DEFAULT_TUNING
from scheduling.engine.types import Window
from tests.support.engine.story import MINUTE, Story, racks, team

SAVES = {"saves_on_notice": True}


def test_a_gang_reserves_early_when_time_limits_tell_its_start():
    story = Story(racks(8), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    for number in range(1, 9):
        story.running(f"B{number}", "1x8", f"n{number}", limit=30 * number)
    story.submit("A1", "2x8")
    story.submit("B9", "1x8")
    assert story.through(60, step=5).starts == [(60, "A1", "n1 n2")]


def test_a_job_that_saves_on_notice_backfills_and_is_preempted_when_the_gang_is_ready():
    story = Story(racks(2), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1", minutes=30)
    story.running("B2", "1x8", "n2", minutes=90)
    story.submit("A1", "2x8")
    story.at(25).submit("B3", "1x8")
    story.submit("B4", "1x8", **SAVES)
    assert story.through(100).stops == [(90, "B4", "backfill")]
    assert story.starts == [(30, "B4", "n1"), (92, "A1", "n1 n2")]


def test_a_gang_that_must_borrow_does_not_keep_its_team_from_the_guarantee():
    story = Story(racks(2), [team("A", 8), team("B", 8)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1")
    story.submit("A1", "2x8")
    story.at(30).submit("A2", "1x8")
    assert story.through(30).starts == [(30, "A2", "n2")]


def test_a_reservation_never_holds_up_another_team_inside_its_guarantee():
    story = Story(racks(2), [team("A", 0), team("B", 0), team("C", 8)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1")
    story.submit("A1", "2x8")
    story.at(30).submit("C1", "1x8")
    assert story.through(30).starts == [(30, "C1", "n2")]


def test_maintenance_drains_a_node_in_time_and_keeps_long_jobs_off_it():
    story = Story(racks(2), [team("A", 16)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x4", "n1")
    story.running("A2", "1x8", "n2", minutes=70)
    story.change_node("n1", maintenance=(Window(60 * MINUTE, 120 * MINUTE),))
    story.submit("A3", "1x4", limit=90)
    story.submit("A4", "1x4", limit=30)
    assert story.through(80).stops == [(58, "A1", "drain")]
    assert story.starts == [(0, "A4", "n1"), (70, "A1", "n2"), (70, "A3", "n2")]


def test_lending_limits_hold_during_maintenance():
    story = Story(racks(3), [team("A", 8, lend_limit=0), team("B", 0)])
    story.change_node("n3", maintenance=(Window(0, 600 * MINUTE),))
    story.submit("B1", "1x8")
    story.submit("B2", "1x8")
    assert story.through(1).held() == {"B": 8}


@pytest.mark.parametrize(
    ("tenants", "node"),
    [
        pytest.param([team("A", 0)], {"external": Resources(gpus=1)}, id="a pod from outside is on a node"),
        pytest.param([team("A", 0, 32)], {"schedulable": False}, id="a node is cordoned, and its limit bars it"),
        pytest.param([team("A", 16, 32)], {}, id="its limit bars it, and its teammate is inside the guarantee"),
    ],
)
def test_a_gang_whose_nodes_will_not_free_up_does_not_block_other_jobs(tenants, node):
    story = Story(racks(4), tenants, tuning=DEFAULT_TUNING)
    story.change_node("n4", **node)
    story.running("Ax", "1x1", "n1")
    story.submit("A1", "4x8")
    story.at(300, step=30).submit("A2", "1x1")
    assert story.through(300).starts == [(300, "A2", "n1")]


def test_a_gang_that_a_lending_limit_bars_does_not_hold_up_a_team_with_a_lower_share():
    story = Story(racks(4), [team("A", 8, lend_limit=7), team("B", 0), team("C", 0)], tuning=DEFAULT_TUNING)
    assert story.submit("Bx", "4x8").code == "never_lent"
    story.running("B1", "2x8", "n1 n2")
    story.submit("B2", "2x8")
    story.at(300, step=30).submit("C1", "1x1")
    assert story.through(300).starts == [(300, "C1", "n3")]


def test_a_job_stopped_too_often_to_backfill_does_not_block_the_next_of_its_shape():
    story = Story(racks(2), [team("A", 0), team("B", 8)], tuning=DEFAULT_TUNING)
    story.running("Bx", "1x8", "n1")
    story.submit("A1", "2x8")
    story.at(30).submit("A2", "1x1", interruptions=8, **SAVES)
    story.submit("A3", "1x1", **SAVES)
    assert story.through(30).starts == [(30, "A3", "n2")]


def test_teams_share_the_loss_of_nodes_that_are_under_maintenance():
    story = Story(racks(4), [team("A", 16), team("B", 16)], tuning=DEFAULT_TUNING)
    for name, node in (("A1", "n1"), ("A2", "n2"), ("B1", "n3"), ("B2", "n4")):
        story.running(name, "1x8", node, **SAVES)
    for node in ("n3", "n4"):
        story.change_node(node, maintenance=(Window(10 * MINUTE, 60 * MINUTE),))
    assert story.through(30).held() == {"A": 8, "B": 8}
    assert story.through(60).held() == {"A": 16, "B": 16}
