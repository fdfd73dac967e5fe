"""Elastic jobs on a live portal: what they run on, what they are billed, and what their owners are told."""

import pytest

from portal.notifications.sources.jobs import filter_relevant, read_events
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.rules import NeverFits
from scheduling.actions.jobs.sweeps import submit_sweep
from scheduling.models import Hold, Job
from scheduling.queries.jobs.preemptions import get_preemptor
from scheduling.queries.queue.dry_run import dry_run
from scheduling.queries.queue.team_queue import preview_reorder
from scheduling.queries.replays.trace_export import export_trace
from scheduling.reports.archive.extract import extract_runs
from tenants.actor import COMMAND_LINE
from tenants.models import Cluster
from tests.support.api_client import Api
from tests.support.scenario import SAVES, STEP_S


@pytest.fixture
def scenario(make_scenario):
    return make_scenario(nodes=4, a=(16, 32), b=(0, 32))


@pytest.fixture
def resized(scenario):
    """B1 has 4 nodes for an hour, leaves 2 of them to A1 for an hour, and then has all 4 again."""
    scenario.submit("B1", "4x8", min_workers=1, cpu=10, minutes=200, **SAVES)
    scenario.skip_to(60).submit("A1", "2x8", minutes=60)
    return scenario.at(62).skip_to(120).at(125)


def test_it_shrinks_for_a_reclaim_and_grows_again_without_a_retry_or_lost_work(resized):
    job, (whole, shrunk, grown) = resized.job("B1"), resized.attempts("B1")

    assert [(each.workers, each.gpus) for each in (whole, shrunk, grown)] == [(4, 32), (2, 16), (4, 32)]
    assert (whole.outcome, whole.reason, whole.stopped_for) == ("preempted", "reclaim", resized.job("A1"))
    assert (shrunk.outcome, shrunk.reason, shrunk.stopped_for) == ("resized", "resize", None)
    assert (job.state, job.failures, whole.lost_s, shrunk.lost_s) == ("running", 0, 0, 0)
    steps = grown.resumed_from.step - shrunk.resumed_from.step
    assert steps == (shrunk.notice_at - shrunk.launched_at).total_seconds() // 2  # half its workers, half its speed


def test_each_attempt_is_billed_at_its_own_size_and_growing_is_no_preemption(resized):
    runs = extract_runs(Job.objects.filter(name="B1"))["runs"]

    assert runs.select("gpus", "cpu_millis", "stop", "is_preempted").rows() == [
        (32, 40_000, "reclaim", True),
        (16, 20_000, "resize", False),
        (32, 40_000, "", False),
    ]
    hours = sum(each.gpus * each.held_seconds(resized.clock.now) for each in resized.attempts("B1")) / 3600
    (billed,) = Api(resized.world.token("b-member")).get("usage/jobs/").json["results"]
    assert billed["billed_gpu_hours"] == pytest.approx(hours, abs=1e-3)
    told = [event for each in filter_relevant(resized.job("B1").events.all()) for event in read_events(each)]
    assert len(told) == 1


def test_its_page_and_the_api_give_each_attempts_size(resized, visit):
    job = resized.job("B1")

    page = visit("b-member").open(f"/jobs/{job.pk}/")
    answer = Api(resized.world.token("b-member")).get(f"jobs/{job.pk}/").json

    assert "Workers 2 of 4" in page.part("attempt-2")
    assert "Restarted to grow" in page.part("interruption")
    assert "A place is held for it to go on with 2 of its 4 workers." in page.part("events")
    assert [(each["workers"], each["charged_gpus"]) for each in answer["attempts"]] == [(4, 32), (2, 16), (4, 32)]
    assert (answer["spec"]["min_workers"], answer["spec"]["workers"]) == (1, 4)


def test_its_history_is_exported_as_work_at_its_full_size(resized):
    trace = export_trace(Cluster.objects.get(), 1, actor=COMMAND_LINE).trace

    exported, last = trace.jobs[0], resized.attempts("B1")[-1]
    steps = last.resumed_from.step + (resized.clock.now - last.running_at).total_seconds()
    assert (exported.min_workers, exported.workers, exported.duration_s) == (1, 4, pytest.approx(steps, abs=STEP_S))


def test_it_starts_on_what_is_free_as_its_dry_run_says(scenario, visit):
    scenario.submit("A1", "1x8")
    forecast = dry_run(scenario.values("B1", "4x8", min_workers=2), actor=scenario.world.actor("b-member"))
    scenario.submit("B1", "4x8", min_workers=2)

    assert "with 3 of its 4 workers, borrowing 24 GPUs" in forecast.text
    assert (forecast.charged_gpus, list(forecast.nodes)) == (24, scenario.attempts("B1")[0].nodes)
    answer = visit("b-member").open(f"/jobs/{scenario.job('B1').pk}/").part("answer")
    assert "It has 3 of its 4 workers. It saves no checkpoints, so it is not restarted to grow." in answer


def test_as_a_victim_and_in_its_teams_queue_it_has_its_present_size(scenario, visit):
    scenario.submit("A1", "2x8")
    scenario.submit("A2", "4x8", "low", min_workers=1)
    scenario.at(1)
    forecast = dry_run(scenario.values("A3", "2x8", "high"), actor=scenario.world.actor("a-member"))
    page = visit("a-member").open(f"/teams/{scenario.job('A2').tenant}/queue/")

    assert [(stop.job.name, stop.job.gpus) for stop in forecast.stops] == [("A2", 16)]
    assert page.part("total") == "for 32 GPUs"


def test_its_victim_is_told_the_size_that_it_was_admitted_at(scenario):
    def told():
        return get_preemptor(scenario.attempts("B1")[0], scenario.world.actor("b-member")).gpus

    scenario.submit("B1", "4x8", env={"SIMULATED_SAVE": "1m"}, **SAVES)
    scenario.at(1).submit("A1", "16x8", min_workers=1)
    while_held = told()
    scenario.at(4)

    assert while_held == told() == scenario.attempts("A1")[0].gpus < 128


def test_the_log_of_a_worker_that_an_attempt_lacks_says_so(resized, visit):
    job = resized.job("B1")
    api = Api(resized.world.token("b-member"))

    chunks = [api.get(f"jobs/{job.pk}/logs/follow/?worker=2&attempt={number}").json for number in (1, 2, 3)]

    assert [chunk["is_absent"] for chunk in chunks] == [False, True, False]
    assert "too small to have this worker" in visit("b-member").open(f"/jobs/{job.pk}/logs/?worker=2&attempt=2").text


def test_it_is_refused_only_if_its_fewest_workers_could_never_start(scenario):
    scenario.submit("B1", "16x8", min_workers=4)
    with pytest.raises(NeverFits, match=r"40 GPUs.*at its smallest size, with 5 of its 16 workers"):
        scenario.submit("B2", "16x8", min_workers=5)

    assert scenario.attempts("B1")[0].workers == 4


def test_only_its_last_role_changes_size(scenario):
    scenario.submit("A1", "2x8")
    scenario.submit("B1", "1x8", roles={"learner": {}, "rollout": {"workers": 8, "gpus": 2}}, min_workers=2)

    (attempt,) = scenario.attempts("B1")
    assert (attempt.workers, attempt.gpus, list(attempt.devices_by_node.values())) == (5, 16, [8, 8])


def test_with_nodes_to_itself_it_is_measured_on_the_gpus_that_its_pods_have(scenario):
    scenario.submit("A1", "2x8")
    scenario.submit("B1", "4x2", min_workers=1, exclusive=True)

    (attempt,) = scenario.attempts("B1")
    assert (attempt.workers, attempt.gpus, attempt.usable_devices) == (2, 16, 4)


@pytest.mark.parametrize("in_one_cycle", [True, False])
def test_two_reclaims_during_one_save_shrink_it_once(scenario, in_one_cycle):
    scenario.submit("B1", "4x8", min_workers=1, env={"SIMULATED_SAVE": "1m"}, **SAVES)
    scenario.at(1)
    scenario.world.submit("a-member", name="A1")
    scenario.world.cycle(times=0 if in_one_cycle else 1)
    scenario.submit("A2", "1x8")

    scenario.at(3)

    assert [each.workers for each in scenario.attempts("B1")] == [4, 2]
    assert set(Job.objects.values_list("state", flat=True)) == {"running"}


def test_a_cancel_while_it_shrinks_frees_the_place_that_was_held_for_it(scenario):
    scenario.submit("B1", "4x8", min_workers=1, env={"SIMULATED_SAVE": "never"}, **SAVES)
    scenario.at(1).submit("A1", "2x8")
    assert len(scenario.job("B1").hold.nodes) == 2

    cancel_job(scenario.job("B1"), actor=scenario.world.actor("b-member"))
    scenario.at(4)

    assert (scenario.job("B1").state, len(scenario.attempts("B1")), Hold.objects.count()) == ("cancelled", 1, 0)


def test_a_lead_can_preview_moving_one_that_waits(scenario):
    scenario.submit("A1", "4x8", "low")
    scenario.at(1).submit("A2", "4x8", "low", min_workers=2)

    preview = preview_reorder(scenario.job("A2"), {"tier": "high"}, actor=scenario.world.actor("a-lead"))

    assert [stop.job.name for stop in preview.stops] == ["A1"]


def test_the_jobs_of_a_sweep_are_elastic_too(scenario):
    sweep = {"job": scenario.values("B", "3x8", min_workers=1), "grid": {"SEED": ["1", "2"]}}
    submit_sweep(sweep, actor=scenario.world.actor("b-member"))
    scenario.settle()

    assert sum(job.attempts.get().workers for job in Job.objects.all()) == 4
