"""Records what a job was before a change, so that reports of earlier periods stay as they were."""

from datetime import datetime

from scheduling.models import Job, JobRevision
from scheduling.models.history import SHAPE, shape_key
from scheduling.reports.archive.extract import job_label_columns


def record_revision(job: Job, now: datetime) -> None:
    """Copies the tier, size and shape of the job's stored row into a revision. Call it before saving the change."""
    stored = Job.objects.values_list(*job_label_columns()[1:], *SHAPE)
    tier, units, *shape = stored.get(pk=job.pk)
    JobRevision.objects.create(job_id=job.pk, until=now, tier=tier, units=units, shape=shape_key(shape))
