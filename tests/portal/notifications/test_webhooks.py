import json
import logging
import threading

from portal.notifications.actions import disallow_host, send_test
from portal.notifications.delivery import webhook
from portal.notifications.models import AllowedHost, Delivery
from portal.notifications.routing.collect import collect_notifications
from portal.storage.after_restore import mark_restored
from scheduling.actions.jobs.cancel import cancel_job
from tenants.actions.fleet import save_cluster
from tenants.actor import COMMAND_LINE
from tenants.models import AuditEntry
from tests.support.api_client import Api
from tests.support.notifications import URL_PATH, deliver_all


def cancel(world, username="member", **values):
    cancel_job(world.submit(username, **values), actor=world.actor("admin"))


def test_the_signature_is_that_of_the_standard_webhooks_example():
    secret, body = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
    signed = webhook.signature(secret, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body)
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_lead_adds_a_webhook_and_neither_its_url_nor_its_secret_is_shown_again(world, visit, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    lead, admin, new = visit("lead"), visit("admin"), "/teams/vision/webhooks/new/"
    fields = lead.open(new).fields | {"name": "chat", "url": receiver.origin + URL_PATH}
    assert "Ask an admin to allow it" in lead.press(new, fields).problem("url")
    admin.fill("/admin/notifications/", {"host": receiver.origin})
    saved, [secret] = lead.press(new, fields), fields["secret"]
    api = Api(world.token("lead"))
    [hook] = api.get("webhooks/").results
    receiver.status = 404
    lead.press(f"/notifications/webhooks/{hook['id']}/test/")
    deliver_all()

    [(path, headers, body)] = receiver.posts
    assert (path, int(headers["webhook-timestamp"])) == (URL_PATH, int(world.clock.now.timestamp()))
    signed = webhook.signature(secret, headers["webhook-id"], headers["webhook-timestamp"], body)
    assert headers["webhook-signature"] == signed
    pages = [admin.open(url) for url in ("/teams/vision/webhooks/", "/admin/notifications/")]
    assert all("answered 404" in page.part("deliveries") and "Failing" in page.part("webhooks") for page in pages)
    pages += [saved, lead.open(f"/notifications/webhooks/{hook['id']}/")]
    seen = repr([[page.html for page in pages], list(AuditEntry.objects.values()), hook, api.get("deliveries/").body])
    assert [part for part in ("private-part", secret) if part in seen + caplog.text] == []


def test_a_teams_webhook_gets_only_that_teams_events_with_markup_escaped(world, receiver, settings):
    settings.FAIRWAY_PUBLIC_URL = "https://gpus.example.com"
    receiver.hook(world)
    receiver.hook(world, kinds=["failures"])
    receiver.hook(world, "admin", "research", url=receiver.origin + "/department")
    receiver.hook(world, "neighbour", None, url=receiver.origin + "/own")
    name = "<!channel> <https://a.example|b> & @here"
    cancel(world, name=name)
    cancel(world, "neighbour")
    deliver_all()

    bodies = {(path, (body := json.loads(raw))["fairway"]["tenant"]): body for path, _, raw in receiver.posts}
    assert len(receiver.posts) == 4
    assert set(bodies) == {
        (URL_PATH, "vision"),
        ("/department", "vision"),
        ("/department", "speech"),
        ("/own", "speech"),
    }
    body = bodies[URL_PATH, "vision"]
    assert body["text"].startswith("[vision] &lt;!channel&gt; &lt;https://a.example|b&gt; &amp; @\u2060here")
    *sections, link = body["blocks"]
    assert [(block["text"]["type"], "<" in block["text"]["text"]) for block in sections] == [("plain_text", False)] * 2
    assert link["elements"][0]["text"] == f"<{body['fairway']['url']}|Open in Fairway>"
    assert body["fairway"]["title"].startswith(name)


def test_retries_back_off_keep_one_message_id_and_then_stop(world, receiver):
    receiver.hook(world)
    receiver.status = 503
    cancel(world)
    deliver_all()
    pauses = []
    while (delivery := Delivery.objects.get()).state == "pending":
        pauses.append((delivery.due_at - world.clock.now).total_seconds() / 60)
        world.clock.now = delivery.due_at
        deliver_all()
    assert pauses == [0.5, 2, 10, 30, 120, 360, 720]
    assert (delivery.state, delivery.error) == ("failed", "The receiver answered 503.")
    assert (len(receiver.posts), len({headers["webhook-id"] for _, headers, _ in receiver.posts})) == (8, 1)


def test_a_restored_portal_sends_nothing_until_it_manages_a_cluster(world, receiver):
    cluster = save_cluster(None, {"name": "real", "backend": "kubernetes", "mode": "manage"}, actor=COMMAND_LINE)
    receiver.hook(world)
    cancel(world)
    mark_restored(actor=COMMAND_LINE)
    deliver_all()
    assert receiver.posts == []

    for mode in ("manage", "observe"):
        save_cluster(cluster, {"mode": mode}, actor=COMMAND_LINE)
    deliver_all()
    assert len(receiver.posts) == 1


def test_a_redirect_a_trickling_response_and_a_disallowed_host_fail_the_delivery(world, receiver, monkeypatch):
    hook, admin = receiver.hook(world), world.actor("admin")
    receiver.status = 307
    send_test(hook, actor=admin)
    deliver_all()
    assert "redirects are not followed" in Delivery.objects.first().error

    def trickle(handler):
        while not threading.Event().wait(0.02):
            handler.wfile.write(b"H")

    receiver.before_answering = trickle
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.3)
    world.clock.advance(minutes=1)
    send_test(hook, actor=admin)
    deliver_all()
    assert "no answer within" in Delivery.objects.first().error

    cancel(world)
    collect_notifications()
    disallow_host(AllowedHost.objects.get(), actor=admin)
    deliver_all()
    assert "An admin no longer allows" in Delivery.objects.first().error
    assert [path for path, _, _ in receiver.posts] == [URL_PATH] * 2


def test_a_webhooks_origin_must_match_an_allowed_host_exactly(world):
    admin, member = Api(world.token("admin")), Api(world.token("member"))
    for host in ("*.example.com", "chat.example.com/services/a", "ftp://chat.example.com", "chat.example.com:99999"):
        assert admin.post("webhook-hosts/", {"host": host}).problem == (400, "invalid", "host")
    assert admin.post("webhook-hosts/", {"host": "Chat.Example.com:443"}).json["host"] == "https://chat.example.com"

    def add(url="https://chat.example.com/a", **values):
        return member.post("webhooks/", {"name": "chat", "url": url, **values})

    tails = (".other.example/", ":8443/", "@other.example/", "\\@other.example/", "/a b", "/a\nb", "/ä")
    for url in ("http://chat.example.com/", "https://[/", *(f"https://chat.example.com{tail}" for tail in tails)):
        assert add(url).problem == (400, "invalid", "url"), url
    assert add(secret="whsec_short").problem == (400, "invalid", "secret")
    assert (add(tenant="vision").status, add(tenant="speech").status) == (403, 404)
    assert "secret" not in add(secret=add().json["secret"]).json


def test_a_teams_webhook_is_suspended_once_its_sponsor_is_removed(world, receiver):
    receiver.hook(world)
    Api(world.token("admin")).post("people/lead/remove/")
    cancel(world)
    deliver_all()
    assert receiver.posts == []
    assert "Its sponsor, lead, has been removed" in Delivery.objects.get(topic="job.cancelled").error
