"""Concurrency groups: a team's newest job in a group replaces its older ones."""

from collections.abc import Sequence

from scheduling.actions.cancel import cancel_locked
from scheduling.actions.lifecycle import lock_all
from scheduling.models import Job
from tenants.actor import Actor


def replace_older(jobs: Sequence[Job], actor: Actor) -> None:
    """For jobs just saved under their team's lock. By naming a group, an owner lets any teammate replace the job."""
    newest = {job.concurrency_group: job for job in jobs if job.concurrency_group}
    if not newest:
        return
    older = jobs[0].tenant.jobs.unfinished().filter(concurrency_group__in=newest, pk__lt=jobs[0].pk)
    for job in lock_all(list(older.values_list("pk", flat=True))).values():
        group = job.concurrency_group
        cancel_locked(job, actor, f"{newest[group]} replaces it in concurrency group {group}.")
