"""Elastic jobs: the size at which they start, shrinking for a preemptor, and growing again."""

from dataclasses import replace

from scheduling.engine.tuning import Tuning
from scheduling.engine.types import Window
from tests.support.engine.story import HIGH, LOW, MINUTE, NORMAL, PROTECTED, RACK, Story, racks, role, team

ELASTIC = {"min_workers": 2, "saves_on_notice": True}
SETTLING = replace(NORMAL, min_run=10 * MINUTE)


def sizes(story, name):
    """Returns the minute and the number of workers of each of the job's attempts."""
    return [(minute, len(nodes.split())) for minute, job, nodes in story.starts if job == name]


def borrowing_the_cluster(*tenants, nodes=4, **fields):
    """Returns a story in which A1, an elastic job with no guarantee, has just started on every node."""
    story = Story(racks(nodes), [team("A", 0), *tenants], tuning=Tuning())
    story.submit("A1", f"{nodes}x8", SETTLING, **ELASTIC | fields)
    return story


def test_it_starts_at_full_size_when_there_is_room_though_its_guarantee_is_smaller():
    story = Story(racks(4), [team("A", 16), team("B", 16)])
    story.submit("A1", "4x8", **ELASTIC)
    assert sizes(story.through(0), "A1") == [(0, 4)]


def test_it_starts_on_what_is_free_and_grows_when_the_rest_comes_free():
    story = Story(racks(4), [team("A", 0), team("B", 8)])
    story.running("B1", "1x8", "n1", minutes=30)
    story.submit("A1", "4x8", **ELASTIC)
    assert sizes(story.through(60), "A1") == [(0, 3), (32, 4)]
    assert story.stops == [(30, "A1", "resize")]


def test_it_waits_until_its_smallest_size_fits():
    story = Story(racks(4), [team("A", 0), team("B", 24)])
    story.running("B1", "2x8", "n1 n2")
    story.running("B2", "1x8", "n3", minutes=5)
    story.submit("A1", "4x8", **ELASTIC)
    assert "16 GPUs" in story.through(1).why_waiting("A1").text
    assert sizes(story.through(9), "A1") == [(5, 2)]


def test_it_is_refused_only_if_its_smallest_size_can_never_run():
    story = Story(racks(4), [team("A", 0, limit=24)])
    assert story.submit("A1", "9x8", min_workers=4).code == "over_limit"
    assert story.submit("A2", "9x8", min_workers=2) is None
    assert sizes(story.through(30), "A2") == [(0, 3)]


def test_it_reclaims_as_much_as_its_guarantee_covers():
    story = Story(racks(6), [team("A", 24), team("B", 0)])
    for node in range(1, 7):
        story.running(f"B{node}", "1x8", f"n{node}", since=-60)
    story.submit("A1", "6x8", **ELASTIC)
    assert sizes(story.through(60), "A1") == [(2, 3)]
    assert [why for _, _, why in story.stops] == ["reclaim"] * 3


def test_it_does_not_borrow_ahead_of_another_guaranteed_job():
    story = Story(racks(4), [team("A", 16), team("B", 16)])
    story.submit("A1", "4x8", **ELASTIC)
    story.submit("B1", "2x8")
    story.through(30)
    assert (sizes(story, "A1"), sizes(story, "B1"), story.stops) == ([(0, 2)], [(0, 2)], [])


def test_it_shrinks_for_a_reclaim_and_keeps_the_rest_from_waiting_borrowers():
    story = borrowing_the_cluster(team("B", 8), team("C", 0))
    story.at(5).submit("C1", "1x8", HIGH)
    story.at(20).submit("B1", "1x8")
    story.through(60)
    assert (sizes(story, "A1"), sizes(story, "B1"), sizes(story, "C1")) == ([(0, 4), (22, 3)], [(22, 1)], [])
    assert story.stops == [(20, "A1", "reclaim")]


def test_its_teammates_do_not_take_its_place_when_it_is_stopped_to_shrink():
    story = Story(racks(4), [team("A", 24), team("B", 8)])
    story.submit("A1", "4x8", **ELASTIC)
    story.at(5).submit("A2", "2x8")
    story.at(20).submit("B1", "1x8")
    assert (sizes(story.through(60), "A1"), sizes(story, "A2")) == ([(0, 4), (22, 3)], [])


def test_it_shrinks_once_for_all_the_guaranteed_jobs_of_a_cycle():
    story = borrowing_the_cluster(team("B", 8), team("C", 8))
    story.at(20).submit("B1", "1x8")
    story.submit("C1", "1x8")
    story.through(60)
    assert (sizes(story, "A1"), sizes(story, "B1"), sizes(story, "C1")) == ([(0, 4), (22, 2)], [(22, 1)], [(22, 1)])


def test_a_guaranteed_job_does_not_wait_for_a_shrinking_borrower_to_restart():
    story = borrowing_the_cluster(team("B", 8), team("C", 8))
    story.at(20).submit("B1", "1x8")
    story.at(21).submit("C1", "1x8")
    story.through(60)
    assert (sizes(story, "A1"), sizes(story, "C1")) == ([(0, 4), (22, 2)], [(22, 1)])


def test_it_takes_no_more_of_a_shrinking_borrower_s_place_than_its_guarantee_covers():
    story = borrowing_the_cluster(team("B", 8), team("C", 8), nodes=6)
    story.at(20).submit("B1", "1x8")
    story.at(21).submit("C1", "5x8", min_workers=1)
    story.through(60)
    assert (sizes(story, "A1"), sizes(story, "C1")) == ([(0, 6), (22, 4)], [(22, 1)])


def test_it_is_requeued_when_less_than_its_smallest_size_is_left():
    story = borrowing_the_cluster(team("B", 24))
    story.at(20).submit("B1", "3x8", minutes=30)
    assert sizes(story.through(60), "A1") == [(0, 4), (52, 4)]


def test_it_shrinks_for_a_higher_tier_and_for_maintenance():
    story = Story(racks(4), [team("A", 32)])
    story.submit("A1", "4x8", LOW, **ELASTIC)
    story.at(10).submit("A2", "1x8", HIGH)
    node = next(run for run in story.through(20).runs if run.job.workers == 3).nodes[0]
    story.change_node(node, maintenance=(Window(30 * MINUTE, 90 * MINUTE),))
    assert sizes(story.through(60), "A1") == [(0, 4), (12, 3), (30, 2)]


def test_it_grows_into_its_guarantee_by_reclaiming():
    story = Story(racks(4), [team("A", 32), team("B", 0)], tuning=Tuning())
    story.running("A0", "2x8", "n1 n2", minutes=5)
    story.submit("A1", "4x8", SETTLING, **ELASTIC)
    story.at(1).submit("B1", "2x8", saves_on_notice=True)
    assert sizes(story.through(60), "A1") == [(0, 2), (12, 4)]
    assert story.stops == [(10, "A1", "resize"), (10, "B1", "reclaim")]


def test_waiting_jobs_get_free_gpus_before_a_borrower_grows():
    story = Story(racks(3), [team("A", 0), team("B", 8), team("C", 0)])
    story.running("B1", "1x8", "n1", minutes=30)
    story.submit("A1", "3x8", **ELASTIC)
    story.at(1).submit("C1", "1x8", minutes=10)
    assert sizes(story.through(60), "A1") == [(0, 2), (42, 3)]


def test_it_grows_just_after_a_checkpoint_if_it_cannot_save_on_notice():
    story = Story(racks(4), [team("A", 0), team("B", 8)])
    story.running("B1", "1x8", "n1", minutes=40)
    story.submit("A1", "4x8", min_workers=2, checkpoint_every=60 * MINUTE)
    story.at(60).checkpoint("A1")
    assert story.through(70).stops == [(60, "A1", "resize")]


def test_it_does_not_grow_if_that_would_cost_more_than_it_gains():
    for tier, fields in [
        (NORMAL, {}),  # it would lose all its work
        (PROTECTED, {"saves_on_notice": True}),
        (NORMAL, {"saves_on_notice": True, "limit": 32}),
        (NORMAL, {"saves_on_notice": True, "restore_time": 120 * MINUTE}),
    ]:
        story = Story(racks(4), [team("A", 24 if tier is NORMAL else 32), team("B", 8 if tier is NORMAL else 0)])
        story.running("B1" if tier is NORMAL else "A0", "1x8", "n1", tier, minutes=30)
        story.submit("A1", "4x8", tier, min_workers=2, **fields)
        assert (sizes(story.through(60), "A1"), story.stops) == ([(0, 3)], [])


def test_a_team_that_comes_and_goes_does_not_make_it_flap():
    story = borrowing_the_cluster(team("B", 8))
    for turn in range(1, 49):
        story.at(30 * turn, step=5).submit(f"B{turn}", "1x8", minutes=4)
    assert 2 < len(story.stops) <= 12


def test_it_spreads_out_to_be_larger_only_while_no_other_job_waits():
    for is_contended, expected in [(False, [(0, 4)]), (True, [(0, 2), (32, 4)])]:
        story = Story(racks(5, 5), [team("A", 0), team("B", 48), team("C", 0)], moves=True, tuning=Tuning())
        story.running("B1", "6x8", "n1 n2 n3 n6 n7 n8")
        story.submit("A1", "5x8", **ELASTIC)
        if is_contended:
            story.submit("C1", "5x8")
            story.at(30).cancel("C1")
        assert sizes(story.through(40), "A1") == expected


def test_it_grows_only_within_its_required_rack():
    story = Story(racks(3, 2), [team("A", 0), team("B", 8)])
    story.running("B1", "1x8", "n1", minutes=30)
    story.submit("A1", "5x8", **ELASTIC, **RACK)
    assert story.through(60).starts[-1] == (32, "A1", "n1 n2 n3")


def test_only_the_last_role_changes_size():
    story = Story(racks(3), [team("A", 0)])
    story.submit("A1", [role("master", "1x4"), role("worker", "5x8")], **ELASTIC)
    (run,) = story.through(0).runs
    assert [(each.name, each.count) for each in run.job.roles[run.pool]] == [("master", 1), ("worker", 2)]
