"""Who preempted an attempt and why, as far as the reader may see, and the work that a stop would lose now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Max

from scheduling.actions.attempts.preemption import QuotaEvidence
from scheduling.engine.preemption.cost import unsaved_work
from scheduling.engine.types import Run
from scheduling.models import Attempt, Checkpoint, FailedSave, Hold, Job
from tenants.actor import Actor, Role


@dataclass(frozen=True)
class VisibleJob:
    """What a reader may know of a job. For one outside their teams, `id` and `name` are None."""

    team: str
    gpus: float
    id: int | None = None
    name: str | None = None


def redact_job(job: Job, workers: int, actor: Actor) -> VisibleJob:
    """Returns what the actor may know of this job, when it has that many workers."""
    if actor.has_role(Role.VIEWER, job.tenant_id):
        return VisibleJob(job.tenant.name, job.charged_gpus_at(workers), job.pk, job.name)
    return VisibleJob(job.tenant.name, job.charged_gpus_at(workers))


def get_preemptor(attempt: Attempt, actor: Actor) -> VisibleJob | None:
    """Returns the job for which the attempt was preempted. A job that was moved for its own sake has none."""
    preemptor = attempt.stopped_for
    if preemptor is None or preemptor.pk == attempt.job_id:
        return None
    return redact_job(preemptor, _count_admitted_workers(preemptor, attempt.notice_at or attempt.started_at), actor)


def _count_admitted_workers(job: Job, since: datetime) -> int:
    """Returns the size of the job's first attempt from that time, or else of its hold, or else its smallest."""
    if not job.min_workers:
        return job.workers
    places = job.attempts.filter(started_at__gte=since), Hold.objects.filter(job=job)
    nodes = (rows.values_list("nodes", flat=True).first() for rows in places)
    return next(map(len, filter(None, nodes)), job.min_workers)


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
