"""A large job is not overtaken for ever, and the GPUs kept for it are not wasted."""

from scheduling.engine.snapshot import DEFAULT_TUNING
from scheduling.engine.types import Window
from tests.engine.story import MINUTE, Story, racks, team

SAVES = {"saves_on_notice": True}


def start_of_a_gang_among_a_stream_of_small_jobs(nodes, shape):
    """Every 10 minutes one node comes free, and a job is waiting that would take it."""
    story = Story(racks(nodes), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    for number in range(1, nodes + 1):
        story.running(f"B{number}", "1x8", f"n{number}", minutes=10 * number)
    story.submit("A1", shape)
    while not story.held()["A"] and story.now < 1000 * MINUTE:
        story.submit(f"B{len(story.jobs)}", "1x8", minutes=10 * nodes)
        story.at(story.now / MINUTE + 10, step=10)
    return story.starts[-1][:2]


def test_a_gang_gets_a_reservation_after_four_hours():
    assert start_of_a_gang_among_a_stream_of_small_jobs(8, "2x8") == (250, "A1")


def test_a_gang_that_needs_half_the_pool_gets_one_after_twenty_minutes():
    assert start_of_a_gang_among_a_stream_of_small_jobs(4, "2x8") == (30, "A1")


def test_so_does_a_gang_whose_start_can_be_told_from_time_limits():
    story = Story(racks(8), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    for number in range(1, 9):
        story.running(f"B{number}", "1x8", f"n{number}", limit=30 * number)
    story.submit("A1", "2x8")
    story.submit("B9", "1x8")
    assert story.through(60, step=5).starts == [(60, "A1", "n1 n2")]


def test_a_job_that_saves_on_notice_fills_in_and_makes_way():
    story = Story(racks(2), [team("A", 0), team("B", 0)], tuning=DEFAULT_TUNING)
    story.running("B1", "1x8", "n1", minutes=30)
    story.running("B2", "1x8", "n2", minutes=90)
    story.submit("A1", "2x8")
    story.at(25).submit("B3", "1x8")
    story.submit("B4", "1x8", **SAVES)
    assert story.through(100).stops == [(90, "B4", "backfill")]
    assert story.starts == [(30, "B4", "n1"), (92, "A1", "n1 n2")]


def test_a_teams_own_small_jobs_do_not_starve_its_gang_by_staying_inside_the_guarantee():
    story = Story(racks(2), [team("A", 16)], tuning=DEFAULT_TUNING)
    story.running("Ax", "1x8", "n1", minutes=10)
    story.running("Ay", "1x8", "n2", minutes=20)
    story.submit("A1", "2x8")
    for minute in range(10, 100, 10):
        story.submit(f"A{minute}", "1x8", minutes=20)
        story.at(minute, step=10)
    assert [minute for minute, name, _ in story.starts if name == "A1"] == [30]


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


def test_small_jobs_do_not_starve_a_large_one_under_their_teams_limit():
    story = Story(racks(4), [team("A", 0, 16)], tuning=DEFAULT_TUNING)
    story.running("Ax", "1x8", "n1", minutes=10)
    story.running("Ay", "1x8", "n2", minutes=20)
    story.submit("A1", "2x8")
    for minute in range(10, 300, 10):
        story.submit(f"A{minute}", "1x8", minutes=20)
        story.at(minute, step=10)
    assert [minute for minute, name, _ in story.starts if name == "A1"] == [30]


def test_maintenance_drains_a_node_in_time_and_keeps_long_jobs_off_it():
    story = Story(racks(2), [team("A", 16)], tuning=DEFAULT_TUNING)
    story.running("A1", "1x4", "n1")
    story.running("A2", "1x8", "n2", minutes=70)
    story.change_node("n1", maintenance=(Window(60 * MINUTE, 120 * MINUTE),))
    story.submit("A3", "1x4", limit=90)
    story.submit("A4", "1x4", limit=30)
    assert story.through(80).stops == [(58, "A1", "drain")]
    assert story.starts == [(0, "A4", "n1"), (70, "A1", "n2"), (70, "A3", "n2")]


def test_teams_share_the_loss_of_nodes_that_are_under_maintenance():
    story = Story(racks(4), [team("A", 16), team("B", 16)], tuning=DEFAULT_TUNING)
    for name, node in (("A1", "n1"), ("A2", "n2"), ("B1", "n3"), ("B2", "n4")):
        story.running(name, "1x8", node, **SAVES)
    for node in ("n3", "n4"):
        story.change_node(node, maintenance=(Window(10 * MINUTE, 60 * MINUTE),))
    assert story.through(30).held() == {"A": 8, "B": 8}
    assert story.through(60).held() == {"A": 16, "B": 16}
