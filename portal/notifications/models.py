"""The inbox, the outbox of deliveries, webhooks, preferences, and the collector's progress."""

import uuid
from typing import Self

from django.db import models

from portal.notifications.events import ADMIN, Kind
from tenants.actor import Actor, Role
from tenants.models import Tenant, Token, User, clock


class Progress(models.Model):
    """The one row that says how far the logs have been read, and which conditions people have been notified of."""

    version = models.BigIntegerField(default=0)  # an optimistic lock between workers
    bookmarks = models.JSONField(default=dict)  # a LogCursor for each log
    # By the key of each condition that has been notified: its `quiet_s`, and when it ended or None.
    told = models.JSONField(default=dict)

    def __str__(self) -> str:
        return f"progress {self.version}"


class Preferences(models.Model):
    """The kinds of notification that a person has turned off.

    Storing what is off means that a person with no row gets everything, and that a new kind starts out on.
    """

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    not_in_inbox = models.JSONField(default=list)
    not_by_email = models.JSONField(default=list)
    time_zone = models.CharField(max_length=64, blank=True, db_default="")  # in which they last saw the portal

    def __str__(self) -> str:
        return f"notifications of {self.user}"


class AllowedHost(models.Model):
    """An origin to which an admin allows webhooks to be sent."""

    origin = models.CharField(max_length=300, unique=True)  # scheme, host and any unusual port

    class Meta:
        ordering = ["origin"]

    def __str__(self) -> str:
        return self.origin


class WebhookQuerySet(models.QuerySet["Webhook"]):
    def visible_to(self, actor: Actor) -> Self:
        """Keeps the actor's own webhooks, and those of the tenants that they lead."""
        led = models.Q(tenant__in=actor.tenant_ids(Role.LEAD))
        return self if actor.is_admin else self.filter(led | models.Q(user=actor.user_id or 0))


class Webhook(models.Model):
    """A person's or a tenant's webhook. Its URL is as much a credential as its secret: only `origin` may be shown."""

    name = models.CharField(max_length=100)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    origin = models.CharField(max_length=300)
    url = models.CharField(max_length=1000)
    secret = models.CharField(max_length=100)
    kinds = models.JSONField()
    created_by = models.CharField(max_length=200)
    # A tenant's webhook is used only while its sponsor leads the tenant, and the token that added it is live.
    sponsor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    token = models.ForeignKey(Token, models.PROTECT, null=True, related_name="+")

    objects = WebhookQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(tenant=None, user__isnull=False) | models.Q(tenant__isnull=False, user=None),
                name="webhook_of_tenant_or_user",
            )
        ]

    def __str__(self) -> str:
        return f"webhook {self.name}"


class Message(models.Model):
    """The text of one event, or a summary of several of one topic and tenant."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    needs = models.CharField(max_length=20, default=Role.VIEWER)
    kind = models.CharField(max_length=20, choices=Kind, blank=True)  # empty: a test
    topic = models.CharField(max_length=40)
    title = models.TextField()
    lines = models.JSONField(default=list)
    path = models.CharField(max_length=300)
    count = models.PositiveIntegerField(default=1)
    # What a summary counts, the latest first: [id] for a job, and [subject, line, path] for anything else.
    subjects = models.JSONField(default=list, db_default=[])
    at = models.DateTimeField(default=clock.now, db_index=True)  # of the latest

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.title

    @property
    def text(self) -> str:
        more = self.count - len(self.lines) if self.count > 1 else 0
        return "\n".join([*self.lines, *[f"And {more:,} more."] * (more > 0)])


def _readable_by(actor: Actor) -> models.Q:
    """Returns a filter for the messages that the actor may read now. Losing a role hides its tenant's messages."""
    if actor.is_admin:
        return ~models.Q(pk=None)
    readable = models.Q(tenant=None) & ~models.Q(needs=ADMIN)
    for role in Role:
        readable |= models.Q(needs=role, tenant__in=actor.tenant_ids(role))
    return readable


class NotificationQuerySet(models.QuerySet["Notification"]):
    def visible_to(self, actor: Actor) -> Self:
        return self.filter(_readable_by(actor), user=actor.user_id or 0)

    def unread(self) -> Self:
        return self.filter(read_at=None)


class Notification(Message):
    """A message in a person's inbox."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    read_at = models.DateTimeField(null=True)
    uid = models.UUIDField(default=uuid.uuid4, null=True)  # names the page of a summary

    objects = NotificationQuerySet.as_manager()

    class Meta:
        ordering = ["-at", "-pk"]
        indexes = [models.Index(fields=["user", "read_at"])]


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def visible_to(self, actor: Actor) -> Self:
        led = models.Q(webhook__tenant__in=actor.tenant_ids(Role.LEAD))
        return self if actor.is_admin else self.filter(led | models.Q(user=actor.user_id or 0), _readable_by(actor))

    def sent_to(self, actor: Actor) -> Self:
        """Keeps the deliveries that this person was sent, also through the webhook of a team that they are in."""
        shared = models.Q(webhook__tenant__in=actor.tenant_ids(Role.VIEWER))
        return self if actor.is_admin else self.filter(shared | models.Q(user=actor.user_id or 0), _readable_by(actor))

    def pending(self) -> Self:
        return self.filter(state=Delivery.State.PENDING)


class Delivery(Message):
    """A message to send to a webhook or, without one, to a person's email address."""

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"

    uid = models.UUIDField(default=uuid.uuid4)  # the same in every try, so that a receiver can drop a repeat
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")  # None: for a tenant's webhook
    webhook = models.ForeignKey(Webhook, models.CASCADE, null=True, related_name="deliveries")
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    due_at = models.DateTimeField()
    tries = models.PositiveIntegerField(default=0)
    tried_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)  # of the latest attempt to send it

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        indexes = [models.Index(fields=["state", "due_at"]), models.Index(fields=["uid"])]
