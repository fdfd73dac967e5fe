"""Scenarios in which other schedulers have had bugs, each with the right outcome.

Those that need a cluster or a database are in tests/scheduling/control.
"""

import pytest

from tests.support.engine.story import HIGH, LOW, PROTECTED, RACK, Story, racks, team


@pytest.mark.parametrize("weight", [0.001, 1, 10_000_000])
def test_tiny_or_huge_weights_do_not_make_two_teams_evict_each_other(weight):
    story = Story(racks(1), [team("A", 0, 8, weight=weight), team("B", 0, 8, weight=weight)], fair_share=True)
    story.submit("A1", "1x4")
    story.at(1).submit("A2", "1x4")
    story.at(10).submit("B1", "1x4")
    story.submit("B2", "1x4")
    story.through(20).through(600, step=20)
    assert story.stops == [(10, "A2", "fair_share")]
    assert story.starts[2:] == [(12, "B1", "n1")]


def test_fair_share_is_checked_against_the_final_set_of_victims():
    story = Story(racks(3), [team("A", 0, 24), team("B", 0, 24), team("C", 4, 4)], fair_share=True)
    story.running("B1", "1x8", "n1")
    story.running("B2", "1x8", "n2")
    story.running("A1", "1x4", "n3", LOW)
    story.running("C1", "1x4", "n3", PROTECTED)
    story.at(10).submit("A2", "1x8", HIGH)
    assert story.through(30).stops == []


def victims_leaving_at_different_speeds():
    story = Story(racks(2), [team("A", 16, 16), team("B", 0, 16)])
    story.running("B1", "1x8", "n1", exits_in=1)
    story.running("B2", "1x8", "n2", exits_in=5)
    story.at(5).submit("B3", "1x8")
    story.at(10).submit("A1", "2x8")
    return story


def test_freed_gpus_are_held_for_the_preemptor():
    story = victims_leaving_at_different_speeds().through(30)
    assert story.stops == [(10, "B1", "reclaim"), (10, "B2", "reclaim")]
    assert story.starts == [(15, "A1", "n1 n2")]


def test_a_victim_restarts_first_when_its_preemptor_is_cancelled():
    story = victims_leaving_at_different_speeds()
    story.at(12).cancel("A1")
    assert story.through(12).starts == [(12, "B1", "n1")]


def test_small_jobs_do_not_starve_a_large_gang():
    story = Story(racks(2), [team("A", 0, 16), team("B", 0, 16)])
    story.running("B1", "1x8", "n1", limit=30)
    story.running("B2", "1x8", "n2", limit=60)
    story.at(1).submit("A1", "2x8")
    assert story.estimate("A1") == 60
    story.at(5).submit("B3", "1x8", limit=45)
    story.at(6).submit("B4", "1x8", limit=20)
    story.at(7).submit("B5", "1x8")
    assert story.through(55).why_waiting("B5").code == "reserved"
    assert story.through(90).starts == [(30, "B4", "n1"), (60, "A1", "n1 n2")]


def test_a_job_that_can_never_fit_is_refused_and_blocks_nobody():
    story = Story(racks(2, 2), [team("A", 16, 32), team("B", 16, 16)])
    story.running("B1", "2x8", "n3 n4", PROTECTED)
    assert story.submit("Aw", "1x9").code == "node_too_small"
    assert story.submit("Ax", "3x8", **RACK).code == "domain_too_small"
    assert story.submit("Ay", "5x8").code == "over_limit"
    assert story.submit("A1", "4x8", HIGH) is None
    story.at(10).tenants = [team("A", 16, 16), team("B", 16, 16)]
    assert story.why_waiting("A1").text == "It needs 32 GPUs, but the limit of A in gpu is 16."
    story.at(11).submit("A2", "1x8")
    assert story.through(300, step=10).starts == [(11, "A2", "n1")]
    assert story.holds == []


def test_quota_that_fits_is_not_enough_when_no_node_does():
    story = Story(racks(2), [team("A", 16, 16)])
    story.running("Ax", "1x4", "n1", PROTECTED, limit=60)
    story.running("Ay", "1x4", "n2", PROTECTED, limit=90)
    story.at(1).submit("A1", "1x8")
    assert story.through(1).why_waiting("A1").text.startswith("8 GPUs are free, but at most 4 on one node.")
    assert story.held()["A"] == 8
    story.at(2).submit("A2", "1x1", limit=10)
    assert story.through(70).starts == [(2, "A2", "n1"), (60, "A1", "n1")]


def a_gang_that_needs_one_rack(on_n4):
    story = Story(racks(2, 2), [team("A", 16, 16), team("B", 0, 32), team("C", 16, 16)])
    story.running("B1", "1x8", "n1", LOW)
    story.running("C1", "1x8", "n2", PROTECTED)
    story.running("B2", "1x8", "n3")
    story.running(*on_n4)
    story.at(10).submit("A1", "2x8", **RACK)
    return story.through(20)


def test_victims_are_chosen_so_that_the_preemptor_really_fits():
    story = a_gang_that_needs_one_rack(on_n4=("B3", "1x8", "n4"))
    assert story.stops[:2] == [(10, "B2", "reclaim"), (10, "B3", "reclaim")]
    assert story.starts[0] == (12, "A1", "n3 n4")
    # B1 is spared by A1. That it then gives way to its own team's higher tier is another matter.
    assert story.stops[2:] == [(12, "B1", "tier")]


def test_nobody_is_stopped_when_no_rack_can_be_freed():
    story = a_gang_that_needs_one_rack(on_n4=("C2", "1x8", "n4", PROTECTED))
    assert story.stops == []
    assert "would free one rack" in story.why_waiting("A1").text


def test_two_gangs_never_deadlock_by_each_holding_part_of_the_nodes():
    story = Story(racks(3), [team("A", 0, 24), team("B", 0, 24)])
    story.submit("A1", "2x8", minutes=30)
    story.submit("B1", "2x8", minutes=30)
    assert story.through(29).held() == {"A": 16}
    assert story.holds == []
    assert story.through(40).starts == [(0, "A1", "n1 n2"), (30, "B1", "n1 n2")]


def a_team_at_its_quota():
    story = Story(racks(3), [team("A", 16, 16), team("B", 8, 24)])
    story.submit("A1", "1x8")
    story.submit("B1", "1x8")
    story.at(1).submit("A2", "1x8")
    return story.at(10)


def test_lowering_a_quota_stops_nothing_until_someone_needs_the_excess():
    story = a_team_at_its_quota()
    story.tenants = [team("A", 8, 8), team("B", 16, 24)]
    story.at(11).submit("A3", "1x1")
    assert story.through(19).held()["A"] == 16
    assert story.why_waiting("A3").code == "limit"
    story.at(20).submit("B2", "1x8")
    assert story.through(30).stops == [(20, "A2", "reclaim")]
    assert story.starts[3:] == [(22, "B2", "n3")]


def test_use_still_counts_when_its_quota_is_deleted():
    story = a_team_at_its_quota()
    story.tenants = [type(story.tenants[0])("A"), team("B", 16, 24)]
    assert story.through(19).snapshot().ledger.accounts["gpu"]["A"].used == 16
    story.at(20).submit("B2", "1x8")
    assert story.through(30).stops == [(20, "A2", "reclaim")]


def test_the_victim_is_the_one_with_least_work_since_a_complete_checkpoint():
    story = Story(racks(2), [team("A", 8, 8), team("B", 0, 16)])
    story.running("B1", "1x8", "n1", saved=55, checkpoint_every=1800)
    story.running("B2", "1x8", "n2", saved=20, checkpoint_every=1800)
    story.now = 60 * 60
    story.submit("A1", "1x8")
    assert story.through(70).stops == [(60, "B1", "reclaim")]
