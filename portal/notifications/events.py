"""What there is to tell, and whom it concerns, before it is addressed to anyone."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

from django.db import models

from tenants.actor import Role

ADMIN = "admin"  # beside the roles in a tenant, as what a reader must be
JOB_TOPICS = "job."  # begins the name of each topic whose subjects are jobs


class Kind(models.TextChoices):
    """What a person turns on and off."""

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
    name: str  # stable, for a webhook's receiver
    kind: Kind
    # The title of several that were folded into one, such as "{count} jobs failed". Empty: each stands alone.
    summary: str = ""
    is_urgent: bool = False  # its reader has minutes to act, so it is never held back for long

    @property
    def is_of_jobs(self) -> bool:
        return self.name.startswith(JOB_TOPICS)


@dataclass(frozen=True)
class Event:
    topic: Topic
    title: str
    text: str
    path: str
    at: datetime | None = None  # None: it was found just now
    # What it is about, such as a job's id. A summary counts each subject once, and keeps the latest news of it.
    subject: int | str = field(default_factory=lambda: uuid4().hex)
    tenant_id: int | None = None
    needs: str = Role.VIEWER  # to read it: a role in that tenant, or ADMIN
    people: Collection[int | None] = ()
    leads: bool = False
    admins: bool = False
    admins_if_nobody: bool = False  # someone has to act on it, even in a team with no lead
    teams: Collection[int] = ()  # for news of no one tenant: all in these teams
    by: str = ""  # who did it, and needs no telling


@dataclass(frozen=True)
class Condition:
    """Something that holds now. It is told when it begins, and again only after it has been over for `quiet_s`."""

    key: str
    event: Event | None  # None: overtaken by another, and so only remembered
    quiet_s: int = 3600
