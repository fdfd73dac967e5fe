"""Who preempted an attempt and why, limited to what the reader may see."""

from dataclasses import dataclass

from scheduling.actions.attempts.preemption_evidence import QuotaEvidence
from scheduling.models import Attempt, Job
from tenants.actor import Actor, Role


@dataclass(frozen=True)
class VisibleJob:
    """What a reader may know of a job. For one outside their teams, `id` and `name` are None."""

    team: str
    gpus: float
    id: int | None = None
    name: str | None = None


def redact_job(job: Job, actor: Actor) -> VisibleJob:
    """Returns what the actor may know of this job."""
    if actor.has_role(Role.VIEWER, job.tenant_id):
        return VisibleJob(job.tenant.name, job.charged_gpus, job.pk, job.name)
    return VisibleJob(job.tenant.name, job.charged_gpus)


def get_preemptor(attempt: Attempt, actor: Actor) -> VisibleJob | None:
    """Returns the job for which the attempt was preempted. A job that was moved for its own sake has none."""
    preemptor = attempt.stopped_for
    return None if preemptor is None or preemptor.pk == attempt.job_id else redact_job(preemptor, actor)


def get_preemption_evidence(attempt: Attempt, actor: Actor) -> list[QuotaEvidence]:
    """Returns the quota figures recorded at the attempt's preemption. Only admins see those of other teams."""
    jobs = filter(None, (attempt.job, attempt.stopped_for)) if attempt.grounds else ()
    teams = {job.tenant.name for job in jobs if actor.has_role(Role.VIEWER, job.tenant_id)}
    return [evidence for evidence in attempt.grounds if actor.is_admin or evidence["tenant"] in teams]
