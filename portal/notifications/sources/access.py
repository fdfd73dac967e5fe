"""Events about access that ends: sign-ins that are due, sponsors who lose their role, and removed teams."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.urls import reverse

from portal.notifications.events import Condition, Event, Kind, Topic
from portal.notifications.models import Webhook
from portal.notifications.sources.expiries import MAX_REMINDER_LEAD, reminders_due, time_left
from portal.notifications.sponsors import why_suspended
from portal.notifications.times import format_stored_time
from tenants.access import actors_for, describe_lost_rights, effective_token_role
from tenants.actor import Actor, Role
from tenants.models import AuditEntry, Token, User

SIGN_IN_DUE = Topic("sign_in.due", Kind.EXPIRIES)
SPONSOR_LAPSING = Topic("sponsor.lapsing", Kind.EXPIRIES, "{count} reminders of tokens and webhooks that will stop")
SPONSOR_GONE = Topic("sponsor.gone", Kind.EXPIRIES, "{count} tokens and webhooks need a new sponsor")
TENANT_REMOVED = Topic("tenant.removed", Kind.NOTICES)


class Sponsored(NamedTuple):
    """A team's token or webhook, which works only while its sponsor has the role for it."""

    row: Token | Webhook
    page: str  # the route on which a lead takes it over

    def problem(self, at: datetime, cache: dict[int, Actor]) -> str:
        """Returns why it is suspended or demoted at this time, or "" if it is not."""
        if isinstance(self.row, Webhook):
            return why_suspended(self.row, at, cache)
        if self.row.sponsor is None or effective_token_role(self.row, at, cache) == self.row.role:
            return ""
        return f"Its sponsor, {self.row.sponsor}, {describe_lost_rights(self.row.sponsor, at)}."

    def condition(self, stage: str, topic: Topic, predicate: str, text: str) -> Condition:
        row, noun = self.row, type(self.row).__name__
        event = Event(
            topic,
            f"{noun} {row.name} {predicate}",
            f"{text} A lead can take it over.",
            reverse(self.page, args=[row.tenant]),
            tenant_id=row.tenant_id,
            needs=Role.LEAD,
            to_leads=True,
            to_admins_if_nobody=True,
        )
        return Condition(f"sponsor:{noun}:{row.pk}:{row.sponsor_id}:{stage}", event)


def expiring_sign_ins(now: datetime) -> Iterator[Condition]:
    """Yields a reminder for each person who will lose rights unless they sign in again soon."""
    people = list(User.objects.filter(is_active=True, sso_expires_at__range=(now, now + MAX_REMINDER_LEAD)))
    present, later = actors_for(people, now), actors_for(people, now + MAX_REMINDER_LEAD)
    for person in people:
        if (due := _reminders_due(person, now)) and present[person.pk] != later[person.pk]:
            assert person.sso_expires_at
            event = Event(
                SIGN_IN_DUE,
                f"Sign in within {time_left(person.sso_expires_at, now)} to keep your access",
                f"Single sign-on vouches for you until {format_stored_time(person.sso_expires_at)}. "
                "After that your roles, your tokens and the team tokens and webhooks that you sponsor stop until you "
                "sign in again.",
                reverse("account"),
                to_people=[person.pk],
            )
            yield Condition(f"sign-in:{person.pk}:{due}", event)


def lapsing_sponsors(now: datetime) -> Iterator[Condition]:
    """Yields a condition for each token and webhook whose sponsor has lost their role, or soon will."""
    tokens = Token.objects.live(now).filter(rotated_at=None).exclude(sponsor=None).select_related("tenant", "sponsor")
    webhooks = Webhook.objects.exclude(tenant=None).filter(tenant__removed_at=None).defer("url", "secret")
    sponsored = [Sponsored(token, "team-people") for token in tokens]
    sponsored += [Sponsored(row, "team-notifications") for row in webhooks.select_related("tenant", "sponsor", "token")]
    cache = actors_for({each.row.sponsor for each in sponsored if each.row.sponsor}, now)
    for each in sponsored:
        sponsor = each.row.sponsor
        if problem := each.problem(now, cache):
            yield each.condition("gone", SPONSOR_GONE, "needs a new sponsor", problem)
        elif sponsor and (due := _reminders_due(sponsor, now)):
            end = sponsor.sso_expires_at
            assert end
            if each.problem(end, {}):
                text = f"That is {format_stored_time(end)}, unless its sponsor, {sponsor}, signs in before then."
                yield each.condition(str(due), SPONSOR_LAPSING, f"stops in {time_left(end, now)}", text)


def tenant_removed(entry: AuditEntry) -> Iterator[Event]:
    """Yields the event for a removed tenant's members.

    It names no tenant, since they have just lost their roles there.
    """
    members = User.objects.filter(username__in=entry.old.get("members", ()))
    yield Event(
        TENANT_REMOVED,
        f"{entry.target} was removed",
        f"By {entry.actor}. Its jobs are cancelled, and your role in it and its tokens have ended.",
        reverse("teams"),
        to_people=list(members.values_list("pk", flat=True)),
    )


def _reminders_due(person: User, now: datetime) -> int:
    end = person.sso_expires_at
    return reminders_due(end - timedelta(days=settings.FAIRWAY_OIDC_TRUST_DAYS), end, now) if end and end > now else 0
