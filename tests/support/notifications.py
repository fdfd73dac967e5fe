"""An SMTP server and a webhook receiver on loopback, and helpers that deliver and read notifications."""

import email
import email.policy
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller

from portal.config.services import read_mail_server
from portal.notifications.actions import add_webhook, allow_host
from portal.notifications.delivery.outbox import send_batch
from portal.notifications.models import Notification
from portal.notifications.routing.collect import collect_notifications
from scheduling.models import JobEvent
from tenants.models import User

URL_PATH = "/services/T1/private-part"


def start_notifying(world):
    """Runs the first search for events, which only sets the bookmarks, so that later events become notifications."""
    world.cycle()
    world.clock.advance(hours=1)
    collect_notifications()
    return world


def read_inbox(world, username):
    """Returns the titles of the user's unread notifications, oldest first, and marks them as read."""
    collect_notifications()
    unread = Notification.objects.visible_to(world.actor(username)).unread()
    titles = [notification.title for notification in unread.order_by("pk")]
    unread.update(read_at=world.clock.now)
    return titles


def deliver_all():
    """Creates the notifications for new events, and sends all mail and webhooks that are due."""
    collect_notifications()
    while send_batch():
        pass


class Mailbox:
    def __init__(self):
        self.messages, self.answer = [], "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if self.answer.startswith("2"):
            self.messages.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
            )
        return self.answer


@pytest.fixture
def smtp(world, settings):
    """Returns a function that starts an SMTP server, points the portal at it and gives `member` an address."""
    running = []

    def start(environment=(), **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        controller = Controller(Mailbox(), "127.0.0.1", port, server_hostname="mail", ready_timeout=60, **options)
        controller.start()
        running.append(controller)
        usual = {"SMTP_HOST": "127.0.0.1", "SMTP_PORT": str(port), "SMTP_SECURITY": "none"}
        given = usual | {"MAIL_FROM": "Fairway <fairway@example.com>"} | dict(environment)
        settings.FAIRWAY_MAIL_SERVER = read_mail_server({f"FAIRWAY_{name}": value for name, value in given.items()})
        User.objects.filter(username="member").update(email="member@example.com")
        return controller.handler

    yield start
    for controller in running:
        controller.stop()


class Receiver(ThreadingHTTPServer):
    """A server that records the webhook requests that it receives."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.status, self.before_answering = [], 200, lambda handler: None

    def hook(self, world, username="lead", tenant="vision", **values):
        """Allows this server's host, and adds a webhook that posts to it."""
        allow_host({"host": self.origin}, actor=world.actor("admin"))
        values = {"name": "chat", "url": self.origin + URL_PATH, **values}
        return add_webhook(tenant and world.tenant(tenant), values, actor=world.actor(username))

    def handle_error(self, *_):
        """Ignores errors, since the portal hangs up on a slow receiver."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
        self.server.before_answering(self)
        self.send_response(self.server.status, self.path)  # as servers do, it quotes the URL
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def create_job_event(world, job, action="failed", **fields):
    return JobEvent.objects.create(job=job, at=world.clock.now, actor="scheduler", action=action, **fields)
