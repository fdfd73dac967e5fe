"""Why an attempt was stopped, as far as the reader may know."""

from dataclasses import dataclass

from scheduling.actions.attempts.preemption_evidence import QuotaEvidence
from scheduling.models import Attempt, Job
from tenants.actor import Actor, Role


@dataclass(frozen=True)
class OtherJob:
    """Of a job outside the reader's teams, only its team and its size."""

    team: str
    gpus: float
    id: int | None = None
    name: str | None = None


def seen_by(job: Job, actor: Actor) -> OtherJob:
    if actor.has_role(Role.VIEWER, job.tenant_id):
        return OtherJob(job.tenant.name, job.charged_gpus, job.pk, job.name)
    return OtherJob(job.tenant.name, job.charged_gpus)


def stopped_for(attempt: Attempt, actor: Actor) -> OtherJob | None:
    """None also for a job that was moved for its own sake."""
    claimant = attempt.stopped_for
    return None if claimant is None or claimant.pk == attempt.job_id else seen_by(claimant, actor)


def grounds_for(attempt: Attempt, actor: Actor) -> list[QuotaEvidence]:
    """Only admins see all. Anyone else sees the figures of their own teams."""
    jobs = filter(None, (attempt.job, attempt.stopped_for)) if attempt.grounds else ()
    teams = {job.tenant.name for job in jobs if actor.has_role(Role.VIEWER, job.tenant_id)}
    return [ground for ground in attempt.grounds if actor.is_admin or ground["tenant"] in teams]
