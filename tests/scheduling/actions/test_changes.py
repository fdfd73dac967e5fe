"""The writes of many jobs' transitions are collected, and made together."""

from datetime import UTC, datetime

import pytest
from django.db import DatabaseError, transaction
from django.forms import model_to_dict

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.lifecycle import build_event, lock_job, set_state
from scheduling.actions.attempts.preemption import create_hold, release_hold
from scheduling.models import Hold, Job, JobEvent
from tests.support.world import recorded_writes

pytestmark = pytest.mark.races

TEXT = 'it\'s "100%" \\u0041 %s $1 \n\t{null} 模型 🙂'
AWKWARD_VALUES = {
    "name": TEXT,
    "message": "null",
    "state": Job.State.FAILED,
    "env": {TEXT: TEXT, "none": None, "number": "1"},
    "command": [],
    "source": "only text",
    "topology": None,
    "memory_bytes": 2**62 + 1,
    "save_s": 0.1 + 0.2,
    "restore_s": 1e-7,
    "exclusive": True,
    "finished_at": datetime(2026, 3, 29, 1, 2, 3, 456789, UTC),
}


def stored(row):
    return model_to_dict(type(row).objects.get(pk=row.pk), exclude=["id"])


def test_nothing_is_written_until_the_block_ends(world):
    job = world.submit()

    with Changes() as changes, recorded_writes() as writes:
        set_state(changes, job, Job.State.CANCELLED, world.clock.now)
        changes.insert(build_event(job, "cancel", "Gone.", world.clock.now))
        assert (job.state, Job.objects.get().state, writes) == (Job.State.CANCELLED, Job.State.WAITING, [])

    assert Job.objects.get().state == Job.State.CANCELLED
    assert job.events.last().text == "Gone."


def test_a_block_that_raises_writes_nothing(world):
    job = world.submit()

    def fail_midway():
        with Changes() as changes:
            set_state(changes, job, Job.State.CANCELLED, world.clock.now)
            changes.insert(build_event(job, "cancel", "Gone.", world.clock.now))
            set_state(changes, job, Job.State.RUNNING, world.clock.now)

    with pytest.raises(AssertionError, match="cannot go"):
        fail_midway()

    assert (Job.objects.get().state, JobEvent.objects.count()) == (Job.State.WAITING, 1)


def test_an_update_stores_what_save_would_but_only_in_the_named_columns(world):
    saved, job, other, untouched = (world.submit(topology={"level": "rack"}) for _ in range(4))
    before = stored(untouched)
    vars(saved).update(AWKWARD_VALUES)
    saved.save()
    job.retries = 7

    with Changes() as changes:
        changes.update(job, **AWKWARD_VALUES)
        changes.update(other, name="other")

    assert stored(job) == stored(saved)
    assert Job.objects.filter(topology__isnull=True).count() == 2
    assert (stored(other), stored(untouched)) == (before | {"name": "other"}, before)


def test_a_value_that_was_edited_in_place_is_stored(world):
    job = world.submit(env={"A": "1"})
    job.env["B"] = "2"

    with Changes() as changes:
        changes.update(job, env=job.env)

    assert stored(job)["env"] == {"A": "1", "B": "2"}


def test_an_update_of_a_pending_row_is_part_of_its_insert(world):
    job = world.submit()

    with Changes() as changes:
        changes.insert(event := build_event(job, "note", "First.", world.clock.now))
        changes.update(event, text="Second.")

    assert JobEvent.objects.get(pk=event.pk).text == "Second."


def test_inserts_and_deletes_of_one_row_take_effect_in_the_order_given(world):
    replaced, released, kept = (world.submit() for _ in range(3))
    pool, now = world.pool(), world.clock.now
    with Changes() as changes:
        create_hold(changes, replaced, pool, ["old"], now)

    with Changes() as changes:
        create_hold(changes, kept, pool, ["kept"], now)
        release_hold(changes, replaced, now)
        create_hold(changes, replaced, pool, ["new"], now)
        create_hold(changes, released, pool, ["released"], now)
        release_hold(changes, released, now)

    assert dict(Hold.objects.values_list("job", "nodes")) == {replaced.pk: ["new"], kept.pk: ["kept"]}


def test_one_bad_row_rolls_back_the_others(world):
    good, bad = world.submit(), world.submit()

    def write_both():
        with transaction.atomic(), Changes() as changes:
            changes.update(lock_job(good.pk), gpus=7)
            changes.update(lock_job(bad.pk), gpus=-1)

    with pytest.raises(DatabaseError):
        write_both()

    assert not Job.objects.filter(gpus=7).exists()


def test_many_jobs_start_and_finish_in_as_many_statements_as_a_few(world):
    def statements(jobs):
        for _ in range(jobs):
            world.submit(gpus=1, command=["sleep", "2"])
        with recorded_writes() as writes:
            world.run_for(6)
        assert not Job.objects.unfinished().exists()
        return len([sql for sql in writes if "scheduling_job" in sql or "scheduling_attempt" in sql])

    assert statements(3) == statements(8)
