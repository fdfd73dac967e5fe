"""What a running job would lose if it ended now."""

from dataclasses import dataclass
from datetime import datetime

from scheduling.models import Attempt, FailedSave, Job


@dataclass(frozen=True)
class WorkAtRisk:
    seconds: float
    gpu_hours: float
    saved_at: datetime | None  # by this attempt
    saves_on_notice: bool  # and has not failed to, so only a crash would lose this


def work_at_risk(job: Job, attempt: Attempt | None, now: datetime) -> WorkAtRisk | None:
    if job.kind == Job.Kind.SERVICE or not attempt or attempt.outcome or not attempt.running_at:
        return None
    saved = attempt.checkpoints.latest_complete()
    saved_at = saved.completed_at if saved else None
    seconds = max(0, (now - (saved_at or attempt.running_at)).total_seconds())
    is_trusted = job.saves_on_notice and not FailedSave.objects.filter(tenant=job.tenant_id, image=job.image).exists()
    return WorkAtRisk(seconds, seconds * attempt.charged_gpus / 3600, saved_at, is_trusted)
