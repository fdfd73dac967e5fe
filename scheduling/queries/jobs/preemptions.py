"""Who preempted an attempt and why, as far as the reader may see, and the work that a stop would lose now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Max

from scheduling.actions.attempts.preemption import QuotaEvidence
from scheduling.engine.preemption.cost import unsaved_work
from scheduling.engine.types import Run
from scheduling.models import Attempt, Checkpoint, FailedSave, Job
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


@dataclass(frozen=True)
class WorkAtRisk:
    """The work that an attempt has done since it started or last saved a checkpoint."""

    seconds: float
    gpu_hours: float
    saved_at: datetime | None  # when this attempt last saved
    saves_on_notice: bool  # false if its image has missed a deadline; if true, only a crash would lose this work


def seconds_lost_if_stopped(job: Job, run: Run, now: float) -> float:
    """Returns the seconds of work that the job would lose if it got notice now. A service has none to lose."""
    return 0 if job.kind == Job.Kind.SERVICE else unsaved_work(run, now)


def get_work_at_risk(job: Job, attempt: Attempt | None, now: datetime) -> WorkAtRisk | None:
    """Returns the attempt's unsaved work, or None unless it is running and has work to lose."""
    if attempt is None:
        return None
    attempt.job = job  # which spares a query
    return list_work_at_risk([attempt], now)[0]


def list_work_at_risk(attempts: Sequence[Attempt], now: datetime) -> list[WorkAtRisk | None]:
    """Returns each attempt's unsaved work, in order. That is None for a service, or while starting or stopping."""
    checkpoints = Checkpoint.objects.filter(attempt__in=attempts).order_by()
    saved = dict(checkpoints.values_list("attempt").annotate(Max("completed_at")))
    teams = {attempt.tenant_id for attempt in attempts if attempt.job.saves_on_notice}
    failed = set(FailedSave.objects.filter(tenant__in=teams).values_list("tenant", "image"))
    found: list[WorkAtRisk | None] = []
    for attempt in attempts:
        job, saved_at = attempt.job, saved.get(attempt.pk)
        if job.kind == Job.Kind.SERVICE or attempt.outcome or not attempt.running_at:
            found.append(None)
            continue
        seconds = max(0, (now - (saved_at or attempt.running_at)).total_seconds())
        is_trusted = job.saves_on_notice and (job.tenant_id, job.image) not in failed
        found.append(WorkAtRisk(seconds, seconds * attempt.charged_gpus / 3600, saved_at, is_trusted))
    return found
