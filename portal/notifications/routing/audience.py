"""Finds the people and webhooks that an event is sent to."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.conf import settings
from django.utils import timezone

from portal.notifications.events import ADMIN, Event
from portal.notifications.models import Preferences, Webhook
from tenants.actor import Role
from tenants.models import Membership, Tenant, User


@dataclass(frozen=True)
class Address:
    """One destination: a person's inbox, a person's email, or a webhook."""

    user_id: int | None
    webhook_id: int | None = None
    is_inbox: bool = False  # with neither this nor a webhook, it is the person's email


class Audience:
    """Everyone's roles, preferences and webhooks, read once for a whole batch of events."""

    def __init__(self) -> None:
        now = timezone.now()
        everyone = User.objects.filter(is_active=True).defer("sso_groups", "sso_claim")
        self._people = {person.pk: person for person in everyone if person.has_access_at(now)}
        self._admins = {pk for pk, person in self._people.items() if person.is_admin_at(now)}
        self._preferences = Preferences.objects.in_bulk()
        self._parents: dict[int, int | None] = dict(Tenant.objects.values_list("pk", "parent"))
        self._members: dict[int, list[tuple[int, Role]]] = defaultdict(list)
        for membership in Membership.objects.prefetch_related("token"):
            if person := self._people.get(membership.user_id):
                membership.user = person
                if role := membership.role_at(now):
                    self._members[membership.tenant_id].append((person.pk, Role(role)))
        self._own_webhooks: dict[int | None, list[Webhook]] = defaultdict(list)
        self._team_webhooks: dict[int | None, list[Webhook]] = defaultdict(list)
        for webhook in Webhook.objects.defer("url", "secret"):
            self._own_webhooks[webhook.user_id].append(webhook)
            self._team_webhooks[webhook.tenant_id].append(webhook)

    def addresses(self, event: Event) -> Iterator[Address]:
        """Yields each destination that should get the event, and has not turned its kind off."""
        kind, webhooks = event.topic.kind, []
        for user_id in sorted(self._readers(event)):
            chosen = self._preferences.get(user_id) or Preferences()
            if kind not in chosen.not_in_inbox:
                yield Address(user_id, is_inbox=True)
            if kind not in chosen.not_by_email and settings.FAIRWAY_MAIL_SERVER and self._people[user_id].email:
                yield Address(user_id)
            webhooks += self._own_webhooks[user_id]
        if event.needs != ADMIN:
            tenants = {above for tenant_id in (event.tenant_id, *event.to_teams) for above in self._lineage(tenant_id)}
            webhooks += [webhook for tenant_id in tenants for webhook in self._team_webhooks[tenant_id]]
        yield from (Address(webhook.user_id, webhook.pk) for webhook in webhooks if kind in webhook.kinds)

    def _readers(self, event: Event) -> set[int]:
        """Returns the ids of the people whom the event is for and who may read it, without the one who caused it."""
        recipients = {user_id for user_id in event.to_people if user_id is not None}
        recipients |= self._holders(Role.LEAD, event.tenant_id) if event.to_leads else set()
        recipients |= self._admins if event.to_admins or (event.to_admins_if_nobody and not recipients) else set()
        recipients = recipients.union(*(self._holders(Role.MEMBER, team) for team in event.to_teams))
        if event.needs == ADMIN:
            recipients &= self._admins
        elif event.tenant_id:
            recipients &= self._admins | self._holders(Role(event.needs), event.tenant_id)
        return {pk for pk in recipients if pk in self._people and self._people[pk].username != event.caused_by}

    def _holders(self, least: Role, tenant_id: int | None) -> set[int]:
        """Returns the ids of the people who have at least this role in the tenant, or in a department above it."""
        held = (member for above in self._lineage(tenant_id) for member in self._members[above])
        return {user_id for user_id, role in held if role.rank >= least.rank}

    def _lineage(self, tenant_id: int | None) -> Iterator[int]:
        while tenant_id is not None:
            yield tenant_id
            tenant_id = self._parents[tenant_id]
