"""How the people of one team take turns, and which pool a job takes when its owner gives no order."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from scheduling.engine.explain.positions import positions
from scheduling.engine.types import Quota, Tenant
from tests.support.engine.story import HIGH, POOL, Story, racks, team

HOUR = 60
PIA_HAS_USED_MORE = {"past_use_by_person": {"pia": 3, "tom": 1}}


def started(story):
    return [name for _, name, _ in story.starts]


def start_of(story, name):
    return next(minute for minute, job, _ in story.starts if job == name)


@pytest.mark.parametrize("guaranteed", [0, 8])
def test_free_gpus_are_divided_between_the_people_who_wait(guaranteed):
    story = Story(racks(1), [team("A", guaranteed)])
    for owner, count in (("pia", 20), ("tom", 2), (None, 20)):
        for number in range(count):
            story.submit(f"A-{owner}-{number}", "1x1", owner=owner)
    story.cycle()
    assert Counter(run.job.owner for run in story.runs) == {"pia": 3, "tom": 2, None: 3}


@pytest.mark.parametrize(
    ("pias", "first"), [({}, "A-tom"), ({"precedence": 1}, "A-pia"), ({"tier": HIGH}, "A-pia")], ids=str
)
def test_recent_use_comes_after_tier_and_a_leads_order_and_before_size_and_age(pias, first):
    story = Story(racks(1), [team("A", 8, **PIA_HAS_USED_MORE)])
    story.submit("A-pia", "1x1", owner="pia", submitted_at=-1, **pias)
    story.submit("A-tom", "1x8", owner="tom")
    assert started(story.through(0)) == [first]


@pytest.mark.parametrize("quota", [{"guaranteed": 8}, {"guaranteed": 0}, {"guaranteed": 8, "limit": 8}], ids=str)
def test_a_backlog_that_has_a_reservation_does_not_get_its_place_back(quota):
    story = Story(racks(2 if "limit" in quota else 1), [team("A", **quota, **PIA_HAS_USED_MORE)])
    for number in range(4):
        story.submit(f"A{number}", "1x8", owner="pia", minutes=5 * HOUR)
    story.at(4.5 * HOUR, step=30).submit("A-tom", "1x8", owner="tom", minutes=30)
    assert start_of(story.through(5 * HOUR, step=30), "A-tom") == 5 * HOUR


@pytest.mark.parametrize("quota", [(32, None), (0, None), (16, 16)], ids=["guaranteed", "borrowed", "limited"])
@pytest.mark.parametrize("size", ["1x2", "1x8"])
def test_a_teammates_stream_of_smaller_jobs_does_not_take_a_persons_turn(quota, size):
    story = Story(racks(4), [team("A", *quota)])
    for number in range(200):
        story.submit(f"A{number}", "1x1", owner="pia", minutes=29 + number % 32)
    story.at(1).submit("A-tom", size, owner="tom")
    assert start_of(story.through(62), "A-tom") <= 60


@pytest.mark.parametrize("limit", [None, 8])
def test_a_larger_job_gets_the_reservation_ahead_of_a_teammates_older_backlog(limit):
    story = Story(racks(2 if limit else 1), [team("A", 8, limit, **PIA_HAS_USED_MORE)])
    for number in range(8):
        story.running(f"A{number}", "1x1", "n1", owner="pia", minutes=10 * (number + 1))
    for number in range(8, 60):
        story.submit(f"A{number}", "1x1", owner="pia", minutes=80)
    story.at(10, step=10).submit("A-tom", "1x8", owner="tom")
    assert start_of(story.through(6 * HOUR, step=10), "A-tom") <= 10 + 4 * HOUR + 90


def test_a_team_gives_up_the_reservation_once_a_teammate_has_used_it():
    story = Story(racks(2), [team("A", 0, past_use_by_person={"pia": 100}), team("B", 0)])
    story.submit("A-pia", "2x8", owner="pia", submitted_at=-1, queued_at=-1)
    story.submit("B1", "2x8")
    story.running("B0", "1x8", "n1")
    assert story.through(HOUR, step=10).reserved_for == {POOL: story.jobs["A-pia"].id}
    story.at(HOUR + 1).submit("A-tom", "1x8", owner="tom")
    story.tenants[0] = team("A", 0, past_use=4, past_use_by_person={"pia": 100})
    assert story.through(HOUR + 2).reserved_for == {POOL: story.jobs["B1"].id}
    assert started(story) == ["A-tom"]


@pytest.mark.parametrize("seed", range(20))
def test_positions_are_the_order_in_which_jobs_start(seed):
    chance, people = random.Random(seed), ["pia", "tom", "una", None]
    past_use = {person: chance.choice([0, 0.5, 2]) for person in people}
    story = Story(racks(8), [team(name, chance.choice([0, 8]), past_use_by_person=past_use) for name in "AB"])
    for number in range(24):
        fields = {"owner": chance.choice(people), "precedence": chance.random() < 0.1}
        story.submit(f"{chance.choice('AB')}{number}", f"1x{chance.choice([1, 2])}", **fields)
    snapshot, names = story.snapshot(), {job.id: name for name, job in story.jobs.items()}
    order = positions(snapshot, POOL, 0)
    assert order == positions(snapshot, POOL, 0)
    assert started(story.through(0)) == [names[job_id] for job_id in order]


def test_an_estimate_counts_the_use_that_a_backlog_will_have_had():
    story = Story(racks(1), [team("A", 8, past_use_by_person={"tom": 0.1})])
    for number in range(5):
        story.submit(f"A{number}", "1x8", owner="pia", limit=2 * HOUR)
    story.submit("A-tom", "1x8", owner="tom", limit=10)
    assert story.through(0).estimate("A-tom") == pytest.approx(2 * HOUR, abs=3)


def two_pools():
    tenants = [Tenant("A", {"pa": Quota(0), "pb": Quota(8)}), Tenant("B", {"pa": Quota(8), "pb": Quota(0)})]
    return Story([*racks(1, pool="pa"), *racks(1, pool="pb", first=2)], tenants)


@pytest.mark.parametrize(("any_pool", "node"), [(True, "n2"), (False, "n1")])
def test_a_job_takes_its_guarantee_before_it_borrows_unless_its_owner_gave_an_order(any_pool, node):
    story = two_pools()
    story.submit("A1", "1x8", pools=("pa", "pb"), any_pool=any_pool)
    assert story.through(0).starts == [(0, "A1", node)]


@pytest.mark.parametrize("pools", [("pa", "pb"), ("pb", "pa")])
def test_a_job_with_no_order_reclaims_its_guarantee_and_the_next_borrows(pools):
    story = two_pools()
    story.running("B1", "1x8", "n2", pools=("pb",), since=-1)
    for name in ("A1", "A2"):
        story.submit(name, "1x8", pools=pools, any_pool=True)
    assert story.through(2).starts == [(0, "A2", "n1"), (2, "A1", "n2")]


def test_a_job_with_no_order_borrows_if_its_guarantee_has_no_place_for_it():
    story = two_pools()
    story.nodes[1] = replace(story.nodes[1], taints=frozenset({"other"}))
    story.submit("A1", "1x8", pools=("pb", "pa"), any_pool=True)
    assert story.through(0).starts == [(0, "A1", "n1")]
