"""Cancellations and lease extensions of more jobs than one batch holds."""

from copy import copy

import pytest
from django.db import connection

from scheduling.actions.attempts import batches
from scheduling.actions.jobs.team_queue import cancel_all_team_jobs
from scheduling.actions.tenants import lifecycle
from scheduling.actions.tenants.lifecycle import remove_tenant
from scheduling.actions.tenants.people import offboard_member, remove_person
from scheduling.control.jobs import deadlines
from scheduling.models import Job, JobEvent
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.world import recorded_writes

ACTS = {
    "remove team": lambda world: remove_tenant(world.tenant("vision"), actor=COMMAND_LINE),
    "cancel all": lambda world: cancel_all_team_jobs(world.tenant("vision"), {"note": "Over."}, actor=COMMAND_LINE),
    "remove person": lambda world: remove_person(world.user("member"), {}, actor=COMMAND_LINE),
    "remove member": lambda world: offboard_member(
        world.tenant("vision"), "member", {"cancel_jobs": True}, actor=COMMAND_LINE
    ),
}


def queue(world, count, **values):
    """Submits one job that takes the whole fleet, and many that wait behind it."""
    running = world.submit(workers=4)
    world.run_for(2)
    first = world.submit(**values)
    copies = [copy(first) for _ in range(count - 1)]
    for job in copies:
        job.pk = None
    Job.objects.bulk_create(copies)
    return running


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("act", ACTS)
def test_ending_many_jobs_takes_few_statements_and_commits_as_it_goes(world, monkeypatch, act):
    running, left_at_commit, commit = queue(world, 250), [], connection.commit

    def counting_commit():
        left_at_commit.append(Job.objects.queued().count())
        commit()

    monkeypatch.setattr(batches, "MIN_STEP_SIZE", 100)
    monkeypatch.setattr(batches, "MAX_TRANSACTION_S", 0)
    monkeypatch.setattr(connection, "commit", counting_commit)
    with recorded_writes() as writes:
        ACTS[act](world)

    assert left_at_commit[-4:] == [150, 50, 0, 0]
    assert len(writes) < 50
    assert Job.objects.unfinished().get() == running
    job, entries = Job.objects.first(), AuditEntry.objects.filter(action="job.cancel", tenant=running.tenant)
    entry = entries.get(target=str(job))
    assert (entry.actor, entry.at, entry.old, entry.new) == (
        COMMAND_LINE.name,
        job.finished_at,
        {"state": "waiting"},
        {"state": "cancelled"},
    )
    assert (entries.count(), JobEvent.objects.filter(action="cancelled", text=job.message).count()) == (251, 250)


def test_the_cycle_cancels_the_jobs_left_by_an_interrupted_team_removal(world, monkeypatch):
    queue(world, 3)
    monkeypatch.setattr(lifecycle, "cancel_jobs", lambda *_: None)  # as if the portal were killed there
    remove_tenant(world.tenant("vision"), actor=COMMAND_LINE)
    world.run_for(150, step=30)

    assert set(Job.objects.values_list("state", "message")) == {
        ("cancelled", "Cancelled by scheduler: its team has been removed.")
    }


def test_after_an_outage_every_lease_gets_one_more_term(world, monkeypatch):
    monkeypatch.setattr(deadlines, "MAX_PER_CYCLE", 60)
    queue(world, 120, lease="5m")
    lapsing_just_after, long = world.submit(lease="362s"), world.submit(lease="1h")
    world.run_for(360, step=360)
    world.run_for(6, step=2)
    assert Job.objects.queued().count() == 122
    assert set(Job.objects.filter(lease_s__gt=300, lease_spared=True)) == {lapsing_just_after}

    world.run_for(420, step=60)
    assert Job.objects.queued().get() == long
