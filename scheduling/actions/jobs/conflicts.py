"""Resolves conflicts between a new job and its team's unfinished ones.

A new job replaces those of its concurrency group that its submitter could cancel. It is refused if it needs the same
object name in the team's namespace as another.
"""

from collections.abc import Sequence

from scheduling.actions.attempts.lifecycle import lock_jobs
from scheduling.actions.jobs.cancel import cancel_locked, may_cancel
from scheduling.models import Job
from scheduling.pods.kinds import JOB, job_kind
from tenants.actor import Actor, Scope
from tenants.errors import Conflict


def replaces(job: Job, older: Job, actor: Actor) -> bool:
    """Returns whether a new job replaces an older one of its concurrency group.

    A token without the cancel scope replaces only the jobs that were submitted under its name, which a rotation keeps.
    """
    if not job.concurrency_group or job.concurrency_group != older.concurrency_group:
        return False
    return may_cancel(older, actor) and (actor.has_scope(Scope.CANCEL) or older.submitted_by == actor.name)


def list_replaced_jobs(jobs: Sequence[Job], actor: Actor) -> list[Job]:
    """Returns the unfinished jobs that these drafts or new jobs of one team replace, oldest first."""
    newest = {job.concurrency_group: job for job in jobs if job.concurrency_group}
    if not newest:
        return []
    grouped = jobs[0].tenant.jobs.unfinished().filter(concurrency_group__in=newest).order_by("pk")
    older = grouped.filter(pk__lt=jobs[0].pk) if jobs[0].pk else grouped
    return [job for job in older if replaces(newest[job.concurrency_group], job, actor)]


def cancel_replaced_jobs(jobs: Sequence[Job], actor: Actor) -> None:
    """Cancels the jobs that these replace. The new jobs have just been saved, under their team's lock."""
    if older := list_replaced_jobs(jobs, actor):
        newest = {job.concurrency_group: job for job in jobs}
        for job in lock_jobs([job.pk for job in older]).values():
            group = job.concurrency_group
            cancel_locked(job, actor, f"{newest[group]} replaces it in concurrency group {group}.")


def check_object_names(jobs: Sequence[Job], actor: Actor) -> None:
    """Refuses a draft whose manifest has the kind and name of another job's, unless it replaces that job."""
    drafts = [job for job in jobs if needs_unique_name(job)]
    if not drafts:
        return
    names = [_identity(job)[-1] for job in drafts]
    others = drafts[0].tenant.jobs.including("manifest").unfinished().filter(manifest_name__in=names)
    holders = {_identity(job): job for job in others.exclude(state=Job.State.STOPPING, concurrency_group__gt="")}
    for job in drafts:
        holder = holders.get(_identity(job))
        if holder and not replaces(job, holder, actor):
            which = f"{holder}, which has not ended," if holder.pk else "another job of this request"
            text = f"The {' '.join(_identity(job)[-2:])} of {which} has this name. Change it, or use generateName."
            raise Conflict("name_taken", text, field="manifest_name").relocate(job.places)
        holders[_identity(job)] = job


def needs_unique_name(job: Job) -> bool:
    """Returns whether the name in the job's manifest is used in the cluster, so that no other job may have it.

    An operator's object is created under its name, and the pods of a Job with a subdomain have it in their host names.
    """
    if not (job.manifest and (kind := job_kind(job.manifest)) and job.manifest["metadata"].get("name")):
        return False
    return bool(kind.operator or (kind is JOB and job.manifest["spec"]["template"]["spec"].get("subdomain")))


def _identity(job: Job) -> tuple[str, ...]:
    """Returns the cluster, API version, kind and name of the job's object."""
    manifest = job.manifest or {}
    return str(job.cluster_id), manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"]
