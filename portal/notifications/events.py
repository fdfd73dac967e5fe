"""The types of what people are notified of, before it is addressed to anyone: events, topics and conditions."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

from django.db import models

from tenants.actor import Role

ADMIN = "admin"  # in place of a role, for an event that only admins may read
JOB_TOPIC_PREFIX = "job."  # begins the name of each topic whose subjects are jobs


class Kind(models.TextChoices):
    """A group of topics that a person can turn on or off."""

    APPROVALS = "approvals"
    NOTICES = "notices"
    FAILURES = "failures"
    EXPIRIES = "expiries"
    BUDGETS = "budgets"


KIND_DESCRIPTIONS = {
    Kind.APPROVALS: "Requests for quota or a team: asked, decided, and applied or failed.",
    Kind.NOTICES: "A job is stopped, idle, near its time limit or cancelled by another; maintenance; quota changes.",
    Kind.FAILURES: "Failed jobs. For admins also failed syncs, dead nodes and failed layout changes.",
    Kind.EXPIRIES: "A grant, an API token, a webhook or your own access is about to end.",
    Kind.BUDGETS: "A budget is 80% used, or spent.",
}


@dataclass(frozen=True)
class Topic:
    """A type of event, such as `job.failed`."""

    name: str  # stable, for a webhook's receiver
    kind: Kind
    # The title of a summary of several, such as "{count} jobs failed". If it is empty, events are never merged.
    summary: str = ""
    is_urgent: bool = False  # its reader has minutes to act, so it is never held back for long

    @property
    def is_about_jobs(self) -> bool:
        return self.name.startswith(JOB_TOPIC_PREFIX)


@dataclass(frozen=True)
class Event:
    """Something that happened, with its text, the `path` of its page, and who is notified of it."""

    topic: Topic
    title: str
    text: str
    path: str
    at: datetime | None = None  # None: it was found just now
    # What the event is about, such as a job's id. A summary counts each subject once, with its latest event.
    subject: int | str = field(default_factory=lambda: uuid4().hex)
    tenant_id: int | None = None
    needs: str = Role.VIEWER  # the role in that tenant that a reader needs, or ADMIN
    # The recipients. Those who lack the role above are left out.
    to_people: Collection[int | None] = ()
    to_leads: bool = False
    to_admins: bool = False
    to_admins_if_nobody: bool = False  # someone has to act on it, even in a team with no lead
    to_teams: Collection[int] = ()  # for an event of no single tenant: the members of these teams
    caused_by: str = ""  # the name of the actor, who is not notified


@dataclass(frozen=True)
class Condition:
    """A state that holds now. Its event is sent when it begins, and again only after it has been over for `quiet_s`."""

    key: str
    event: Event | None  # None if another condition supersedes it, so that it is only remembered
    quiet_s: int = 3600
