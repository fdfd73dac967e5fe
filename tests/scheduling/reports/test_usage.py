"""The usage report's guaranteed, borrowed and lost GPU-hours."""

import random
from collections import Counter
from dataclasses import astuple
from operator import add

import pytest

from scheduling.reports.gpu_hours import GpuHours
from scheduling.reports.usage import measure_usage
from tests.support.usage_records import at


def by_team(scope):
    return {row.team.name: row.total for row in measure_usage(scope).teams}


def test_what_exceeds_the_guarantee_is_borrowed_only_while_it_does(records):
    records.ran(0, 4, gpus=6)
    records.ran(1, 2, gpus=6)
    assert measure_usage(records.scope(0, 5)).total == GpuHours(guaranteed=6 + 8 + 12, borrowed=4)


def test_an_idle_guarantee_in_one_pool_does_not_cover_use_in_another(records):
    records.ran(0, 1, gpus=2)
    records.ran(0, 1, gpus=4, pool="a100")
    assert measure_usage(records.scope(0, 2)).total == GpuHours(guaranteed=2, borrowed=4)
    assert measure_usage(records.scope(0, 2, pool="a100")).total == GpuHours(borrowed=4)


def test_past_use_is_split_by_the_guarantee_of_its_day(records):
    records.ran(0, 4, gpus=16)
    records.guarantee(1, 4)
    records.grant(2, 3, gpus=10)
    records.guarantee(10, 32)
    assert [used.guaranteed for used in measure_usage(records.scope(0, 12)).over_time[:4]] == [8, 4, 14, 4]


def test_attempts_are_clipped_to_the_period_and_live_ones_count_up_to_now(records):
    records.ran(-3, -1, gpus=8)
    records.ran(-1, 0.5, gpus=2)
    records.ran(1.5, None, gpus=4)
    scope = records.scope(0, 2.25, end=at(100))
    assert [used.held for used in measure_usage(scope).over_time] == [1, 2, 1]


@pytest.mark.parametrize("outcome", ["preempted", "node_failed", "evicted", "drained"])
def test_work_lost_to_a_stop_is_held_but_not_billed(records, outcome):
    records.ran(0, 2.5, gpus=4, outcome=outcome, lost_s=3600)
    usage = measure_usage(records.scope(0, 3))
    assert (usage.total.held, usage.total.lost, usage.total.billed) == (10, 4, 6)
    assert [used.lost for used in usage.over_time] == [0, 2, 2]


def test_a_job_that_fails_by_itself_is_billed_in_full(records):
    records.ran(0, 2, gpus=4, outcome="failed", lost_s=3600)
    assert measure_usage(records.scope(0, 3)).total.billed == 8


def test_a_reader_sees_only_their_own_teams(records):
    records.ran(0, 1, gpus=2)
    records.ran(0, 1, gpus=20, team="speech")
    assert by_team(records.scope(0, 1, "viewer")) == {"vision": GpuHours(2)}
    assert by_team(records.scope(0, 1, "outsider")) == {}
    assert by_team(records.scope(0, 1, tenant="research")) == {"speech": GpuHours(16, 4), "vision": GpuHours(2)}


@pytest.mark.parametrize("seed", range(5))
def test_usage_agrees_with_counting_every_quarter_of_an_hour(records, seed):
    chance, quarters = random.Random(seed), 4 * 72
    keys = [(team, pool) for team in ("vision", "speech") for pool in ("h100", "a100")]
    standing = {key: [{("vision", "h100"): 8, ("speech", "h100"): 16}.get(key, 0)] * quarters for key in keys}
    granted, held, lost = Counter(), Counter(), Counter()
    for first in sorted(chance.sample(range(quarters - 1), 12)):
        key, gpus = chance.choice(keys), chance.randint(1, 20)
        if chance.random() < 0.5:
            records.guarantee(first / 4, gpus, *key)
            standing[key][first:] = [gpus] * (quarters - first)
        else:
            last = chance.randrange(first + 1, quarters)
            records.grant(first / 4, last / 4, gpus, *key)
            granted.update({(key, quarter): gpus for quarter in range(first, last)})
    for _ in range(60):
        key, gpus, first = chance.choice(keys), chance.randint(1, 16), chance.randrange(quarters)
        length, live = chance.randint(1, 60), chance.random() < 0.1
        last, unsaved = (quarters, 0) if live else (first + length, chance.randint(0, length))
        records.ran(first / 4, None if live else last / 4, gpus, *key, outcome="preempted", lost_s=unsaved * 900)
        held.update({(key, quarter): gpus for quarter in range(first, last)})
        lost.update({(key, quarter): gpus for quarter in range(last - unsaved, last)})

    first, last = chance.randrange(90), chance.randrange(200, quarters)
    expected = {team: [GpuHours()] * 3 for team in ("vision", "speech")}
    for key in keys:
        for quarter in range(first, last):
            inside = min(held[key, quarter], standing[key][quarter] + granted[key, quarter])
            counted = GpuHours(inside / 4, (held[key, quarter] - inside) / 4, lost[key, quarter] / 4)
            days = expected[key[0]]
            days[quarter // 96] = GpuHours(*map(add, astuple(days[quarter // 96]), astuple(counted)))
    usage = measure_usage(records.scope(first / 4, last / 4, step="day"))
    assert {row.team.name: row.over_time for row in usage.teams} == expected
    assert min(usage.total.guaranteed, usage.total.borrowed, usage.total.lost) > 0
