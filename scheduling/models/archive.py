"""The stored form of the archive."""

from django.db import models


class ArchiveVolume(models.Model):
    """The figures of some thousands of finished jobs, as four tables that `scheduling.reports.archive` defines."""

    stamp = models.UUIDField()  # new each time that jobs are added
    since = models.DateTimeField()  # the first submission
    until = models.DateTimeField()  # the last end
    states = models.JSONField()  # how many of its jobs ended in each
    runs = models.BinaryField()
    waits = models.BinaryField()
    causes = models.BinaryField()
    demands = models.BinaryField()
    removed_until = models.DateTimeField(null=True)  # the latest end among those whose own rows have been deleted

    def __str__(self) -> str:
        return f"archive volume {self.pk}"
