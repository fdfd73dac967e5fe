"""Comparing two replays of one trace under different quotas."""

from dataclasses import replace
from random import Random

from scheduling.simulator.comparison import compare
from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TraceTenant

HOUR = 3600
NODES = tuple(TraceNode(f"n{number}", "H100", 8, "b", "r") for number in range(2))


def job(name, submit_s, duration_s, workers=1, gpus=8):
    return TraceJob(name, name[0], "training", submit_s, duration_s, workers, gpus)


def test_a_guarantee_shortens_its_teams_wait_and_lengthens_the_borrowers():
    jobs = (job("b1", 0, 4 * HOUR, workers=2), job("a1", HOUR, 2 * HOUR), job("c1", 9 * HOUR, 60), job("d1", 0, 60))
    a, *others = TraceTenant("a", 0), TraceTenant("b", 0), TraceTenant("c", 0), TraceTenant("d", 0, limit_gpus=0)
    shares = []

    compared = compare(
        Trace(jobs, (a, *others), NODES), (replace(a, guaranteed_gpus=8), *others), 10 * HOUR, shares.append
    )

    a, b, _ = compared.teams
    assert [(team.team, team.verdict) for team in compared.teams] == [("a", "shorter"), ("b", "longer"), ("c", "same")]
    assert (round(a.before.mean_wait_s / HOUR), round(a.after.mean_wait_s / 60)) == (3, 0)
    assert (b.before.stops, b.after.stops, round(b.after.mean_wait_s / HOUR)) == (0, 1, 2)
    assert compared.unfit == 1
    assert shares[0] == 0
    assert 0.9 < shares[-1] <= 1


def busy():
    random = Random(1)
    jobs = (
        job(f"{random.choice('abc')}{number}", number * 120, random.uniform(300, 1200), gpus=random.choice((1, 2, 8)))
        for number in range(40)
    )
    return Trace(tuple(jobs), tuple(TraceTenant(name, 4) for name in "abc"), NODES)


def test_a_difference_within_the_spread_of_perturbed_replays_is_noise():
    trace = busy()
    a, b, c = compare(trace, (replace(trace.tenants[0], guaranteed_gpus=8), *trace.tenants[1:]), 3 * HOUR).teams
    assert (a.verdict, b.verdict, c.verdict) == ("shorter", "noise", "longer")
    assert b.after.mean_wait_s - b.before.mean_wait_s > 120


def test_a_slow_replay_is_cut_off_at_the_same_moment_on_both_sides():
    trace = busy()
    compared = compare(trace, trace.tenants, 3 * HOUR, budget_s=0)
    assert compared.until_s == 120
    assert sum(team.jobs for team in compared.teams) == 2
