from scheduling.actions.jobs.cancel import cancel_job
from scheduling.queries.jobs.logs import follow_log


def test_a_log_is_finished_as_soon_as_its_stopped_run_is_gone(world):
    job = world.submit()
    world.run_for(3)
    cancel_job(job, actor=world.actor("member"))
    world.run_for(5)
    job.refresh_from_db()

    chunk = follow_log(job, world.clock.now)
    assert (job.state, chunk.finished) == ("cancelled", True)
    assert "began" in chunk.text
