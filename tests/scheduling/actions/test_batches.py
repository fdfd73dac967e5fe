"""The steps of many jobs, written together."""

import pytest
from django.db import transaction

from scheduling.actions.attempts import batches
from scheduling.actions.attempts.lifecycle import lock_jobs, record_event, set_state
from scheduling.models import Job, JobEvent
from tests.support.world import recorded_writes

pytestmark = pytest.mark.races


def test_a_step_reads_what_the_steps_before_it_have_put_off(world):
    job = lock_jobs([pk := world.submit().pk])[pk]

    with recorded_writes() as writes, batches.batched([job]):
        set_state(job, Job.State.CANCELLED, world.clock.now)
        record_event(job, "cancel", "Gone.", world.clock.now)
        assert writes == []
        assert Job.objects.get().state == Job.State.CANCELLED
        assert job.events.last().text == "Gone."


def test_nothing_is_left_of_a_batch_that_fails(world):
    job = lock_jobs([pk := world.submit().pk])[pk]

    def fail_midway():
        with transaction.atomic(), batches.batched([job]):
            set_state(job, Job.State.CANCELLED, world.clock.now)
            record_event(job, "cancel", "Gone.", world.clock.now)
            set_state(job, Job.State.RUNNING, world.clock.now)

    with pytest.raises(AssertionError, match="cannot go"):
        fail_midway()

    assert (Job.objects.get().state, JobEvent.objects.count()) == (Job.State.WAITING, 1)


def test_many_jobs_start_and_finish_in_as_many_statements_as_a_few(world):
    def statements(jobs):
        for _ in range(jobs):
            world.submit(gpus=1, command=["sleep", "2"])
        with recorded_writes() as writes:
            world.run_for(6)
        assert not Job.objects.unfinished().exists()
        return len([sql for sql in writes if "scheduling_job" in sql or "scheduling_attempt" in sql])

    assert statements(3) == statements(8)
