from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.notifications.models import Delivery, Notification
from portal.notifications.routing.collect import collect_notifications
from scheduling.actions.jobs.cancel import cancel_job
from tenants.actions.quotas.requests import refuse_request
from tests.support.api_client import Api
from tests.support.pages.reading import HTML_INJECTION
from tests.support.quota_requests import ask


def test_the_unread_count_falls_as_notifications_are_read(world, visit):
    lead, api, job = visit("lead"), Api(world.token("lead")), world.submit("lead", name=HTML_INJECTION)
    assert "Nothing has happened yet" in lead.open("/notifications/").text
    cancel_job(job, actor=world.actor("admin"))
    for _ in range(3):
        refuse_request(ask(world), {"note": HTML_INJECTION}, actor=world.actor("admin"))
    collect_notifications()
    assert "Notifications 4 unread" in lead.open("/jobs/").text
    page = lead.open("/notifications/?kind=notices")
    assert (HTML_INJECTION in page.text, "<script>alert" in page.html, "refused" in page.text) == (True, False, False)

    [notice] = api.get("notifications/?kind=notices").results
    assert lead.press(f"/notifications/{notice['id']}/").response.redirect_chain == [(f"/jobs/{job.pk}/", 302)]
    first, *others = api.get("notifications/?unread=true").results
    api.post("notifications/read/", {"ids": [first["id"]]})
    assert api.get("notifications/?unread=true").results == others
    assert "2 unread" in lead.open("/notifications/?show=unread").part("inbox")
    assert "Nothing unread" in lead.press("/notifications/read/").part("inbox")


def test_the_query_count_of_the_inbox_does_not_grow_with_its_rows(world, visit, receiver):
    admin, about = visit("admin"), {"user": world.user("admin"), "tenant": world.tenant("vision")}

    def queries(more):
        for _ in range(more):
            Notification.objects.create(**about)
            for hook in (receiver.hook(world), receiver.hook(world, "admin", None)):
                Delivery.objects.create(**about, webhook=hook, due_at=world.clock.now, error="Down.")
        with CaptureQueriesContext(connection) as captured:
            for url in (
                "/notifications/",
                "/notifications/settings/",
                "/teams/vision/webhooks/",
                "/admin/notifications/",
            ):
                assert admin.open(url).status == 200
        return len(captured)

    assert queries(1) >= queries(4)
