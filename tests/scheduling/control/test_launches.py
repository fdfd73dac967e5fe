"""Launch pacing, image back-off, services, and observations that lag."""

from dataclasses import replace
from itertools import pairwise

import pytest

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.actions.jobs.rules import NeverFits
from scheduling.actions.jobs.submit import submit_job
from scheduling.clusters.base import Phase
from scheduling.models import Attempt, ImageBackoff, Job
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tenants.errors import Conflict
from tenants.models import Cluster


@pytest.mark.slow
def test_a_burst_is_launched_at_the_clusters_rate_and_times_out_no_sooner_for_it(make_scenario):
    scenario = make_scenario(nodes=8, a=(64, 64))
    Cluster.objects.update(backend="kubernetes", launch_rate=1)
    for number in range(8):
        submit_job(scenario.values(f"A{number}", "8x1"), actor=scenario.world.actor("a-member"))
    scenario.settle()
    assert Attempt.objects.count() == 8
    assert scenario.attempts("A2")[0].message == "Waiting for its turn: pods start in lab at 1 a second."

    scenario.at(1, step_s=1)
    launches = [(attempt.launched_at - scenario.zero).total_seconds() for attempt in Attempt.objects.all()]
    assert launches == [0, 0, 6, 14, 22, 30, 38, 46]  # ten seconds' worth at once, then 8 s for each 8 pods
    assert set(Job.objects.values_list("state", flat=True)) == {"running"}


@pytest.mark.slow
def test_an_image_that_cannot_be_pulled_is_backed_off_for_all_its_jobs(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8), b=(0, 8))
    scenario.cluster.unpullable.add("typo:1")
    for name in ("A1", "A2", "A3"):
        scenario.submit(name, "1x4", image="typo:1")
    scenario.submit("B1", "1x4", image="typo:1", pull_secrets=["registry"])
    scenario.submit("A4", "1x4", minutes=60)

    scenario.at(4.75)
    assert [(minute, name) for minute, name, why in scenario.notices() if why == "unpullable"][:2] == [
        (2, "A1"),
        (2, "A2"),
    ]
    assert (scenario.job("A3").attempts.count(), scenario.wait("A3").code) == (0, "image_backoff")
    assert scenario.job("A4").state == "running"
    assert scenario.attempts("B1")  # it pulls with other credentials

    cancel_job(scenario.job("B1"), actor=COMMAND_LINE)
    scenario.at(30, step_s=30)
    tried = Attempt.objects.filter(job__name__in=["A1", "A2", "A3"], started_at__gt=scenario.time(1))
    spans = [(attempt.started_at, attempt.ended_at or scenario.clock.now) for attempt in tried]
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert (scenario.job("A1").state, len(scenario.attempts("A1"))) == ("failed", 3)
    assert "no such image" in scenario.job("A1").message

    scenario.cluster.unpullable.clear()
    scenario.at(70, step_s=120)
    assert not ImageBackoff.objects.filter(credentials="").exists()
    assert scenario.job("A3").state == "running"


@pytest.mark.parametrize("exit_code", ["0", "1"])
@pytest.mark.slow
def test_a_service_is_started_again_until_it_is_cancelled(make_scenario, exit_code):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", kind="service", ports=[8000], minutes=1, env={"SIMULATED_EXIT_CODE": exit_code})
    scenario.at(4.5, step_s=5)
    runs = scenario.runs("A1")
    pauses = [round((later[0] - earlier[1]) * 60) for earlier, later in pairwise(runs)]
    assert pauses == [10, 20, 40]

    cancel_job(scenario.job("A1"), actor=scenario.world.actor("a-member"))
    assert scenario.at(8).job("A1").state == "cancelled"


@pytest.mark.parametrize("stale", [None, Phase.DELETED, Phase.EVICTED, Phase.PENDING, Phase.FAILED])
def test_a_lagging_observation_ends_no_attempt_without_a_recheck(make_scenario, monkeypatch, stale):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8")
    truth = scenario.cluster.observe()
    runs = {key: replace(run, phase=stale, occupied=frozenset()) for key, run in truth.runs.items() if stale}
    monkeypatch.setattr(scenario.cluster, "observe", lambda: replace(truth, runs=runs, may_lag=True))
    assert (scenario.at(1).notices(), scenario.job("A1").state) == ([], "running")


def test_a_cluster_that_is_only_observed_starts_and_stops_nothing(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", minutes=10, time_limit="5m")
    scenario.submit("A2", "1x8")
    save_cluster(Cluster.objects.get(), {"mode": "observe"}, actor=COMMAND_LINE)
    with pytest.raises(NeverFits, match="only observes lab"):
        scenario.submit("A3", "1x1")
    with pytest.raises(Conflict, match="delete this job with kubectl"):
        cancel_job(scenario.job("A1"), actor=COMMAND_LINE)

    scenario.at(12, step_s=60)
    assert (scenario.job("A1").state, scenario.wait("A2").code) == ("succeeded", "cluster_not_managed")
    save_cluster(Cluster.objects.get(), {"mode": "manage"}, actor=COMMAND_LINE)
    assert scenario.at(13).job("A2").state == "running"


def test_a_release_waits_for_the_stops_under_way(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8), b=(0, 8))
    scenario.submit("B1", "1x8")
    scenario.at(1).submit("A1", "1x8")
    save_cluster(Cluster.objects.get(), {"mode": "released"}, actor=COMMAND_LINE)
    scenario.at(5)
    assert scenario.minute(Cluster.objects.get().status.handed_back_at) == 3
    assert (scenario.job("B1").state, scenario.wait("A1").code) == ("waiting", "cluster_not_managed")
