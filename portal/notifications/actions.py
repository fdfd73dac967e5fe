"""The actions on notifications: marking them as read, setting preferences, and managing webhooks and their hosts."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from portal.notifications.events import Kind
from portal.notifications.models import AllowedHost, Delivery, Notification, Preferences, Webhook
from portal.notifications.specs import (
    HostSpec,
    PreferencesSpec,
    WebhookChangeSpec,
    WebhookSpec,
    new_secret,
    parse_origin,
)
from tenants.actions.audit import record
from tenants.actor import Actor, Role
from tenants.errors import Conflict, Forbidden, NotFound
from tenants.models import Tenant, User
from tenants.specs.base import validated

MAX_WEBHOOKS = 10  # of one person or tenant
TEST_COOLDOWN = timedelta(seconds=10)


def mark_read(ids: Collection[int] | None, *, actor: Actor) -> int:
    """Marks these notifications as read, or all if `ids` is None. It affects nobody else, so it is not audited."""
    unread = Notification.objects.visible_to(actor).unread()
    return (unread if ids is None else unread.filter(pk__in=ids)).update(read_at=timezone.now())


def get_preferences(actor: Actor) -> dict[str, Any]:
    """Returns the kinds of notification that the person gets in the inbox, and by email."""
    chosen = Preferences.objects.filter(user=_person(actor)).first() or Preferences()
    return {"inbox": _other_than(chosen.not_in_inbox), "email": _other_than(chosen.not_by_email)}


@transaction.atomic
def set_preferences(values: Any, *, actor: Actor) -> None:
    """Changes the person's preferences. A channel that is left out stays as it was."""
    person = User.objects.select_for_update(no_key=True).get(pk=_person(actor).pk)
    old = get_preferences(actor)
    data = old | validated(PreferencesSpec(data=values))
    turned_off = {"not_in_inbox": _other_than(data["inbox"]), "not_by_email": _other_than(data["email"])}
    Preferences.objects.update_or_create(user=person, defaults=turned_off)
    if new := {name: value for name, value in get_preferences(actor).items() if value != old[name]}:
        record("person.notifications", person, actor=actor, old={name: old[name] for name in new}, new=new)


@transaction.atomic
def add_webhook(tenant: Tenant | None, values: Any, *, actor: Actor) -> Webhook:
    """Adds a webhook for a tenant or, if that is None, for the actor."""
    if tenant:
        actor.require(Role.LEAD, tenant.pk)
        tenant.require_not_removed()
    owner = {"tenant": tenant, "user": None if tenant else _person(actor)}
    data = {"secret": new_secret(), "kinds": Kind.values} | validated(WebhookSpec(data=values))
    if Webhook.objects.filter(**owner).count() >= MAX_WEBHOOKS:
        raise Conflict("too_many_webhooks", f"A person or a team can have {MAX_WEBHOOKS} webhooks at most.")
    sponsorship = {"sponsor_id": actor.person_id, "token_id": actor.token_id} if tenant else {}
    webhook = Webhook.objects.create(
        **owner, **sponsorship, **data, origin=parse_origin(data["url"]), created_by=actor.name
    )
    record("webhook.create", webhook, actor=actor, tenant=tenant, new=_audited_fields(webhook))
    return webhook


@transaction.atomic
def change_webhook(webhook: Webhook, values: Any, *, actor: Actor) -> Webhook:
    webhook = _lock_webhook(webhook, actor)
    old = _audited_fields(webhook)
    vars(webhook).update(validated(WebhookChangeSpec(data=values)))
    if new := {name: value for name, value in _audited_fields(webhook).items() if value != old[name]}:
        webhook.save(update_fields=["name", "kinds"])
        before = {name: old[name] for name in new}
        record("webhook.update", webhook, actor=actor, tenant=webhook.tenant, old=before, new=new)
    return webhook


@transaction.atomic
def take_over_webhook(webhook: Webhook, *, actor: Actor) -> Webhook:
    """Makes the actor the sponsor of a team's webhook, which is then sent to for as long as they lead the team."""
    webhook = _lock_webhook(webhook, actor)
    if webhook.tenant is None:
        raise NotFound("Only a team's webhook has a sponsor.")
    if actor.user_id is None:
        raise Forbidden("Only a person can take a webhook over.")
    if (webhook.sponsor_id, webhook.token_id) != (actor.user_id, None):
        old = {"sponsor": webhook.sponsor and webhook.sponsor.username}
        webhook.sponsor_id, webhook.token = actor.user_id, None
        webhook.save(update_fields=["sponsor", "token"])
        record("webhook.take_over", webhook, actor=actor, tenant=webhook.tenant, old=old, new={"sponsor": actor.name})
    return webhook


@transaction.atomic
def remove_webhook(webhook: Webhook, *, actor: Actor) -> None:
    """Deletes a webhook, with the deliveries that were still to be sent to it."""
    webhook = _lock_webhook(webhook, actor)
    record("webhook.remove", webhook, actor=actor, tenant=webhook.tenant, old=_audited_fields(webhook))
    webhook.delete()


@transaction.atomic
def send_test(webhook: Webhook | None, *, actor: Actor) -> Delivery:
    """Queues a test message for a webhook or, if that is None, for the actor's email. A worker tries it only once."""
    now, target = timezone.now(), _lock_webhook(webhook, actor) if webhook else _get_mail_recipient(actor)
    to = {"webhook": webhook, "user_id": webhook.user_id if webhook else actor.user_id}
    if Delivery.objects.filter(**to, topic="test", at__gt=now - TEST_COOLDOWN).exists():
        raise Conflict("test_under_way", f"A test was just sent. Wait {TEST_COOLDOWN.seconds} seconds for another.")
    action, tenant = ("webhook.test", webhook.tenant) if webhook else ("person.test_mail", None)
    record(action, target, actor=actor, tenant=tenant)
    lines = [f"{actor.name} asked for it. Notifications will arrive like this one."]
    return Delivery.objects.create(
        **to, topic="test", title="A test from Fairway", lines=lines, path=reverse("notifications"), due_at=now
    )


@transaction.atomic
def allow_host(values: Any, *, actor: Actor) -> AllowedHost:
    actor.require_admin()
    host, is_new = AllowedHost.objects.get_or_create(origin=validated(HostSpec(data=values))["host"])
    if is_new:
        record("webhook.allow_host", host, actor=actor)
    return host


@transaction.atomic
def disallow_host(host: AllowedHost, *, actor: Actor) -> None:
    """Stops all deliveries to a host, pending ones included. Its webhooks are kept."""
    actor.require_admin()
    record("webhook.disallow_host", host, actor=actor)
    host.delete()


def _person(actor: Actor) -> User:
    if actor.user_id is None:
        raise Forbidden("This is a person's own setting, so it needs a person's token.")
    return User.objects.get(pk=actor.user_id)


def _get_mail_recipient(actor: Actor) -> User:
    person = _person(actor)
    if not settings.FAIRWAY_MAIL_SERVER:
        raise Conflict("no_mail_server", "This portal sends no mail. An admin can set FAIRWAY_SMTP_HOST.")
    if not person.email:
        raise Conflict("no_address", "Your account has no email address. Add one first.")
    return person


def _lock_webhook(webhook: Webhook, actor: Actor) -> Webhook:
    """Returns the webhook under a row lock, or raises NotFound if the actor may not manage it."""
    if (
        found := Webhook.objects.visible_to(actor)
        .select_for_update(of=["self"], no_key=True)
        .filter(pk=webhook.pk)
        .first()
    ):
        return found
    raise NotFound


def _audited_fields(webhook: Webhook) -> dict[str, Any]:
    return {"name": webhook.name, "host": webhook.origin, "kinds": webhook.kinds}


def _other_than(kinds: Collection[str]) -> list[str]:
    return [kind for kind in Kind.values if kind not in kinds]
