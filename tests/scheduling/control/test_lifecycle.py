"""Time limits, retries, and what is measured of a job's saves."""

from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import FailedSave, Hold
from tests.support.scenario import SAVES


def test_a_time_limit_ends_the_job(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", time_limit="10m")

    assert scenario.at(13, step_s=60).runs("A1") == [(0, 12, [1])]
    assert (scenario.job("A1").state, scenario.job("A1").message) == ("failed", "It reached its time limit of 10 min.")


def test_with_retries_a_job_saves_at_its_time_limit_and_carries_on(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", minutes=15, time_limit="10m", retries=1, **SAVES)

    scenario.at(17, step_s=30)

    assert scenario.job("A1").state == "succeeded"
    assert scenario.attempts("A1")[1].resumed_from.step == 600


def test_retries_back_off_and_run_out(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8))
    scenario.submit("A1", "1x8", minutes=1, retries=2, env={"SIMULATED_EXIT_CODE": "3"})
    assert scenario.at(1, step_s=5).wait("A1").code == "backing_off"

    scenario.at(5, step_s=5)

    assert [round(start * 60) for start, _, _ in scenario.runs("A1")] == [0, 70, 150]
    assert (scenario.job("A1").state, scenario.job("A1").message) == ("failed", "Worker 0 exited with code 3.")


def test_an_image_that_failed_to_save_is_no_longer_the_cheap_victim_even_when_resubmitted(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 8), b=(0, 16))
    scenario.submit("B1", "1x8", **SAVES, env={"SIMULATED_SAVE": "never"})
    scenario.submit("B2", "1x8", image="other:1")
    scenario.skip_to(30).submit("A1", "1x8", minutes=1)
    assert scenario.at(32.5).notices() == [(30, "B1", "reclaim")]
    assert FailedSave.objects.get().image == "train:1"

    for name in ("B1", "B2"):
        cancel_job(scenario.job(name), actor=scenario.world.actor("b-member"))
    scenario.at(36).submit("B3", "1x8", **SAVES)
    scenario.skip_to(50).submit("B4", "1x8", image="other:1")
    scenario.skip_to(60).submit("A2", "1x8")

    assert scenario.notices()[-1] == (60, "B4", "reclaim")


def test_of_two_jobs_that_save_the_one_measured_as_slow_is_spared(make_scenario):
    scenario = make_scenario(nodes=2, a=(16, 16), b=(0, 16))
    scenario.submit("B1", "1x8", **SAVES, env={"SIMULATED_SAVE": "15s"})
    scenario.submit("B2", "1x8", **SAVES, env={"SIMULATED_SAVE": "105s"})
    scenario.at(1).submit("A1", "2x8", minutes=1)
    assert [scenario.at(5).job(name).save_s for name in ("B1", "B2")] == [15, 105]

    scenario.submit("A2", "1x8")

    assert scenario.notices()[2:] == [(5, "B1", "reclaim")]


def test_cancelling_a_preemptor_releases_its_held_place(make_scenario):
    scenario = make_scenario(nodes=1, a=(8, 8), b=(0, 8))
    scenario.submit("B1", "1x8")
    scenario.at(1).submit("A1", "1x8")
    assert Hold.objects.get().job.name == "A1"

    cancel_job(scenario.at(2).job("A1"), actor=scenario.world.actor("a-member"))

    assert scenario.at(4).runs("B1") == [(0, 3, [1]), (3, None, [1])]


def test_a_cordoned_node_keeps_its_job_and_takes_no_other(make_scenario):
    scenario = make_scenario(nodes=2, a=(8, 16))
    scenario.submit("A1", "1x4")
    scenario.cluster.cordoned.add("node-001")
    scenario.submit("A2", "1x4")

    assert (scenario.at(2).runs("A2"), scenario.notices()) == ([(0, None, [2])], [])
