"""The save and restart times that are expected of a job which has never been stopped."""

from scheduling.engine.stop_times import StopHistory
from scheduling.engine.tuning import MAX_LEARNT_TIME


def learnt(*jobs):
    """Returns what is learnt from jobs that are given oldest first, each as its GPUs, save time and restore time."""
    history = StopHistory()
    for job_id, (gpus, save, restore) in enumerate(jobs):
        history.record(job_id, gpus, save=save, restore=restore)
    return history.typical()


def test_a_time_that_no_job_of_the_team_has_shown_is_assumed():
    assert learnt().expected(8) == (30, 30)
    assert learnt((8, 90, None)).expected(8) == (90, 30)


def test_a_job_takes_the_times_of_the_nearest_size_and_of_the_larger_if_two_are_as_near():
    times = learnt((1, 10, 20), (16, 100, 200), (128, 240, 600))
    assert [times.expected(gpus).restore for gpus in (0, 2, 4, 12, 32, 64, 4096)] == [20, 20, 200, 200, 200, 600, 600]


def test_one_odd_job_changes_nothing_and_old_jobs_are_forgotten():
    assert learnt(*[(8, 500, 500)] * 20, *[(8, 60, 120)] * 4, (8, 1, 9000)).expected(8) == (60, 120)


def test_many_small_jobs_do_not_crowd_out_a_large_one():
    assert learnt((64, 240, 600), *[(1, 5, 5)] * 100).expected(64) == (240, 600)


def test_a_job_counts_once_however_often_it_is_stopped():
    history = StopHistory()
    for job_id, save in [(1, 60), (2, 60), *[(3, 5)] * 10]:
        history.record(job_id, 8, save=save)
    assert history.typical().expected(8).save == 60


def test_a_program_that_reports_days_late_teaches_only_the_longest_time_that_is_believed():
    assert learnt((8, 60, 10**6)).expected(8).restore == MAX_LEARNT_TIME
