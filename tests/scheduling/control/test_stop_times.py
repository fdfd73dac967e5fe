"""Save and restart times that are learnt from a team's earlier jobs, on a portal and in a replay."""

import pytest

from scheduling.engine.cycle import plan
from scheduling.models import Attempt
from scheduling.queries.replays.trace_export import export_trace
from scheduling.simulator.runner import replay
from scheduling.simulator.trace import Trace, TraceJob, TraceNode, TraceTenant
from scheduling.snapshot import stop_times
from scheduling.snapshot.incremental import SnapshotCache
from scheduling.snapshot.load import load_snapshot
from tenants.actor import COMMAND_LINE
from tests.support.scenario import SAVES


def stop_one_job_of_each_borrower(make_scenario, slow_team):
    """Returns a cluster in which teams b and c have each had a job stopped, and now run one that never has been."""
    scenario = make_scenario(nodes=2, a=(16, 16), b=(0, 16), c=(0, 16))
    for team in "BC":
        save = "105s" if team == slow_team else "15s"
        scenario.submit(f"{team}1", "1x8", **SAVES, minutes=3, env={"SIMULATED_SAVE": save})
    scenario.skip_to(1).submit("A1", "2x8", minutes=1)
    scenario.at(3).at(10, step_s=60)
    for team in "BC":
        scenario.submit(f"{team}2", "1x8", **SAVES)
    return scenario


def load_run(scenario, name, **options):
    return load_snapshot(scenario.world.pool().cluster, scenario.clock.now, **options).runs[scenario.job(name).pk]


@pytest.mark.parametrize(("slow_team", "victim"), [("B", "C2"), ("C", "B2")])
def test_a_portal_spares_the_new_job_of_the_team_whose_earlier_job_was_slow_to_save(make_scenario, slow_team, victim):
    scenario = stop_one_job_of_each_borrower(make_scenario, slow_team)
    scenario.skip_to(11).submit("A2", "1x8")
    assert scenario.notices()[-1] == (11, victim, "reclaim")


@pytest.mark.parametrize(("slow_team", "victim"), [("b", "c2"), ("c", "b2")])
def test_a_replay_does_the_same_and_cannot_see_a_jobs_own_times_beforehand(slow_team, victim):
    jobs = [TraceJob("a1", "a", "training", 60, 60, 2, 8), TraceJob("a2", "a", "training", 2000, 60, 1, 8)]
    for team in "bc":
        first, second = (105, 1) if team == slow_team else (15, 200)
        jobs += [
            TraceJob(f"{team}1", team, "training", 0, 180, 1, 8, save_s=first),
            TraceJob(f"{team}2", team, "training", 1000, 9000, 1, 8, save_s=second),
        ]
    tenants = TraceTenant("a", 16), TraceTenant("b", 0), TraceTenant("c", 0)
    attempts = replay(
        Trace(tuple(jobs), tenants, tuple(TraceNode(name, "H100", 8, "b", "r") for name in "mn"))
    ).attempts
    assert [each.job.job for each in attempts if each.notice_s == 2000] == [victim]


def test_a_replay_learns_a_restart_time_only_once_the_restart_is_over():
    jobs = TraceJob("b1", "b", "training", 0, 9000, 1, 8, restore_s=500), TraceJob("a1", "a", "training", 100, 70, 1, 8)
    probes = tuple(TraceJob(f"probe{at}", "b", "training", at, 1, 1, 0) for at in (699, 701))  # each wakes a cycle
    trace = Trace((*jobs, *probes), (TraceTenant("a", 8), TraceTenant("b", 0)), (TraceNode("n", "H100", 8, "b", "r"),))
    expected = {}

    def watch(snapshot, now):
        expected[now] = 0 in snapshot.runs and snapshot.runs[0].restore_time
        return plan(snapshot, now)

    replay(trace, watch)
    assert (expected[699], expected[701]) == (30, 500)


def test_a_restart_is_expected_to_take_no_less_than_the_first_start_did(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", **SAVES)
    assert load_run(scenario, "A1").restore_time == 30
    Attempt.objects.update(started_at=scenario.time(-4), running_at=scenario.time(0))  # a slow pull of its image
    assert load_run(scenario, "A1").restore_time == 240


def test_a_team_keeps_its_times_when_other_teams_jobs_are_all_that_is_read(make_scenario, monkeypatch):
    scenario = stop_one_job_of_each_borrower(make_scenario, "B")
    monkeypatch.setattr(stop_times, "JOBS_READ", 1)
    assert load_run(scenario.at(13, step_s=60), "B2").save_time == 105


def test_what_is_learnt_reaches_the_runs_in_a_cached_snapshot(make_scenario, monkeypatch):
    monkeypatch.setattr("scheduling.snapshot.incremental.MIN_JOBS", 0)
    scenario, cache = make_scenario(nodes=2, a=(8, 8), b=(0, 16)), SnapshotCache()
    scenario.submit("B1", "1x8", **SAVES)
    scenario.submit("B2", "1x8", "low", **SAVES, env={"SIMULATED_SAVE": "105s"})
    before = load_run(scenario, "B1", cache=cache)
    assert before.save_time == 30
    scenario.at(1).submit("A1", "1x8")
    after = load_run(scenario.at(5), "B1", cache=cache)
    assert (after is before, after.save_time) == (True, 105)


def test_an_exported_job_that_was_never_stopped_has_its_teams_times(make_scenario):
    scenario = stop_one_job_of_each_borrower(make_scenario, "B").skip_to(11)
    exported = {job.job: job for job in export_trace(scenario.world.pool().cluster, 1, actor=COMMAND_LINE).trace.jobs}
    assert [exported[str(scenario.job(name).pk)].save_s for name in ("B2", "C2")] == [105, 15]
