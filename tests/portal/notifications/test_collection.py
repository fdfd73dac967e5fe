"""Each event is notified once, and many events are merged into few messages."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from portal.notifications.delivery.outbox import send_batch
from portal.notifications.models import Delivery, Notification, Progress
from portal.notifications.routing import collect
from portal.notifications.routing.collect import collect_notifications
from portal.notifications.tasks import prune
from scheduling.models import Node
from tenants.actions.access.tokens import create_token
from tenants.actions.audit import record
from tests.support.notifications import create_job_event, deliver_all, read_inbox
from tests.support.quota_requests import ask
from tests.support.threads import run_concurrently


def test_the_first_collection_notifies_of_no_past_event(world):
    create_job_event(world, world.submit())
    ask(world)
    Node.objects.update(down_since=world.clock.now)
    create_token(world.user("member"), {"name": "laptop", "expires_in": "1d"}, actor=world.actor("member"))
    world.clock.advance(hours=20)
    Progress.objects.all().delete()
    collect_notifications()
    assert read_inbox(world, "admin") == []
    assert read_inbox(world, "member") == ["Token laptop expires in 4 h"]


def test_a_row_that_commits_late_is_notified_and_a_malformed_one_is_skipped(world, caplog):
    job = world.submit()
    early = create_job_event(world, job)
    create_job_event(world, job, "idle")
    late_id = early.pk
    early.delete()
    record("request.create", "nonsense", actor=world.actor("lead"))
    assert read_inbox(world, "member") == [f"train (job {job.pk}) is idle, and will be stopped"]
    assert "No notification could be made" in caplog.text
    world.clock.advance(minutes=30)
    assert read_inbox(world, "member") == []
    create_job_event(world, job, pk=late_id)
    assert (read_inbox(world, "member"), read_inbox(world, "member")) == ([f"train (job {job.pk}) failed"], [])


@pytest.mark.races
@pytest.mark.django_db(transaction=True)
def test_concurrent_workers_store_and_send_each_notification_once(world, receiver, monkeypatch):
    receiver.hook(world)
    create_job_event(world, world.submit())
    gate, address = threading.Barrier(3), collect.address_events

    def address_and_wait(news):
        gate.wait(60)
        return address(news)

    monkeypatch.setattr(collect, "address_events", address_and_wait)
    run_concurrently([collect_notifications] * 3)
    run_concurrently([send_batch] * 3)
    assert (Notification.objects.get().count, Delivery.objects.get().count, len(receiver.posts)) == (1, 1, 1)


@pytest.mark.races
@pytest.mark.django_db(transaction=True)
def test_a_receiver_that_hangs_holds_up_no_cycle_and_no_inbox(world, receiver):
    receiver.hook(world)
    reached, release = threading.Event(), threading.Event()
    receiver.before_answering = lambda _: (reached.set(), release.wait(60))
    job = world.submit()
    create_job_event(world, job)
    collect_notifications()
    with ThreadPoolExecutor(1) as worker:
        sending = worker.submit(lambda: (send_batch(), connection.close()))
        try:
            assert reached.wait(60)
            world.cycle()
            create_job_event(world, job, "idle")
            assert (job.attempts.count(), len(read_inbox(world, "member")), sending.done()) == (1, 2, False)
        finally:
            release.set()


def test_a_hundred_failures_in_an_hour_are_one_row_and_a_few_messages_and_are_pruned(world, receiver):
    receiver.hook(world)
    for _ in range(20):
        for _ in range(5):
            create_job_event(world, world.submit())
        deliver_all()
        world.clock.advance(minutes=3)
    world.clock.advance(hours=1)
    deliver_all()

    row = Notification.objects.get()
    assert row.title == "100 jobs failed"
    assert row.text.endswith("And 92 more.")
    assert (len(receiver.posts), sum(delivery.count for delivery in Delivery.objects.all())) == (6, 100)

    kept = []
    for days in (13, 2, 80):
        world.clock.advance(days=days)
        prune()
        kept.append((Delivery.objects.count(), Notification.objects.count()))
    assert kept == [(6, 1), (0, 1), (0, 0)]
