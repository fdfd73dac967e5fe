"""The work that a running job would lose if it ended now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Max

from scheduling.engine.preemption.cost import unsaved_work
from scheduling.engine.types import Run
from scheduling.models import Attempt, Checkpoint, FailedSave, Job


@dataclass(frozen=True)
class WorkAtRisk:
    """The work that an attempt has done since it started or last saved a checkpoint."""

    seconds: float
    gpu_hours: float
    saved_at: datetime | None  # when this attempt last saved
    saves_on_notice: bool  # and has never failed to, so only a crash would lose this work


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
