"""A restored portal beside a cluster that has moved on."""

from django.db import connection

from portal.storage.after_restore import mark_restored
from portal.storage.sequences import last_id, set_last_id
from scheduling.models import Attempt, Job
from tenants.actor import COMMAND_LINE


def positions():
    return {model: last_id(connection, model) for model in (Job, Attempt)}


def go_back_to(backup):
    for model, last in backup.items():
        model.objects.filter(pk__gt=last).delete()
        set_last_id(connection, model, last)
    return mark_restored(actor=COMMAND_LINE)


def test_no_job_is_stopped_until_the_cluster_is_managed_again_and_no_id_is_reused(portal):
    kept = portal.submit()
    portal.wait_for(kept, Job.State.RUNNING)
    backup, lost = positions(), portal.submit()
    portal.wait_for(lost, Job.State.RUNNING)
    lost_token, kept_pods = lost.attempts.get().token, portal.pods(kept)

    assert go_back_to(backup) == [portal.cluster]
    for _ in range(3):
        portal.tick()
    assert [pod["metadata"].get("deletionTimestamp") for pod in portal.pods(lost)] == [None]

    portal.set_mode("manage")
    new = portal.submit(image="registry.example.com/new:1")
    portal.wait_for(new, Job.State.RUNNING)
    portal.tick_until(lambda: not portal.pods(lost), "the job that is not on record to be stopped")

    assert [pod["spec"]["containers"][0]["image"] for pod in portal.pods(new)] == [new.image]
    assert Attempt.objects.for_token(lost_token) is None
    assert [pod["metadata"]["uid"] for pod in portal.pods(kept)] == [pod["metadata"]["uid"] for pod in kept_pods]
    assert kept.attempts.get().outcome == ""


def test_restoring_one_backup_twice_gives_out_no_id_twice(world):
    world.submit()
    world.cycle()
    backup, given = positions(), []
    for _ in range(3):
        job = world.submit()
        world.run_for(2)
        given.append((job.pk, job.attempts.get().pk))
        assert go_back_to(backup) == []  # a simulated cluster went back with the database

    assert [len(set(ids)) for ids in zip(*given, strict=True)] == [3, 3]
