"""A large job starts eventually, although smaller ones never stop arriving."""

from dataclasses import replace

import pytest

from scheduling.engine.resources import Resources
from scheduling.engine.tuning import DEFAULT_TUNING
from scheduling.engine.types import Quota, Tenant
from tests.support.engine.story import MINUTE, POOL, PROTECTED, Story, racks, team


def cluster(nodes, *tenants):
    return Story(nodes, list(tenants), tuning=DEFAULT_TUNING)


def minute_of_start(story, shape="1x1", by="B", every=60, minutes=90, **fields):
    """Returns the minute at which job A1 starts amid a stream of small jobs, or None if not within 30 hours."""
    while story.now < 1800 * MINUTE:
        story.submit(f"{by}-{len(story.jobs)}", shape, minutes=minutes, **fields)
        story.at(story.now / MINUTE + every, step=min(every, 30))
        if starts := [minute for minute, name, _ in story.starts if name == "A1"]:
            return starts[0]
    return None


@pytest.mark.parametrize(("nodes", "minute"), [(8, 250), (4, 30)])
def test_a_gang_reserves_after_four_hours_or_twenty_minutes_if_it_needs_half_the_pool(nodes, minute):
    story = cluster(racks(nodes), team("A", 0), team("B", 0))
    for number in range(1, nodes + 1):
        story.running(f"B{number}", "1x8", f"n{number}", minutes=10 * number)
    story.submit("A1", "2x8")
    assert minute_of_start(story, "1x8", every=10, minutes=10 * nodes) == minute


@pytest.mark.parametrize(
    ("nodes", "quota"), [(2, team("A", 16)), (8, team("A", 0, 16))], ids=["inside the guarantee", "under a limit"]
)
def test_a_gang_is_not_starved_by_its_own_teams_jobs(nodes, quota):
    story = cluster(racks(nodes), quota)
    story.running("Ax", "1x1", "n1", minutes=90)
    story.submit("A1", "2x8")
    assert minute_of_start(story.at(30), by="A") == 90


def test_after_a_day_a_gang_reserves_its_teams_guarantee_so_that_it_can_reclaim():
    story = cluster(racks(4), team("A", 16), team("B", 0))
    for number in range(1, 5):
        story.running(f"B{number}", "1x7", f"n{number}")
    story.running("Ax", "1x1", "n1", minutes=90)
    story.submit("A1", "2x8")
    assert 1440 < minute_of_start(story, by="A") < 1560


def test_an_exclusive_gang_counts_as_large_as_its_nodes():
    story = cluster(racks(2), team("A", 0), team("B", 0))
    story.running("Bx", "1x1", "n1", minutes=90)
    story.submit("A1", "2x1", exclusive=True)
    assert minute_of_start(story.at(30)) == 90


@pytest.mark.parametrize("lodger", ["a pod from outside", "a job that has run for a month"])
def test_a_gang_does_not_reserve_a_node_that_will_never_empty(lodger):
    story = cluster(racks(2), team("A", 0), team("B", 0), team("C", 1))
    if lodger == "a pod from outside":
        story.change_node("n1", external=Resources(gpus=1))
    else:
        story.running("C1", "1x1", "n1", PROTECTED, since=-30 * 1440)
    for number in range(1, 3):
        story.running(f"B{number}", "1x4", "n2", minutes=60 * number)
    story.submit("A1", "1x8")
    assert minute_of_start(story, "1x4", every=20, minutes=120) == 300


def two_pools(**caps):
    quotas = {POOL: Quota(0), "alt": Quota(0)}
    return cluster(racks(2) + racks(2, pool="alt", first=3), Tenant("A", quotas, **caps), Tenant("B", quotas))


def test_a_gang_reserves_in_its_second_pool_when_the_first_is_closed():
    story = two_pools()
    story.nodes = [replace(node, schedulable=node.pool == POOL) for node in story.nodes]
    story.running("Bx", "1x1", "n1", minutes=90)
    story.submit("A1", "2x8", pools=("alt", POOL))
    assert minute_of_start(story.at(30)) == 90


def test_quota_under_a_cap_is_reserved_across_all_pools():
    story = two_pools(person_limit=16)
    story.running("Ax", "1x1", "n3", minutes=90, pools=("alt",), owner="p")
    story.submit("A1", "2x8", owner="p")
    assert minute_of_start(story.at(30), by="A", pools=("alt",), owner="p") == 90
