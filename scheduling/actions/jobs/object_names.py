"""Keeps two unfinished jobs of a team from needing the same name in its namespace."""

from collections.abc import Sequence

from scheduling.actions.jobs.concurrency import replaces
from scheduling.models import Job
from scheduling.pods.kinds import JOB, job_kind
from tenants.actor import Actor
from tenants.errors import Conflict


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
            raise Conflict("name_taken", text, field="manifest_name").moved(job.places)
        holders[_identity(job)] = job


def needs_unique_name(job: Job) -> bool:
    """An operator's object is created under its name, and a Job's pods in a subdomain have it in their host names."""
    if not (job.manifest and (kind := job_kind(job.manifest)) and job.manifest["metadata"].get("name")):
        return False
    return bool(kind.operator or (kind is JOB and job.manifest["spec"]["template"]["spec"].get("subdomain")))


def _identity(job: Job) -> tuple[str, ...]:
    manifest = job.manifest or {}
    return str(job.cluster_id), manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"]
