"""Loads what starting or stopping a job needs to know of its earlier attempts, for many locked jobs at once."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Count, F, Window
from django.db.models.functions import RowNumber

from scheduling.models import Attempt, Checkpoint


@dataclass(frozen=True)
class AttemptHistory:
    """A summary of one job's attempts so far."""

    attempts: int  # how many it has had
    live: Attempt | None
    last_checkpoint: Checkpoint | None  # the latest complete one

    def require_live(self) -> Attempt:
        """Returns the live attempt of a job that is known to hold GPUs."""
        if self.live is None:
            raise Attempt.DoesNotExist("The job has no live attempt.")
        return self.live


def load_histories(job_ids: Collection[int]) -> dict[int, AttemptHistory]:
    """Returns the history of each of these jobs by its id, in three queries at most."""
    attempts = Attempt.objects.filter(job__in=list(job_ids)).order_by()
    if not (counts := dict(attempts.values_list("job").annotate(Count("pk")))):
        return dict.fromkeys(job_ids, AttemptHistory(0, None, None))
    live = {attempt.job_id: attempt for attempt in attempts.live()}
    recency = Window(RowNumber(), partition_by="attempt__job", order_by=["-completed_at", "-pk"])
    complete = Checkpoint.objects.filter(attempt__job__in=list(counts)).exclude(completed_at=None).order_by()
    latest = complete.annotate(job_id=F("attempt__job"), recency=recency).filter(recency=1)
    saves = {vars(save)["job_id"]: save for save in latest}
    return {pk: AttemptHistory(counts.get(pk, 0), live.get(pk), saves.get(pk)) for pk in job_ids}
