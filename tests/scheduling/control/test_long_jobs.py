"""A long borrower is paused for another team's new job, on the live control cycle."""

from scheduling.models import Job
from scheduling.snapshot.jobs import to_engine_job
from scheduling.specs.jobs import JobSpec
from tenants.specs.pools import PoolSpec
from tests.support.scenario import SAVES


def test_a_long_borrower_is_paused_resumes_and_is_still_a_long_job_after_its_restart(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(0, 8))
    scenario.submit("B1", "1x8", **SAVES)
    scenario.at(1).skip_to(40).submit("A1", "1x1", minutes=3)
    scenario.at(47, step_s=60).submit("A2", "1x1", minutes=3)

    assert scenario.notices() == [(40, "B1", "fair_share"), (47, "B1", "fair_share")]
    assert "it was a's turn for 1 GPU" in scenario.attempts("B1")[0].message
    assert scenario.job("A1").state == "succeeded"


def test_a_job_with_a_queue_timeout_is_not_paused_since_its_wait_could_fail_it(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(0, 8))
    scenario.submit("B1", "1x8", queue_timeout="10m", **SAVES)
    scenario.at(1).skip_to(40).submit("A1", "1x1")
    scenario.at(43, step_s=60)

    assert scenario.notices() == []
    assert scenario.job("A1").state == "waiting"


def test_a_bare_pod_is_not_paused_since_it_could_not_resume(make_scenario):
    scenario = make_scenario(nodes=1, a=(0, 8), b=(0, 8))
    scenario.submit("B1", "1x8", **SAVES)
    pod = scenario.job("B1")
    assert to_engine_job(pod).movable
    pod.origin, pod.source = Job.Origin.KUBECTL, {"kind": "Pod"}
    assert not to_engine_job(pod).movable


def test_the_settings_that_turn_pauses_off_say_so():
    assert "paused" in PoolSpec().fields["moves"].help_text
    assert "paused" in JobSpec().fields["movable"].help_text
