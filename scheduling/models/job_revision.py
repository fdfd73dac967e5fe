"""The earlier versions of jobs that were changed while they waited."""

from django.db import models


class JobRevision(models.Model):
    """What a waiting job was until a lead changed its tier, or its author changed it with kubectl.

    Reports label the time before that with these values. The row outlives its job, as the job's archived figures do.
    """

    job_id = models.BigIntegerField(db_index=True)
    until = models.DateTimeField(db_index=True)
    tier = models.CharField(max_length=63)
    units = models.BigIntegerField()  # its size
    shape = models.CharField(max_length=20)  # under which the causes of its waits were recorded

    def __str__(self) -> str:
        return f"job {self.job_id} until {self.until}"
