"""Large jobs that have run for long give way to other jobs, but only on borrowed GPUs and without losing work."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from scheduling.engine.cycle import plan
from scheduling.engine.decisions import Claim, PreemptionReason
from scheduling.engine.state.snapshot import Snapshot
from scheduling.engine.tuning import HOUR, Tuning
from scheduling.engine.types import Overspent
from tests.support.engine.random_stories import check_limits_of_new_runs, check_nodes, random_story, submit_random
from tests.support.engine.story import LOW, MINUTE, NORMAL, Story, racks, team

SAVES = {"saves_on_notice": True}


def full_pool(guaranteed=0, tier=NORMAL, shape="1x8", **fields):
    """Returns two full nodes, an hour after B1 started. B1 is all that team B runs, and C uses its guarantee."""
    teams = [team("A", 0), team("B", guaranteed), team("C", 8)]
    story = Story(racks(2), teams, moves=True, tuning=Tuning(), now=HOUR)
    story.running("B1", shape, "n1", tier, **{**SAVES, **fields})
    story.running("C1", "1x8", "n2", **SAVES)
    return story


def test_a_new_borrower_pauses_a_long_one_which_resumes_afterwards():
    story = full_pool()
    story.submit("A1", "1x1", minutes=10)
    assert story.through(80).stops == [(60, "B1", "fair_share")]
    assert story.starts == [(62, "A1", "n1"), (72, "B1", "n1")]


@pytest.mark.parametrize(
    "protection",
    [
        {"guaranteed": 8},
        {"guaranteed": 1},
        {"saves_on_notice": False, "checkpoint_every": 60},
        {"movable": False},
        {"tier": replace(NORMAL, preemptible=False)},
        {"tier": replace(NORMAL, min_run=2 * HOUR)},
        {"interruptions": Tuning().max_interruptions},
        {"shape": "1x4"},
    ],
    ids=str,
)
def test_a_job_is_not_paused_if_it_is_partly_guaranteed_would_lose_work_or_is_otherwise_protected(protection):
    story = full_pool(**protection)
    story.submit("A1", "1x8")
    assert story.through(90, step=5).stops == []


def test_a_job_is_paused_only_once_it_has_run_for_a_quarter_of_an_hour_in_all():
    story = full_pool(since=59, run_time=5 * MINUTE)
    story.submit("A1", "1x1")
    assert story.through(90).stops == [(70, "B1", "fair_share")]


@pytest.mark.parametrize(("shape", "stops"), [("1x1", []), ("2x8", []), ("3x8", [(60, "B1", "fair_share")])])
def test_a_job_is_not_paused_for_a_much_smaller_one_that_would_leave_its_gpus_idle(shape, stops):
    story = Story(racks(3), [team("A", 0), team("B", 0)], moves=True, tuning=Tuning(pause_lead=1), now=HOUR)
    story.running("B1", "3x8", "n1 n2 n3", **SAVES)
    story.submit("A1", shape)
    assert story.through(90, step=5).stops == stops


def test_neither_a_teammate_nor_another_long_job_pauses_it():
    story = full_pool()
    story.submit("B2", "1x1")
    story.submit("A1", "1x8", run_time=HOUR)
    assert story.through(600, step=30).stops == []


def test_nothing_is_paused_in_a_pool_without_moves():
    story = replace(full_pool(), moves=False)
    story.submit("A1", "1x1")
    assert story.through(90, step=5).stops == []


def test_a_departments_guarantee_protects_its_borrowing_team_from_outsiders_alone():
    story = full_pool()
    story.tenants = [team("d", 8), team("B", 0, parent="d"), team("D", 0, parent="d"), team("A", 0), team("C", 8)]
    story.submit("A1", "1x1")
    assert story.through(70).stops == []
    story.at(71).submit("D1", "1x1")
    assert story.through(72).stops == [(71, "B1", "fair_share")]


def test_a_team_that_floods_the_queue_gets_only_a_little_ahead_of_the_one_that_it_pauses():
    story = Story(racks(10), [team("A", 0), team("B", 0)], moves=True, tuning=Tuning(), now=HOUR)
    for number in range(1, 11):
        story.running(f"B{number}", "1x8", f"n{number}", **SAVES)
    for number in range(20):
        story.submit(f"A{number}", "1x8")
    assert story.through(120, step=2).held() == {"A": 48, "B": 32}


def one_free_node(guaranteed=0):
    """Returns a pool with a headroom of one node, which is all that is free."""
    story = Story(racks(4), [team("A", guaranteed), team("B", 24)], moves=True, tuning=Tuning(headroom=0.25))
    story.running("B1", "3x8", "n1 n2 n3")
    return story


def test_a_long_job_waits_behind_a_newer_job_of_its_size():
    story = one_free_node(guaranteed=8)
    story.submit("A1", "1x8", run_time=HOUR)
    story.submit("A2", "1x8")
    assert story.through(1).starts == [(0, "A2", "n4")]


@pytest.mark.parametrize(("hours_run", "starves_after"), [(1, 5), (100, 24)])
def test_a_long_borrower_leaves_the_headroom_to_new_jobs_until_it_is_starving(hours_run, starves_after):
    story = Story(racks(4), [team("A", 0), team("B", 32)], moves=True, tuning=Tuning(headroom=0.25))
    story.running("B", "2x8", "n1 n2")
    story.submit("A1", "1x8", run_time=hours_run * HOUR)
    for minute in range(0, 60 * starves_after + 1, 10):
        story.at(minute, step=10).submit(f"B{minute}", "1x1", minutes=30)
        if minute == 60:
            reason = story.why_waiting("A1")
    assert (reason.code, reason.figures) == ("headroom", {"minutes": 60 * starves_after - 60})
    starts = story.through(60 * starves_after, step=10).starts
    assert [minute for minute, name, _ in starts if name == "A1"] == [60 * starves_after]


def test_no_headroom_is_kept_once_new_jobs_have_stopped_coming():
    story = one_free_node()
    story.submit("A1", "1x8", run_time=HOUR)
    assert story.through(60, step=5).starts == [(15, "A1", "n4")]


def test_a_long_job_takes_the_headroom_inside_its_guarantee():
    story = one_free_node(guaranteed=8)
    story.submit("A1", "1x8", LOW, run_time=HOUR)
    assert story.through(1).starts == [(0, "A1", "n4")]


def test_a_long_job_waits_while_its_pool_has_no_nodes():
    story = Story(racks(1), [team("A", 0)], moves=True, tuning=Tuning())
    story.submit("A1", "1x8", run_time=HOUR)
    snapshot = Snapshot((), story.pools(), [], story.tenants, story.tuning, story.now)
    snapshot.enqueue(story.jobs["A1"])
    assert plan(snapshot, story.now).decisions == ()


def test_a_starving_job_behind_an_older_one_of_its_shape_is_told_of_the_headroom():
    story = one_free_node()
    story.submit("A1", "1x8", run_time=HOUR)
    story.submit("A2", "1x8", run_time=HOUR, queued_at=-6 * HOUR)
    assert story.through(10).starts == []
    assert story.why_waiting("A2").code == "headroom"


def nearly_full_pool(victims, *tenants):
    """Returns a pool in which a team has three nodes, and a new job has one GPU of the headroom."""
    story = Story(racks(4), [*tenants, team("N", 8)], moves=True, tuning=Tuning(headroom=0.25), now=HOUR)
    for number in (1, 2, 3):
        story.running(f"{victims}{number}", "1x8", f"n{number}", LOW, **SAVES)
    story.running("N1", "1x1", "n4", since=59)
    return story


@pytest.mark.parametrize(
    ("victims", "tenants", "reason"),
    [
        ("B", [team("d", 24), team("A", 0, parent="d"), team("B", 0)], "reclaim"),
        ("B", [team("A", 0), team("B", 24, overspent=Overspent.HARD)], "budget"),
        ("A", [team("A", 24)], "tier"),
    ],
)
def test_the_headroom_does_not_keep_a_long_job_from_gpus_that_it_is_owed(victims, tenants, reason):
    story = nearly_full_pool(victims, *tenants)
    story.submit("A9", "1x8", run_time=HOUR)
    assert story.through(65).stops == [(60, f"{victims}3", reason)]
    assert story.starts == [(62, "A9", "n3")]


def test_pauses_lose_no_work_touch_no_guarantee_and_come_to_an_end():
    """No job finishes, so a preemption loop would never end."""
    pauses = 0
    for seed in range(30):
        chance = Random(seed)
        story = replace(random_story(chance), fair_share=False, tuning=Tuning(long_job_after=MINUTE, headroom=0.3))
        story.tenants = [replace(tenant, quotas=mostly_borrowed(tenant, chance)) for tenant in story.tenants]
        for minute in range(1, 30):
            submit_random(story, chance, minutes=10**6)
            pauses += check_pauses(story, story.cycle())
            check_nodes(story)
            check_limits_of_new_runs(story)
            story.now = 2 * minute * MINUTE
        settled = len(story.through(1800, step=60).stops)
        assert len(story.through(2400, step=60).stops) == settled, seed
    assert pauses >= 10


def mostly_borrowed(tenant, chance):
    is_team = tenant.name.isupper()
    return {
        pool: replace(quota, guaranteed=chance.choice([0, 0, quota.guaranteed]) if is_team else quota.guaranteed)
        for pool, quota in tenant.quotas.items()
    }


def check_pauses(story, plan):
    """Asserts that each paused job saves on notice and was outside its team's guarantee. Returns their number."""
    runs, quotas = {run.job.id: run for run in story.runs}, {tenant.name: tenant.quotas for tenant in story.tenants}
    stops = [stop for decision in plan.decisions if isinstance(decision, Claim) for stop in decision.stops]
    paused = [runs[stop.job] for stop in stops if stop.reason is PreemptionReason.FAIR_SHARE]
    others = Counter()
    for placed in (*story.runs, *story.holds):
        others[placed.job.tenant, placed.pool] += 0 if placed in paused else placed.job.total_gpus
    for run in paused:
        assert run.job.saves_on_notice
        assert others[run.job.tenant, run.pool] >= quotas[run.job.tenant][run.pool].guaranteed
    return len(paused)
