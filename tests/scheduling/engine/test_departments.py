"""Reclaim across a tenant tree. Departments are x and y; A and B are teams of x, and C and D teams of y."""

from tests.support.engine.story import PROTECTED, RACK, Story, racks, team


def two_departments(*, x=16, y=16, A=8, B=8, C=8, D=8, x_limit=None, y_lends=None):  # noqa: N803
    departments = [team("x", x, x_limit), team("y", y, lend_limit=y_lends)]
    teams = [team("A", A, parent="x"), team("B", B, parent="x"), team("C", C, parent="y"), team("D", D, parent="y")]
    return Story(racks(4), departments + teams)


def fill(story, *names):
    """Starts one job on each node. The last is the newest, and so the cheapest to preempt."""
    for minute, name in enumerate(names, start=1):
        story.running(name, "1x8", f"n{minute}", since=minute)
    story.now = 10 * 60
    return story


def test_a_team_reclaims_from_a_department_that_is_over_its_guarantee():
    story = fill(two_departments(), "B1", "C1", "C2", "D1")
    story.submit("A1", "1x8")
    assert story.through(20).stops == [(10, "C2", "reclaim")]  # not D1, though it is cheaper: D borrows nothing


def test_a_team_that_borrows_only_from_its_sibling_is_safe_from_other_departments():
    story = fill(two_departments(), "B1", "B2", "C1", "C2")
    story.submit("A1", "1x8")
    assert story.through(20).stops == [(10, "B2", "reclaim")]


def test_a_team_may_reclaim_past_its_own_guarantee_while_its_department_is_inside():
    story = fill(two_departments(), "A1", "C1", "C2", "C3")
    story.submit("A2", "1x8")
    assert story.through(20).stops == [(10, "C3", "reclaim")]
    story.submit("B1", "1x8")
    assert story.through(30).stops[1:] == [(20, "A2", "reclaim")]


def test_nobody_reclaims_for_a_team_and_a_department_that_are_both_at_their_guarantees():
    story = fill(two_departments(x=8, A=8, B=0), "A1", "C1", "C2", "C3")
    story.submit("A2", "1x8")
    assert story.through(120, step=5).stops == []
    assert "has to borrow" in story.why_waiting("A2").text


def test_a_gang_reclaims_from_its_sibling_and_then_from_another_department():
    story = fill(two_departments(A=16, B=0, D=0), "B1", "C1", "C2", "C3")
    story.submit("A1", "2x8")
    assert sorted(story.through(20).stops) == [(10, "B1", "reclaim"), (10, "C3", "reclaim")]
    assert story.starts == [(12, "A1", "n1 n4")]


def test_a_departments_limit_is_reclaimed_from_a_sibling_though_gpus_are_free():
    story = fill(two_departments(x_limit=16), "B1", "B2")
    story.submit("A1", "1x8")
    assert story.through(20).stops == [(10, "B2", "reclaim")]
    assert [start[:2] for start in story.starts] == [(12, "A1")]
    assert story.why_waiting("B2").code == "limit"


def test_what_a_department_does_not_lend_is_still_shared_by_its_own_teams():
    story = fill(two_departments(y_lends=0), "A1", "A2")
    story.submit("A3", "1x8")
    story.submit("C1", "2x8")
    assert story.through(20).starts == [(10, "C1", "n3 n4")]
    story.cancel("C1")
    assert story.through(30).why_waiting("A3").code == "not_lent"


def test_non_preemptible_use_above_a_shrunken_guarantee_is_reclaimed_last():
    story = Story(racks(3), [team("A", 16), team("B", 8), team("C", 0)])
    story.running("B1", "1x8", "n1", PROTECTED)
    story.running("B2", "1x8", "n2", PROTECTED, since=9)
    story.running("C1", "1x8", "n3")
    story.now = 10 * 60
    story.submit("A1", "1x8")
    story.at(20).submit("A2", "1x8")
    assert story.through(30).stops == [(10, "C1", "reclaim"), (20, "B2", "reclaim")]


def test_a_borrowing_sibling_is_preempted_to_bring_the_department_within_its_guarantee():
    tenants = [
        team("x", 16),
        team("y", 8),
        team("A", 16, parent="x"),
        team("B", 0, parent="x"),
        team("C", 8, parent="y"),
    ]
    story = fill(Story(racks(2, 1, 1), tenants), "C1", "C2", "B1", "C3")
    story.submit("A1", "2x8", **RACK)
    assert sorted(story.through(10).stops) == [(10, name, "reclaim") for name in ("B1", "C1", "C2")]
