"""Small traces whose schedules can be worked out on paper."""

from dataclasses import replace

import pytest

from scheduling.simulator.baselines import POLICIES
from scheduling.simulator.generate import example_trace
from scheduling.simulator.runner import replay
from scheduling.simulator.trace import Trace, TraceGrant, TraceJob, TraceNode, TraceTenant, TraceWindow

HOUR = 3600


def job(name, submit_s, duration_s, workers=1, tier="training", **fields):
    return TraceJob(name, name[0], tier, submit_s, duration_s, workers, 8, **fields)


def nodes(*racks):
    return tuple(TraceNode(f"n{number}", "H100", 8, "block", rack) for number, rack in enumerate(racks, start=1))


def schedule(jobs, tenants, racks="rr", policy="fairway", **rest):
    result = replay(Trace(tuple(jobs), tuple(tenants), nodes(*racks), **rest), POLICIES[policy])
    assert not result.refused
    return [(a.job.job, round(a.start_s), round(a.end_s), a.reason) for a in result.attempts]


OWNER_AND_GUEST = TraceTenant("a", 16), TraceTenant("b", 0)


@pytest.mark.parametrize(
    ("habit", "kept_s"),
    [({}, 2500), ({"saves_on_notice": False, "checkpoint_every_s": 1000}, 2000), ({"saves_on_notice": False}, 0)],
)
def test_a_stopped_job_saves_restores_and_redoes_what_it_had_not_kept(habit, kept_s):
    assert schedule([job("b1", 0, 5000, 2, **habit), job("a1", 2500, 100)], OWNER_AND_GUEST) == [
        ("b1", 0, 2530, "reclaim"),
        ("a1", 2530, 2630, ""),
        ("b1", 2630, 2630 + 30 + 5000 - kept_s, ""),
    ]


def test_a_gang_that_spans_an_extra_rack_runs_slower():
    pinned = {"saves_on_notice": False, "tier": "critical"}
    jobs = [job("a1", 0, 9000, **pinned), job("a2", 0, 100, **pinned), job("a3", 1, 9000, **pinned)]
    assert schedule([*jobs, job("a4", 200, 1000, 2)], [TraceTenant("a", 32)], "rrss")[-1] == ("a4", 200, 1350, "")


def test_a_grant_gives_the_right_to_reclaim_from_the_moment_it_starts():
    tenants, grants = [TraceTenant("a", 0), TraceTenant("b", 0)], (TraceGrant("a", 16, 1000),)
    assert ("a1", 1030, 1130, "") in schedule([job("b1", 0, 5000, 2), job("a1", 10, 100)], tenants, grants=grants)


def test_a_node_is_drained_one_grace_period_before_its_maintenance():
    window = (TraceWindow("n1", 2 * HOUR, 3 * HOUR),)
    assert schedule([job("a1", 0, 7000)], [TraceTenant("a", 8)], "r", maintenance=window) == [
        ("a1", 0, 6930, "maintenance"),
        ("a1", 10_800, 10_930, ""),
    ]


def test_a_hard_budget_holds_jobs_back_until_its_window_has_rolled_on():
    tenant = TraceTenant("a", 16, budget_gpu_hours=8, budget_window_s=10 * HOUR, budget_hard=True)
    _, (_, start_s, _, _) = schedule([job("a1", 0, 2 * HOUR), job("a2", 3 * HOUR, 60)], [tenant])
    assert start_s == pytest.approx(11 * HOUR, abs=900)


def test_past_a_hard_budget_a_job_gives_way_once_and_its_lost_work_still_counts():
    spender = TraceTenant("a", 8, budget_gpu_hours=8, budget_window_s=100 * HOUR, budget_hard=True)
    jobs = [job("a1", 0, 5 * HOUR, tier="critical", saves_on_notice=False), job("b1", 2 * HOUR, 20 * HOUR)]
    stopped, borrower, resumed = schedule(jobs, [spender, TraceTenant("b", 0)], "r")
    assert (stopped, borrower) == (("a1", 0, 2 * HOUR + 30, "budget"), ("b1", 2 * HOUR + 30, 22 * HOUR + 30, ""))
    assert resumed[1] == pytest.approx(101 * HOUR, abs=900)


@pytest.mark.parametrize("duration_s", [60, 2 * HOUR, 30 * HOUR])
def test_a_person_goes_ahead_of_a_teammates_backlog(duration_s):
    jobs = [*(job(f"a{number}", 0, duration_s, owner="pia") for number in range(5)), job("a-tom", 30, 600, owner="tom")]
    assert schedule(jobs, [TraceTenant("a", 8)], "r")[1][:2] == ("a-tom", duration_s)


@pytest.mark.parametrize(
    ("fields", "pool"), [({}, "pb"), ({"pools": ("pa", "pb")}, "pa"), ({"pools": ("pa", "pb"), "any_pool": True}, "pb")]
)
def test_a_job_takes_the_pool_that_has_its_guarantee_unless_it_gives_an_order(fields, pool):
    fleet = tuple(TraceNode(name, name, 8, "block", "rack", name) for name in ("pa", "pb"))
    tenants = TraceTenant("a", 0, pool="pa"), TraceTenant("a", 8, pool="pb")
    (attempt,) = replay(Trace((job("a1", 0, 100, **fields),), tenants, fleet)).attempts
    assert attempt.pool == pool


def test_a_job_that_can_never_run_is_refused_and_blocks_nobody():
    result = replay(Trace((job("a1", 0, 10, 3), job("a2", 0, 10)), OWNER_AND_GUEST, nodes("r", "r")))
    assert {name: cause.code for name, cause in result.refused.items()} == {"a1": "pool_too_small"}
    assert [(attempt.job.job, attempt.start_s) for attempt in result.attempts] == [("a2", 0)]


def test_the_static_policy_lends_nothing_and_lets_no_job_overtake():
    jobs = [job("a1", 0, 100), job("a2", 1, 100, 2), job("a3", 2, 100)]
    assert schedule(jobs, [TraceTenant("a", 16), TraceTenant("b", 16)], "rrrr", "static") == [
        ("a1", 0, 100, ""),
        ("a2", 100, 200, ""),
        ("a3", 200, 300, ""),
    ]


@pytest.mark.parametrize(("policy", "victim"), [("newest", "b2"), ("fairway", "b1")])
def test_the_newest_policy_preempts_the_newest_job_and_fairway_the_one_that_loses_least(policy, victim):
    jobs = [job("b1", 0, 9000), job("b2", 1000, 9000, saves_on_notice=False), job("a1", 5000, 100)]
    assert [name for name, _, _, reason in schedule(jobs, OWNER_AND_GUEST, policy=policy) if reason] == [victim]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_can_tell_how_long_a_job_will_run(policy):
    trace, until = example_trace(days=1), 12 * HOUR
    before = replay(trace, POLICIES[policy], until=until).attempts
    finished = {attempt.job.job for attempt in before if attempt.end_s is not None and not attempt.reason}
    longer = tuple(job if job.job in finished else replace(job, duration_s=job.duration_s * 7) for job in trace.jobs)
    after = replay(replace(trace, jobs=longer), POLICIES[policy], until=until).attempts
    assert len(before) > len(finished) > 20
    assert [(a.job.job, a.start_s, a.nodes, a.notice_s) for a in after] == [
        (a.job.job, a.start_s, a.nodes, a.notice_s) for a in before
    ]


def test_an_elastic_job_works_at_its_share_of_full_speed_while_it_is_shrunk():
    assert schedule([job("b1", 0, 5000, 2, min_workers=1), job("a1", 1000, 1000)], OWNER_AND_GUEST) == [
        ("b1", 0, 1030, "reclaim"),
        ("b1", 1030, 2110, "resize"),  # its notice comes in the first periodic cycle after a1's end
        ("a1", 1030, 2030, ""),
        ("b1", 2110, 2110 + 30 + 5000 - 1000 - (2080 - 1060) // 2, ""),
    ]


@pytest.mark.parametrize("policy", ["static", "newest"])
def test_the_baselines_run_an_elastic_job_at_its_full_size(policy):
    assert schedule([job("a1", 0, 100, 2, min_workers=1)], OWNER_AND_GUEST, policy=policy) == [("a1", 0, 100, "")]
