"""A summary counts each job once and lists exactly those, and times are in the reader's zone."""

import json
import re
from datetime import timedelta
from zoneinfo import ZoneInfo

from portal.notifications.models import Notification
from portal.notifications.routing.collect import collect_notifications
from portal.notifications.times import in_zone
from scheduling.actions.fleet.maintenance import plan_maintenance
from tests.support.api_client import Api
from tests.support.notifications import create_job_event, deliver_all
from tests.support.quota_requests import ask


def listed(page):
    return {int(number) for number in re.findall(r'<tr id="job-(\d+)"', page.html)}


def test_a_summary_counts_jobs_and_lists_only_those(world, visit, receiver, settings):
    settings.FAIRWAY_PUBLIC_URL = "http://testserver"
    receiver.hook(world)
    first, second, _untouched = (world.submit() for _ in range(3))
    for _ in range(3):
        create_job_event(world, first, "idle")
        collect_notifications()
    row = Notification.objects.get()
    assert (row.count, row.path) == (1, f"/jobs/{first.pk}/")

    leads = world.submit("lead")
    for job in (second, first, second, leads):
        create_job_event(world, job, "idle")
    deliver_all()
    row.refresh_from_db()
    assert (row.title, len(row.text.splitlines())) == ("2 jobs are idle, and will be stopped", 2)
    assert listed(visit("member").press(f"/notifications/{row.pk}/")) == {first.pk, second.pk}
    assert Api(world.token("member")).get("notifications/").json["results"][0]["jobs"] == [second.pk, first.pk]

    sent = json.loads(receiver.posts[-1][2])["fairway"]
    assert sent["count"] == 3
    assert listed(visit("viewer").open(sent["url"])) == {first.pk, second.pk, leads.pk}
    assert visit("neighbour").open(sent["url"]).status == 404


def test_a_summary_of_requests_lists_only_those_that_it_counts(world, visit):
    ask(world)
    collect_notifications()
    Notification.objects.update(read_at=world.clock.now)
    counted = {ask(world).pk, ask(world).pk}
    collect_notifications()
    row = Notification.objects.unread().get(user=world.user("admin"))
    page = visit("admin").open(row.path)
    assert row.title == "2 requests await a decision"
    assert {int(number) for number in re.findall(r'href="/requests/(\d+)/"', page.html)} == counted


def test_an_entry_from_before_the_upgrade_stays_as_it_was(world):
    stored = {"topic": "job.failed", "title": "7 jobs failed", "count": 7, "path": "/jobs/", "at": world.clock.now}
    Notification.objects.create(user=world.user("member"), tenant=world.tenant("vision"), **stored)
    create_job_event(world, world.submit())
    collect_notifications()
    assert sorted(Notification.objects.values_list("count", flat=True)) == [1, 7]


def test_each_reader_gets_times_in_their_own_zone(world, visit, smtp, receiver):
    mailbox, browser = smtp(), visit("member")
    browser.client.cookies["browser_time_zone"] = "Asia/Tokyo"
    browser.open("/")
    receiver.hook(world, name="team")
    receiver.hook(world, "member", None, name="own")
    start = world.clock.now + timedelta(days=3)
    window = {"cluster": "lab", "nodes": ["node-001"], "reason": "Firmware"}
    plan_maintenance(window | {"starts_at": start, "ends_at": start + timedelta(hours=2)}, actor=world.actor("admin"))
    deliver_all()

    tokyo, utc = f"{start + timedelta(hours=9):%H:%M} JST", f"{start:%H:%M} UTC"
    [(_, mail)] = mailbox.messages
    for text in (
        browser.open("/notifications/").part("inbox"),
        mail["Subject"] + mail.get_content(),
        str(Api(world.token("member")).get("notifications/").json),
    ):
        assert tokyo in text
        assert "UTC" not in text
    posted = [json.loads(body)["text"] for _, _, body in receiver.posts]
    assert sorted((tokyo in text, utc in text) for text in posted) == [(False, True), (True, False)]


def test_text_that_only_looks_like_a_time_is_not_converted():
    text = "31 Feb 2026 09:30 UTC, 31 Dec 9999 23:59 UTC and 2 Jul 2026 23:30 UTC"
    assert in_zone(text, ZoneInfo("Europe/Berlin")) == text.replace("2 Jul 2026 23:30 UTC", "3 Jul 2026 01:30 CEST")
