"""The change log's table."""

from django.db import models


class Change(models.Model):
    """One write to a row that processes cache. Database triggers add these; see `scheduling.snapshot.change_log`."""

    pk = models.CompositePrimaryKey("position", "token", "row_id")
    position = models.BigIntegerField()  # the writer's transaction id on PostgreSQL, and a counter on SQLite
    token = models.BigIntegerField()  # random, since a rollback or a restore can give a position out again
    table = models.CharField(max_length=63)
    row_id = models.BigIntegerField()

    def __str__(self) -> str:
        return f"change to row {self.row_id} of {self.table}"
