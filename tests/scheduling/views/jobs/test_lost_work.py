"""What a job's page and the API say of each way in which an attempt can end."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.test import Client

from scheduling.actions.attempts.changes import Changes
from scheduling.actions.attempts.checkpoints import actor_for_attempt, report_checkpoint
from scheduling.actions.attempts.lifecycle import lock_job
from scheduling.actions.attempts.transitions import Outcome, begin_stop, end_attempt
from scheduling.actions.jobs.cancel import cancel_job
from scheduling.models import Attempt
from scheduling.reports.consumption import measure_consumption
from scheduling.snapshot.rows import get_last_saves
from tests.support.world import SAVES_ON_NOTICE

WITHOUT_NOTICE = (Outcome.NODE_FAILED, Outcome.EVICTED, Outcome.GPU_FAULT)
HOUR = 3600


def run(world, **fields):
    world.cycle()
    job = world.submit(env={"SIMULATED_RUNTIME": "9d"}, **SAVES_ON_NOTICE, **fields)
    world.run_for(10)
    world.clock.now = job.attempts.get().running_at
    return job


def save(job):
    attempt = job.attempts.get()
    report_checkpoint(attempt, {"path": "/ckpt/7", "complete": True}, actor=actor_for_attempt(attempt))


@transaction.atomic
def give_notice(world, job, outcome):
    now, job = world.clock.now, lock_job(job.pk)
    worked_until = now if outcome in WITHOUT_NOTICE else None
    with Changes() as changes:
        begin_stop(changes, job, job.attempts.get(), outcome, "For a cause.", now, worked_until=worked_until)


@transaction.atomic
def end(world, job):
    job = lock_job(job.pk)
    attempt = job.attempts.get()
    with Changes() as changes:
        end_attempt(changes, job, attempt, world.clock.now, get_last_saves(job.attempts.all()).get(attempt.pk))


def stop(world, job, outcome):
    give_notice(world, job, outcome)
    end(world, job)


@pytest.mark.parametrize("saves_after_h", [None, 2])
@pytest.mark.parametrize("outcome", Outcome)
def test_work_lost_is_the_time_since_the_last_checkpoint(world, visit, outcome, saves_after_h):
    job = run(world)
    world.clock.advance(hours=2)
    if saves_after_h:
        save(job)
    world.clock.advance(hours=1)
    stop(world, job, outcome)
    lost_h = 0 if outcome == Outcome.SUCCEEDED else 3 - (saves_after_h or 0)

    page = visit("member").open(f"/jobs/{job.pk}/")
    api = Client(headers={"Authorization": f"Bearer {world.token('member')}"})
    [told] = api.get(f"/api/v1/jobs/{job.pk}/").json()["attempts"]

    assert (told["lost_seconds"], told["lost_gpu_seconds"]) == (lost_h * HOUR, 8 * lost_h * HOUR)
    assert (f"Work lost {lost_h} h, or {8 * lost_h}.00 GPU-hours" in page.part("attempt-1")) == bool(lost_h)
    assert (f"{8 * lost_h}.00 lost" if lost_h else "None lost") in page.part("held")
    is_billed = outcome not in Attempt.INTERRUPTIONS
    assert ("not billed" not in page.part("held")) == is_billed
    used = measure_consumption([world.pool()], world.clock.now)[job.tenant_id, world.pool().pk]
    assert used.spent_hours == pytest.approx(8 * (3 if is_billed else 3 - lost_h), abs=0.1)


@pytest.mark.parametrize("outcome", Attempt.GRACEFUL)
def test_a_save_on_notice_loses_nothing(world, visit, outcome):
    job = run(world)
    world.clock.advance(hours=1)
    give_notice(world, job, outcome)
    world.clock.advance(seconds=20)
    save(job)
    world.clock.advance(seconds=20)
    end(world, job)

    assert "Work lost None" in visit("member").open(f"/jobs/{job.pk}/").part("attempt-1")


def test_a_service_has_no_work_to_lose(world, visit):
    job = run(world, kind="service")
    world.clock.advance(days=2)
    stop(world, job, Outcome.PREEMPTED)

    assert "It lost no work" in visit("member").open(f"/jobs/{job.pk}/").part("interruption")
    assert job.attempts.get().lost_s == 0


@pytest.mark.parametrize("outcome", Attempt.INTERRUPTIONS)
def test_an_interruption_is_shown_at_the_top_until_a_later_attempt_ends(world, visit, outcome):
    job, member = run(world), visit("member")
    save(job)
    world.clock.advance(hours=1)

    def said(part):
        return member.open(f"/jobs/{job.pk}/").part(part)

    give_notice(world, job, outcome)
    assert said("answer").startswith(f"{outcome.label} just now. For a cause.")
    end(world, job)
    world.clock.advance(minutes=5)
    assert said("interruption") == (
        f"{outcome.label} 5 min ago. For a cause. It lost 1 h of work, or 8.00 GPU-hours, which are not billed. "
        "It keeps its place in the queue, uses no retry and starts again by itself, from /ckpt/7."
    )
    world.run_for(10)
    assert "It started again" in said("interruption")
    cancel_job(job, actor=world.actor("member"))
    assert 'id="interruption"' not in member.open(f"/jobs/{job.pk}/").html


def test_the_total_wait_includes_the_present_wait_and_one_that_ended_in_a_cancel(world, visit):
    job, member = run(world), visit("member")
    stop(world, job, Outcome.PREEMPTED)
    job.attempts.update(started_at=job.submitted_at)
    type(job).objects.update(submitted_at=job.submitted_at - timedelta(hours=1))
    world.clock.advance(hours=2)
    expected = "Waited 3 h In all, for 1 attempt and 2 h since"

    assert member.open(f"/jobs/{job.pk}/").part("waited") == expected
    cancel_job(job, actor=world.actor("member"))
    world.clock.advance(hours=5)
    assert member.open(f"/jobs/{job.pk}/").part("waited") == expected
