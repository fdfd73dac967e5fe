"""Lets a gang that waits for a closer placement start spread out, and tells its owner that it can."""

from collections.abc import Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.db.models.functions import Coalesce
from django.utils import timezone

from scheduling.actions.attempts.lifecycle import lock_job, record_event, record_events, request_cycle
from scheduling.actions.jobs.cancel import require_owner_or_lead
from scheduling.models import Job, JobEvent
from tenants.actions.audit import record
from tenants.actor import Actor
from tenants.errors import Conflict

OFFER = "spread_offer"  # the action of the event that tells the owner


@transaction.atomic
def allow_spread(job: Job, *, actor: Actor) -> Job:
    """Lets a waiting gang start across more racks than it needs, now and after any stop. A repeat changes nothing.

    It keeps its place in the queue, and a level that it requires still binds it.
    """
    require_owner_or_lead(job, actor, "start this job spread out")
    job = lock_job(job.pk)
    if job.allow_spread:
        return job
    if job.state != Job.State.WAITING:
        raise Conflict("not_waiting", f"Only a waiting job can be started spread out, and this one is {job.state}.")
    job.allow_spread = True
    job.save(update_fields=["allow_spread"])
    record("job.spread", job, actor=actor, tenant=job.tenant, old={"allow_spread": False}, new={"allow_spread": True})
    record_event(job, "spread", f"{actor.name} let it start spread out.", timezone.now(), actor)
    request_cycle(job.cluster_id)
    return job


def list_not_offered(job_ids: list[int]) -> list[int]:
    """Returns those of these jobs that are waiting, and whose owners have not been told during this wait."""
    offers = JobEvent.objects.filter(job=OuterRef("pk"), action=OFFER, at__gte=OuterRef("queued_at"))
    jobs = Job.objects.filter(pk__in=job_ids, state=Job.State.WAITING, allow_spread=False)
    jobs = jobs.annotate(queued_at=Coalesce("requeued_at", "submitted_at")).exclude(Exists(offers))
    return list(jobs.values_list("pk", flat=True))


def offer_spread(reasons: Mapping[int, str], now: datetime) -> None:
    """Tells the owners of these jobs, on their timelines, why each waits and how to start it now."""
    for job_id, reason in reasons.items():
        record_events([job_id], OFFER, with_spread_hint(reason, job_id), now)


def with_spread_hint(reason: str, job_id: int) -> str:
    """Adds to the text of a `locality` reason how to end that wait."""
    return f"{reason} To start it now, run `fairway spread {job_id}` or use the button on its page."
