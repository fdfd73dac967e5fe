"""The order in which waiting jobs get GPUs that come free."""

from dataclasses import replace

from scheduling.engine.explain.positions import positions
from scheduling.engine.types import Quota, Tenant
from tests.support.engine.story import HIGH, POOL, Story, racks, team


def one_busy_node(*tenants):
    story = Story(racks(1), [*tenants, team("Z", 8)])
    story.running("Z1", "1x8", "n1", minutes=10)
    return story


def started(story):
    return [name for _, name, _ in story.starts]


def test_spare_gpus_are_shared_by_weight():
    story = one_busy_node(team("A", 0, weight=3), team("B", 0))
    for number in range(8):
        story.submit(f"B{number}", "1x1")
        story.submit(f"A{number}", "1x1")
    assert story.through(10).held() == {"A": 6, "B": 2}


def test_a_department_gains_nothing_by_having_more_teams():
    teams = [team(name, 0, parent="x") for name in "ABC"] + [team("D", 0, parent="y")]
    story = one_busy_node(team("x", 0), team("y", 0), *teams)
    for number in range(4):
        for name in "ABCD":
            story.submit(f"{name}{number}", "1x1")
    assert story.through(10).held()["D"] == 4


def test_past_use_puts_a_team_behind():
    story = one_busy_node(team("A", 0, past_use=4), team("B", 0))
    story.submit("A1", "1x8")
    story.at(5).submit("B1", "1x8")
    assert started(story.through(10)) == ["B1"]


def test_cpu_counts_towards_a_share_when_it_is_what_a_team_uses_most():
    story = Story(racks(1), [team("A", 0), team("B", 0)])
    story.running("A1", "1x1", "n1", cpu=100_000)
    story.running("B1", "1x3", "n1")
    story.submit("A2", "1x4")
    story.submit("B2", "1x4")
    assert started(story.through(1)) == ["B2"]


def test_inside_a_team_tier_comes_before_age():
    story = one_busy_node(team("A", 0))
    story.submit("A1", "1x8", minutes=5)
    story.at(1).submit("A2", "1x8", minutes=5)
    story.at(2).submit("A3", "1x8", HIGH, minutes=5)
    ids = positions(story.snapshot(), POOL, story.now)
    assert [ids[story.jobs[name].id] for name in ("A3", "A1", "A2")] == [1, 2, 3]
    assert started(story.through(30)) == ["A3", "A1", "A2"]


def test_among_equals_a_job_that_checkpoints_borrows_first_and_one_that_will_not_move_last():
    story = one_busy_node(*(team(name, 0) for name in "ABC"))
    story.submit("A1", "1x8", minutes=5, saves_on_notice=True, movable=False)
    story.submit("B1", "1x8", minutes=5)
    story.submit("C1", "1x8", minutes=5, checkpoint_every=600)
    assert started(story.through(30)) == ["C1", "B1", "A1"]


def test_smaller_jobs_go_first_but_only_for_the_first_hours_of_a_wait():
    for hours, first in [(1, "B1"), (5, "A1")]:
        story = one_busy_node(team("A", 0), team("B", 0))
        story.ends[story.jobs["Z1"].id] = hours * 3600
        story.submit("A1", "1x8")
        story.at(hours * 60 - 10, step=10).submit("B1", "1x1")
        assert started(story.through(hours * 60, step=10)) == [first]


def test_a_job_takes_its_second_pool_rather_than_preempt_in_its_first():
    owner = team("A", 8)
    owner = replace(owner, quotas={**owner.quotas, "old": team("A", 0).quotas[POOL]})
    story = Story(racks(1) + racks(1, pool="old", first=2), [owner, team("B", 0)])
    story.running("B1", "1x8", "n1")
    story.at(5).submit("A1", "1x8", pools=(POOL, "old"))
    story.at(10).submit("A2", "1x8", pools=("old", POOL))
    assert story.through(20).starts == [(5, "A1", "n2"), (12, "A2", "n1")]


def test_a_job_does_not_borrow_in_its_first_pool_while_a_guaranteed_job_waits_there():
    borrower = Tenant("A", {POOL: Quota(0), "alt": Quota(8)})
    story = Story(racks(1) + racks(1, pool="alt", first=2), [borrower, team("B", 8)])
    story.submit("Ax", "1x8", pools=("alt",), submitted_at=-90, not_before=3600)
    story.submit("A1", "1x8", pools=(POOL, "alt"), submitted_at=-60)
    story.submit("B1", "1x8", submitted_at=-30)
    assert (sorted(story.through(0).starts), story.through(10).stops) == ([(0, "A1", "n2"), (0, "B1", "n1")], [])


def test_a_job_inside_its_departments_guarantee_goes_before_outsiders_and_their_reservations():
    story = Story(racks(2), [team("x", 8), team("A", 0, parent="x"), team("B", 8)])
    story.running("Bx", "1x8", "n1")
    story.submit("B1", "2x8")
    story.at(30).submit("B2", "1x1", saves_on_notice=True)
    story.submit("A1", "1x8")
    assert started(story.through(30)) == ["A1"]
