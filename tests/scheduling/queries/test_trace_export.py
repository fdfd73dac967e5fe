"""A cluster's history, exported and replayed."""

import pytest

from scheduling.queries.replays.trace_export import export_trace
from scheduling.simulator.runner import replay
from scheduling.simulator.trace_files import read_trace, write_trace
from tenants.actions.quotas.requests import approve_request, request_quota
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict, Forbidden
from tenants.models import Cluster
from tests.support.scenario import SAVES


@pytest.mark.slow
def test_a_replay_of_the_exported_history_makes_the_decisions_that_were_made_live(make_scenario, tmp_path):
    scenario = make_scenario(nodes=2, a=(0, 8), b=(0, 16))
    scenario.change("lab", kind="department")
    scenario.change("b", parent="lab")
    asked = {"pool": "h100", "guaranteed": 8, "reason": "A paper"}
    approve_request(
        request_quota(scenario.world.tenant("a"), asked, actor=scenario.world.actor("a-lead")), {}, actor=COMMAND_LINE
    )
    scenario.submit("B1", "2x8", minutes=20, **SAVES, env={"SIMULATED_SAVE": "15s"})
    scenario.skip_to(10).submit("A1", "1x8", "low", minutes=5)
    scenario.at(10.25).settle()  # its workers are seen to be up a cycle after its start
    scenario.at(26).submit("A2", "1x8")
    scenario.submit("B2", "2x8")
    scenario.skip_to(30)

    exported = export_trace(Cluster.objects.get(), 1, actor=COMMAND_LINE)
    write_trace(tmp_path, exported.trace)
    trace = read_trace(tmp_path)

    assert trace == exported.trace
    assert [job.duration_s for job in trace.jobs] == [1200, 300, 240]
    assert exported.never_ran == 1
    zero = trace.jobs[0].submit_s
    replayed = [((a.start_s - zero) / 60, a.job.tenant, a.reason) for a in replay(trace).attempts]
    assert replayed == [(0, "b", "reclaim"), (10.25, "a", ""), (15.25, "b", ""), (26, "a", "")]


def test_a_job_that_was_running_when_the_period_began_is_there_from_its_start(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16))
    scenario.submit("A1", "1x8", minutes=60)
    scenario.submit("A2", "1x8")
    scenario.skip_to(60).skip_to(3 * 24 * 60)

    exported = export_trace(Cluster.objects.get(), 1, actor=COMMAND_LINE)

    assert [(job.job, job.submit_s, job.duration_s) for job in exported.trace.jobs] == [
        (str(scenario.job("A2").pk), 0, 24 * 3600)
    ]
    assert exported.never_ran == 0


def test_only_an_admin_may_export_and_an_empty_history_is_an_error(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))

    with pytest.raises(Forbidden):
        export_trace(Cluster.objects.get(), 30, actor=scenario.world.actor("a-lead"))
    with pytest.raises(Conflict, match="No job has run in lab in the last 30 days"):
        export_trace(Cluster.objects.get(), 30, actor=COMMAND_LINE)


def test_jobs_on_slices_are_counted_as_left_out_and_the_rest_replay(make_scenario, tmp_path):
    scenario = make_scenario(nodes=1, group={"mig": {"1g.10gb": 7}}, more=[{"nodes": 1}], a=(16, 16))
    scenario.submit("A1", "1x1", mig="1g.10gb", minutes=5)
    scenario.submit("A2", "1x1", gpu_memory="50Gi", minutes=5)  # which takes a whole GPU
    scenario.skip_to(6)

    exported = export_trace(Cluster.objects.get(), 1, actor=COMMAND_LINE)
    write_trace(tmp_path, exported.trace)

    assert [attempt.job.job for attempt in replay(read_trace(tmp_path)).attempts] == [str(scenario.job("A2").pk)]
    assert (exported.never_ran, exported.on_slices) == (0, 1)
