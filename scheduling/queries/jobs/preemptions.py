"""Why an attempt was stopped, as far as the reader may know."""

from dataclasses import dataclass

from scheduling.actions.attempts.preemption_evidence import QuotaEvidence
from scheduling.models import Attempt, Job
from tenants.actor import Actor, Role


@dataclass(frozen=True)
class VisibleJob:
    """Of a job outside the reader's teams, only its team and its size."""

    team: str
    gpus: float
    id: int | None = None
    name: str | None = None


def redact_job(job: Job, actor: Actor) -> VisibleJob:
    if actor.has_role(Role.VIEWER, job.tenant_id):
        return VisibleJob(job.tenant.name, job.charged_gpus, job.pk, job.name)
    return VisibleJob(job.tenant.name, job.charged_gpus)


def get_preemptor(attempt: Attempt, actor: Actor) -> VisibleJob | None:
    """None also for a job that was moved for its own sake."""
    preemptor = attempt.stopped_for
    return None if preemptor is None or preemptor.pk == attempt.job_id else redact_job(preemptor, actor)


def get_preemption_evidence(attempt: Attempt, actor: Actor) -> list[QuotaEvidence]:
    """Only admins see all. Anyone else sees the figures of their own teams."""
    jobs = filter(None, (attempt.job, attempt.stopped_for)) if attempt.grounds else ()
    teams = {job.tenant.name for job in jobs if actor.has_role(Role.VIEWER, job.tenant_id)}
    return [ground for ground in attempt.grounds if actor.is_admin or ground["tenant"] in teams]
