"""Takes a person's failed jobs off their "Needs you" list."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import lock_job_ids, record_events
from scheduling.models import Job, JobEvent
from scheduling.models.job import JobQuerySet
from scheduling.specs.job_changes import DismissalSpec
from tenants.actor import Actor
from tenants.specs.base import validated

DISMISSED = "dismiss"  # the action of a job's event
SHOWN_FOR = timedelta(days=7)


def list_undismissed_failures(actor: Actor, now: datetime) -> JobQuerySet:
    """Returns the person's recently failed jobs, except those that they dismissed or that a sweep has rerun."""
    own = Job.objects.visible_to(actor).filter(owner=actor.user_id)
    dismissed = JobEvent.objects.filter(job=OuterRef("pk"), action=DISMISSED)
    rerun = Job.objects.filter(sweep=OuterRef("sweep"), variant=OuterRef("variant"), pk__gt=OuterRef("pk"))
    return own.filter(~Exists(dismissed), ~Exists(rerun), state=Job.State.FAILED, finished_at__gte=now - SHOWN_FOR)


@transaction.atomic
def dismiss_failures(values: Any, *, actor: Actor) -> int:
    """Dismisses the actor's failed jobs, and returns how many.

    Only the actor's own list changes, so an event on each job is the only record.
    """
    fields, now = validated(DismissalSpec(data=values)), timezone.now()
    lookups = {"job": "pk", "sweep": "sweep", "until": "finished_at__lte"}
    ids = lock_job_ids(
        list_undismissed_failures(actor, now).filter(**{lookups[name]: value for name, value in fields.items()})
    )
    record_events(ids, DISMISSED, f"{actor.name} dismissed its failure.", now, actor)
    return len(ids)
